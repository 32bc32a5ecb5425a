/* The MPIX_ calls of osc_ucx_notify.h and osc_ucx_gpu.h, each a weak alias of its PMPIX_ twin.
 *
 * It includes no mpi.h and links no MPI, so one binary serves every Open MPI and both of its ABIs. It finds the
 * program's MPI and the component's tables at run time. It is valid as C99 and as C++, since programs that are built
 * from a checkout compile it with their own flags. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COLD __attribute__((cold, noinline))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* A window, datatype, operation, group, info, communicator or request. */
typedef void *handle;

/* ---- The component's tables, whose layouts never change ---- */

struct buffer {
    const void *address;
    int64_t count;
    handle datatype;
};

struct transfer {
    struct buffer origin, result;
    int rank;
    int64_t displacement, count;
    handle datatype, op;
    int counter, has_request;
    handle *request;
};

enum verb { PUT, GET, ACCUMULATE, GET_ACCUMULATE, VERBS };

/* A function returns one of Open MPI's own error classes, or this. */
enum { NOT_SERVED = -1 };

struct notify_table {
    int (*serves)(handle);
    int (*move[VERBS])(handle, const struct transfer *);
    int (*set_num)(handle, int);
    int (*get_num)(handle, int, int *);
    int (*get_value)(handle, int, int64_t *);
    int (*reset_value)(handle, int, int64_t *);
    int (*wait_value)(handle, int, int64_t);
    int (*threshold)(handle, int, int64_t, handle *);
};

struct gpu_table {
    int (*post)(handle, handle, void *);
    int (*start)(handle, handle);
    int (*complete)(handle, void *);
    int (*wait)(handle, void *);
    int (*put)(handle, const struct transfer *, void *);
    int (*wait_value)(handle, int, int64_t, void *);
    const char *(*pool_hint)(handle);
    int (*is_from_pool)(const void *);
};

/* ---- The program's MPI ---- */

/* The component serves only the first two. With MPICH a portable program still learns that, and gets its own errors. */
enum abi { UNKNOWN_ABI, OPEN_MPI_ABI, STANDARD_ABI, MPICH_ABI };

static const struct {
    int arg, no_mem, unsupported_operation, win;
} error_classes[] = {{13, 39, 52, 53}, {13, 39, 52, 53}, {13, 39, 55, 56}, {12, 34, 44, 45}};

enum { STANDARD_COMM_SELF = 258, STANDARD_INFO_NULL = 304, STANDARD_PROC_NULL = -3 };
enum { OPEN_MPI_PROC_NULL = -2, MPICH_WIN_NULL = 0x20000000, MPICH_COMM_WORLD = 0x44000000, MPICH_COMM_SELF };

/* Threads that race to fill one of these store the same value. */
static void *known_mpi;
static int known_abi;

static void *global_scope(void)
{
    static void *known;
    if (!LOAD(known)) STORE(known, dlopen(NULL, RTLD_LAZY));
    return LOAD(known);
}

#define FUNCTION(scope, name, parameters) (__extension__(int(*) parameters) dlsym(scope, name))

static enum abi abi_of(void *library)
{
    int major = -1, minor = -1;
    if (!library || !dlsym(library, "PMPI_Win_call_errhandler")) return UNKNOWN_ABI;
    int (*get_version)(int *, int *) = FUNCTION(library, "PMPI_Abi_get_version", (int *, int *));
    if (get_version && get_version(&major, &minor) == 0 && major > 0) return STANDARD_ABI;
    return dlsym(library, "ompi_mpi_win_null") ? OPEN_MPI_ABI : MPICH_ABI;
}

/* Python loads its MPI privately. The component then makes libmpi global, even if the program uses libmpi_abi. */
static COLD enum abi find_mpi(void)
{
    static const char *const names[] = {"libmpi_abi.so.1", "libmpi_abi.so.0", "libmpi.so.40", "libmpi.so.12"};
    void *library = global_scope();
    enum abi found = abi_of(library);
    for (size_t i = 0; i < LENGTH(names) && found != STANDARD_ABI; i++) {
        void *loaded = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
        enum abi its = abi_of(loaded);
        if (its == STANDARD_ABI || (its != UNKNOWN_ABI && found == UNKNOWN_ABI)) library = loaded, found = its;
    }
    /* The program's next dlerror should not tell of these searches. */
    dlerror();
    STORE(known_mpi, library);
    STORE(known_abi, (int)found);
    return found;
}

static inline enum abi program_abi(void)
{
    int known = LOAD(known_abi);
    return known ? (enum abi)known : find_mpi();
}

static void *mpi(void)
{
    program_abi();
    return LOAD(known_mpi);
}

#define MPI(name, parameters) FUNCTION(mpi(), #name, parameters)

/* Null until MPI_Init has loaded the component, which then stays. Here the race checker's tables come first. */
static COLD void *find_table(const char *name, void **known)
{
    enum abi abi = program_abi();
    void *table = abi == OPEN_MPI_ABI || abi == STANDARD_ABI ? dlsym(global_scope(), name) : NULL;
    STORE(*known, table);
    return table;
}

static inline const struct notify_table *notify_calls(void)
{
    static void *known;
    void *table = LOAD(known);
    return (const struct notify_table *)(table ? table : find_table("osc_ucx_notify_1", &known));
}

static inline const struct gpu_table *gpu_calls(void)
{
    static void *known;
    void *table = LOAD(known);
    return (const struct gpu_table *)(table ? table : find_table("osc_ucx_gpu_1", &known));
}

/* ---- Between the standard ABI and Open MPI's own, which the component speaks ---- */

/* The standard's predefined handles are numbers below this. Its other handles are Open MPI's own pointers. */
enum { PREDEFINED_HANDLES = 1024 };

/* Open MPI's object for each is ompi_mpi_NAME. */
static const struct {
    unsigned short number;
    char name[22];
} predefined[] = {
    {32, "op_null"}, {33, "op_sum"}, {34, "op_min"}, {35, "op_max"}, {36, "op_prod"}, {40, "op_band"}, {41, "op_bor"},
    {42, "op_bxor"}, {48, "op_land"}, {49, "op_lor"}, {50, "op_lxor"}, {56, "op_minloc"}, {57, "op_maxloc"},
    {60, "op_replace"}, {61, "op_no_op"},
    {264, "group_null"}, {265, "group_empty"}, {272, "win_null"}, {304, "info_null"}, {305, "info_env"},
    {512, "datatype_null"}, {513, "aint"}, {514, "count"}, {515, "offset"}, {519, "packed"}, {520, "short"},
    {521, "int"}, {522, "long"}, {523, "long_long_int"}, {524, "unsigned_short"}, {525, "unsigned"},
    {526, "unsigned_long"}, {527, "unsigned_long_long"}, {528, "float"}, {530, "c_float_complex"}, {531, "cxx_cplex"},
    {532, "double"}, {534, "c_double_complex"}, {535, "cxx_dblcplex"}, {536, "logical"}, {537, "integer"},
    {538, "real"}, {539, "cplex"}, {540, "dblprec"}, {541, "dblcplex"}, {542, "character"}, {544, "long_double"},
    {548, "c_long_double_complex"}, {549, "cxx_ldblcplex"}, {552, "float_int"}, {553, "double_int"}, {554, "long_int"},
    {555, "2int"}, {556, "short_int"}, {557, "longdbl_int"}, {560, "2real"}, {561, "2dblprec"}, {562, "2integer"},
    {568, "c_bool"}, {569, "cxx_bool"}, {572, "wchar"}, {576, "int8_t"}, {577, "uint8_t"}, {579, "char"},
    {580, "signed_char"}, {581, "unsigned_char"}, {583, "byte"}, {584, "int16_t"}, {585, "uint16_t"}, {592, "int32_t"},
    {593, "uint32_t"}, {600, "int64_t"}, {601, "uint64_t"}, {704, "logical1"}, {705, "integer1"}, {712, "logical2"},
    {713, "integer2"}, {714, "real2"}, {720, "logical4"}, {721, "integer4"}, {722, "real4"}, {723, "complex4"},
    {728, "logical8"}, {729, "integer8"}, {730, "real8"}, {731, "complex8"}, {736, "logical16"}, {737, "integer16"},
    {738, "real16"}, {739, "complex16"}, {747, "complex32"},
};

static COLD handle find_predefined(uintptr_t number)
{
    char symbol[sizeof "ompi_mpi_" + sizeof predefined->name];
    for (size_t i = 0; i < LENGTH(predefined); i++) {
        if (predefined[i].number != number) continue;
        snprintf(symbol, sizeof symbol, "ompi_mpi_%.21s", predefined[i].name);
        return dlsym(mpi(), symbol);
    }
    return NULL;
}

/* A number that stands for nothing becomes null, which the component refuses. */
static inline handle own_handle(handle given)
{
    static handle known[PREDEFINED_HANDLES];
    uintptr_t number = (uintptr_t)given;
    if (number >= PREDEFINED_HANDLES || !given) return given;
    if (!LOAD(known[number])) STORE(known[number], find_predefined(number));
    return LOAD(known[number]);
}

static const struct transfer *own_transfer(struct transfer *transfer)
{
    if (program_abi() != STANDARD_ABI) return transfer;
    transfer->origin.datatype = own_handle(transfer->origin.datatype);
    transfer->result.datatype = own_handle(transfer->result.datatype);
    transfer->datatype = own_handle(transfer->datatype);
    transfer->op = own_handle(transfer->op);
    /* The two are swapped, so that the rank which is wrong here stays wrong. */
    if (transfer->rank == STANDARD_PROC_NULL || transfer->rank == OPEN_MPI_PROC_NULL)
        transfer->rank = STANDARD_PROC_NULL + OPEN_MPI_PROC_NULL - transfer->rank;
    return transfer;
}

static int standard_class(int own)
{
    /* RMA_CONFLICT, RMA_SYNC, SIZE, UNSUPPORTED_OPERATION, WIN, RMA_RANGE, RMA_ATTACH, RMA_FLAVOR and RMA_SHARED. The
     * other classes that one-sided calls can have are the same in both. */
    static const unsigned char pairs[][2] = {{46, 47}, {47, 50}, {49, 52}, {52, 55}, {53, 56},
                                             {68, 48}, {69, 46}, {70, 57}, {71, 49}};
    for (size_t i = 0; i < LENGTH(pairs); i++)
        if (pairs[i][0] == own) return pairs[i][1];
    return own;
}

/* ---- Errors ---- */

static int is_null_window(handle win)
{
    switch (program_abi()) {
    case OPEN_MPI_ABI: return !win || win == dlsym(mpi(), "ompi_mpi_win_null");
    case STANDARD_ABI: return (uintptr_t)win < PREDEFINED_HANDLES;
    case MPICH_ABI: return (uint32_t)(uintptr_t)win == MPICH_WIN_NULL;
    default: return !win;
    }
}

/* MPI 4 has moved the errors that belong to no object from MPI_COMM_WORLD to MPI_COMM_SELF. */
static int raise_without_object(int error_class)
{
    int version, subversion;
    enum abi abi = program_abi();
    if (abi == UNKNOWN_ABI) return error_class;
    MPI(PMPI_Get_version, (int *, int *))(&version, &subversion);
    handle comm = abi == OPEN_MPI_ABI   ? dlsym(mpi(), version < 4 ? "ompi_mpi_comm_world" : "ompi_mpi_comm_self")
                  : abi == STANDARD_ABI ? (handle)(uintptr_t)STANDARD_COMM_SELF
                                        : (handle)(uintptr_t)(version < 4 ? MPICH_COMM_WORLD : MPICH_COMM_SELF);
    MPI(PMPI_Comm_call_errhandler, (handle, int))(comm, error_class);
    return error_class;
}

static int raise_on_window(handle win, int error_class)
{
    if (program_abi() != UNKNOWN_ABI) MPI(PMPI_Win_call_errhandler, (handle, int))(win, error_class);
    return error_class;
}

static int refuse_null_window(const char *call)
{
    fprintf(stderr, "osc-ucx: %s: the window is null\n", call);
    return raise_without_object(error_classes[program_abi()].win);
}

/* The component has reported every failure but NOT_SERVED itself. */
static COLD int failure(const char *feature, const char *call, handle win, int code)
{
    if (code > 0) return program_abi() == STANDARD_ABI ? standard_class(code) : code;
    if (is_null_window(win)) return refuse_null_window(call);
    fprintf(stderr, "osc-ucx: %s: osc-ucx does not serve this window, so it has no %s\n", call, feature);
    return raise_on_window(win, error_classes[program_abi()].unsupported_operation);
}

/* ---- The calls ---- */

/* The name that programs know is the twin's, without its P. */
#define CALL_NAME (&__func__[1])

#define RETURN_NOTIFY(function, ...)                                               \
    const struct notify_table *table = notify_calls();                             \
    int code = table ? table->function(own_handle(win), __VA_ARGS__) : NOT_SERVED; \
    return code ? failure("notified access", CALL_NAME, win, code) : 0

#define RETURN_STREAM(call, function, ...)                                         \
    const struct gpu_table *table = gpu_calls();                                   \
    int code = table ? table->function(own_handle(win), __VA_ARGS__) : NOT_SERVED; \
    return code ? failure("stream calls", call, win, code) : 0

int PMPIX_Win_notify_supported(handle win, int *flag)
{
    const struct notify_table *table = notify_calls();
    if (flag) *flag = table && table->serves(own_handle(win));
    if (flag && *flag) return 0;
    if (is_null_window(win)) return refuse_null_window(CALL_NAME);
    if (flag) return 0;
    fprintf(stderr, "osc-ucx: %s: the flag is null\n", CALL_NAME);
    return raise_on_window(win, error_classes[program_abi()].arg);
}

int PMPIX_Win_set_num_notify(handle win, handle info, int number)
{
    (void)info;
    RETURN_NOTIFY(set_num, number);
}

int PMPIX_Win_get_num_notify(handle win, int rank, int *number) { RETURN_NOTIFY(get_num, rank, number); }

int PMPIX_Win_get_notify_value(handle win, int counter, int64_t *value) { RETURN_NOTIFY(get_value, counter, value); }

int PMPIX_Win_reset_notify_value(handle win, int counter, int64_t *value)
{
    RETURN_NOTIFY(reset_value, counter, value);
}

int PMPIX_Win_wait_notify_value(handle win, int counter, int64_t value) { RETURN_NOTIFY(wait_value, counter, value); }

/* A request needs no conversion, here or below: only the null request differs, and the component never returns it. */
int PMPIX_Win_notify_threshold(handle win, int counter, int64_t value, handle *request)
{
    RETURN_NOTIFY(threshold, counter, value, request);
}

/* The table, once it is known and the program's handles need no conversion. A transfer then tests nothing else. */
static const struct notify_table *direct_calls;

static __attribute__((noinline)) int move_indirectly(enum verb verb, handle win, struct transfer *transfer)
{
    const struct notify_table *table = notify_calls();
    if (!table) return NOT_SERVED;
    if (program_abi() == OPEN_MPI_ABI) STORE(direct_calls, table);
    return table->move[verb](own_handle(win), own_transfer(transfer));
}

#define ORIGIN const void *origin, int64_t origin_count, handle origin_type
#define RESULT void *result, int64_t result_count, handle result_type
#define TARGET int rank, intptr_t displacement, int64_t count, handle type

#define TRANSFER(result, result_count, result_type, op, has_request, request)                                   \
    struct transfer transfer = {{origin, origin_count, origin_type}, {result, result_count, result_type}, rank, \
                                displacement, count, type, op, counter, has_request, request}

#define RETURN_MOVE(verb, ...)                                                                    \
    TRANSFER(__VA_ARGS__);                                                                        \
    const struct notify_table *table = LOAD(direct_calls);                                        \
    int code = table ? table->move[verb](win, &transfer) : move_indirectly(verb, win, &transfer); \
    return code ? failure("notified access", CALL_NAME, win, code) : 0

int PMPIX_Put_notify(ORIGIN, TARGET, int counter, handle win) { RETURN_MOVE(PUT, NULL, 0, NULL, NULL, 0, NULL); }

int PMPIX_Get_notify(ORIGIN, TARGET, int counter, handle win) { RETURN_MOVE(GET, NULL, 0, NULL, NULL, 0, NULL); }

int PMPIX_Accumulate_notify(ORIGIN, TARGET, handle op, int counter, handle win)
{
    RETURN_MOVE(ACCUMULATE, NULL, 0, NULL, op, 0, NULL);
}

int PMPIX_Get_accumulate_notify(ORIGIN, RESULT, TARGET, handle op, int counter, handle win)
{
    RETURN_MOVE(GET_ACCUMULATE, result, result_count, result_type, op, 0, NULL);
}

int PMPIX_Rput_notify(ORIGIN, TARGET, int counter, handle win, handle *request)
{
    RETURN_MOVE(PUT, NULL, 0, NULL, NULL, 1, request);
}

int PMPIX_Rget_notify(ORIGIN, TARGET, int counter, handle win, handle *request)
{
    RETURN_MOVE(GET, NULL, 0, NULL, NULL, 1, request);
}

int PMPIX_Raccumulate_notify(ORIGIN, TARGET, handle op, int counter, handle win, handle *request)
{
    RETURN_MOVE(ACCUMULATE, NULL, 0, NULL, op, 1, request);
}

int PMPIX_Rget_accumulate_notify(ORIGIN, RESULT, TARGET, handle op, int counter, handle win, handle *request)
{
    RETURN_MOVE(GET_ACCUMULATE, result, result_count, result_type, op, 1, request);
}

int PMPIX_Win_post_stream(handle group, handle win, void *stream)
{
    RETURN_STREAM(CALL_NAME, post, own_handle(group), stream);
}

/* Its messages name the call that most programs reach it by. */
int PMPIX_Win_start_stream(handle group, handle win) { RETURN_STREAM("MPI_Win_start", start, own_handle(group)); }

int PMPIX_Win_complete_stream(handle win, void *stream) { RETURN_STREAM(CALL_NAME, complete, stream); }

int PMPIX_Win_wait_stream(handle win, void *stream) { RETURN_STREAM(CALL_NAME, wait, stream); }

int PMPIX_Put_notify_stream(ORIGIN, TARGET, int counter, handle win, void *stream)
{
    TRANSFER(NULL, 0, NULL, NULL, 0, NULL);
    RETURN_STREAM(CALL_NAME, put, own_transfer(&transfer), stream);
}

int PMPIX_Win_wait_notify_stream(handle win, int counter, int64_t value, void *stream)
{
    RETURN_STREAM(CALL_NAME, wait_value, counter, value, stream);
}

/* It allocates and frees by the MPI_ names, so that a tool which pairs those calls sees both. */
int PMPIX_Alloc_mem(intptr_t size, handle info, void *baseptr)
{
    const struct gpu_table *table = gpu_calls();
    if (program_abi() == UNKNOWN_ABI) return NOT_SERVED;
    int (*alloc_mem)(intptr_t, handle, void *) = MPI(MPI_Alloc_mem, (intptr_t, handle, void *));
    handle own = table && size > 0 ? own_handle(info) : NULL;
    const char *hint = own && own != own_handle((handle)(uintptr_t)STANDARD_INFO_NULL) ? table->pool_hint(own) : NULL;
    if (!hint) return alloc_mem(size, info, baseptr);
    MPI(PMPI_Info_dup, (handle, handle *))(info, &info);
    MPI(PMPI_Info_set, (handle, const char *, const char *))(info, "mpool_hints", hint);
    int code = alloc_mem(size, info, baseptr);
    MPI(PMPI_Info_free, (handle *))(&info);
    if (code || table->is_from_pool(*(void **)baseptr)) return code;
    /* The component has said why it has no device memory, and Open MPI has fallen back on the host's. */
    MPI(MPI_Free_mem, (void *))(*(void **)baseptr);
    *(void **)baseptr = NULL;
    return raise_without_object(error_classes[program_abi()].no_mem);
}

#define ALIAS(name, twin) extern __typeof__(twin) name __attribute__((weak, alias(#twin)))
#define PROFILED(call) ALIAS(MPIX_##call, PMPIX_##call)
/* Counts are of type MPI_Count in every call, so the large-count forms are the same functions. */
#define PROFILED_WITH_LARGE_FORM(call)    \
    PROFILED(call);                       \
    ALIAS(MPIX_##call##_c, PMPIX_##call); \
    ALIAS(PMPIX_##call##_c, PMPIX_##call)

PROFILED(Win_notify_supported);
PROFILED(Win_set_num_notify);
PROFILED(Win_get_num_notify);
PROFILED(Win_get_notify_value);
PROFILED(Win_reset_notify_value);
PROFILED(Win_wait_notify_value);
PROFILED(Win_notify_threshold);
PROFILED_WITH_LARGE_FORM(Put_notify);
PROFILED_WITH_LARGE_FORM(Get_notify);
PROFILED_WITH_LARGE_FORM(Accumulate_notify);
PROFILED_WITH_LARGE_FORM(Get_accumulate_notify);
PROFILED_WITH_LARGE_FORM(Rput_notify);
PROFILED_WITH_LARGE_FORM(Rget_notify);
PROFILED_WITH_LARGE_FORM(Raccumulate_notify);
PROFILED_WITH_LARGE_FORM(Rget_accumulate_notify);
PROFILED(Win_post_stream);
PROFILED(Win_start_stream);
PROFILED(Win_complete_stream);
PROFILED(Win_wait_stream);
PROFILED(Put_notify_stream);
PROFILED(Win_wait_notify_stream);
PROFILED(Alloc_mem);

#ifdef __cplusplus
}
#endif
