#include "device.h"

#include <dlfcn.h>
#include <libgen.h>
#include <unistd.h>

#include "data.h"
#include "observe.h"

static void *function_in(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (!function) FAIL("%s is missing: no stand-in for a device is loaded", name);
    return function;
}

void *driver_function(const char *name)
{
    return function_in(dlopen(in_setting("real-gpu") ? "libcuda.so.1" : "libcudart.so.12", RTLD_NOW), name);
}

static bool has_driver(void) { return in_setting(GPU_SETTINGS AND_REAL); }

struct driver_calls take_calls(void)
{
    return in_setting("real-gpu") ? (struct driver_calls){0} : DRIVER(stand_in_take_calls)();
}

void copy_memory(void *to, const void *from, size_t bytes)
{
    if (in_setting("real-gpu")) CHECK_EQ(DRIVER(cuMemcpy)(to, from, bytes) ?: DRIVER(cuStreamSynchronize)(NULL), 0);
    else DRIVER(stand_in_copy)(to, from, bytes);
}

static void copy(void *to, const void *from, size_t bytes, const char *fake)
{
    (has_driver() ? copy_memory : (__typeof__(&copy_memory))function_in(RTLD_DEFAULT, fake))(to, from, bytes);
}

static void start_driver(void)
{
    void *context;
    CHECK_EQ(DRIVER(cuInit)(0), 0);
    DRIVER(cuCtxGetCurrent)(&context);
    if (!context) DRIVER(cuDevicePrimaryCtxRetain)(&context, 0), DRIVER(cuCtxPushCurrent_v2)(context);
}

void *new_stream(void)
{
    enum { NON_BLOCKING = 1 };
    void *stream;
    start_driver();
    CHECK_EQ(DRIVER(cuStreamCreate)(&stream, NON_BLOCKING), 0);
    return stream;
}

enum { CHUNK = 2 << 20 };

static size_t in_chunks(size_t bytes) { return (bytes + CHUNK - 1) / CHUNK * CHUNK; }

static struct memory_properties on_first_gpu(bool is_exportable)
{
    return (struct memory_properties){.type = 1, .handle_types = is_exportable, .location_type = 1};
}

static void *map_chunks(size_t bytes, bool is_exportable)
{
    const struct memory_properties properties = on_first_gpu(is_exportable);
    void *address, *chunk;
    CHECK_EQ(DRIVER(cuMemAddressReserve)(&address, in_chunks(bytes), CHUNK, NULL, 0), 0);
    for (size_t done = 0; done < bytes; done += CHUNK) {
        CHECK_EQ(DRIVER(cuMemCreate)(&chunk, CHUNK, &properties, 0), 0);
        CHECK_EQ(DRIVER(cuMemMap)((char *)address + done, CHUNK, 0, chunk, 0) ?: DRIVER(cuMemRelease)(chunk), 0);
    }
    CHECK_EQ(DRIVER(cuMemSetAccess)(address, in_chunks(bytes), &(struct memory_access){1, 0, 3}, 1), 0);
    return address;
}

static void *take_from_pool(size_t bytes, bool is_exportable)
{
    static void *pool;
    const struct memory_properties properties = on_first_gpu(true);
    void *address;
    if (!pool) CHECK_EQ(DRIVER(cuMemPoolCreate)(&pool, &properties), 0);
    if (is_exportable) CHECK_EQ(DRIVER(cuMemAllocFromPoolAsync)(&address, bytes, pool, NULL), 0);
    else CHECK_EQ(DRIVER(cuMemAllocAsync)(&address, bytes, NULL), 0);
    CHECK_EQ(DRIVER(cuStreamSynchronize)(NULL), 0);
    return address;
}

/* UCX's hooks see only the runtime's calls, and a real GPU need not have a runtime. */
static bool is_from_runtime(enum kind kind) { return kind == ON_DEVICE && !in_setting("real-gpu"); }

static void *allocate(enum kind kind, size_t bytes)
{
    void *address = NULL;
    if (kind == ON_HOST) return malloc(bytes);
    if (!has_driver()) return ((void *(*)(size_t))function_in(RTLD_DEFAULT, "fake_device_alloc"))(bytes);
    start_driver();
    if (kind == POOLED || kind == POOLED_CLOSED) return take_from_pool(bytes, kind == POOLED);
    if (kind == CHUNKED || kind == CHUNKED_CLOSED) return map_chunks(bytes, kind == CHUNKED);
    if (kind == MANAGED) CHECK_EQ(DRIVER(cuMemAllocManaged)(&address, bytes, 1), 0);
    else if (is_from_runtime(kind)) CHECK_EQ(DRIVER(cudaMalloc)(&address, bytes), 0);
    else CHECK_EQ((kind == PINNED ? DRIVER(cuMemAllocHost_v2) : DRIVER(cuMemAlloc_v2))(&address, bytes), 0);
    return address;
}

struct memory new_memory(enum kind kind, size_t bytes)
{
    return (struct memory){kind, allocate(kind, bytes), malloc(bytes), bytes};
}

void free_memory(struct memory *memory)
{
    void *address = memory->address;
    const size_t mapped = in_chunks(memory->bytes);
    if (memory->kind == ON_HOST) free(address);
    else if (!has_driver()) ((void (*)(void *))function_in(RTLD_DEFAULT, "fake_device_free"))(address);
    else if (memory->kind == CHUNKED || memory->kind == CHUNKED_CLOSED)
        CHECK_EQ(DRIVER(cuMemUnmap)(address, mapped) ?: DRIVER(cuMemAddressFree)(address, mapped), 0);
    else if (memory->kind == PINNED) CHECK_EQ(DRIVER(cuMemFreeHost)(address), 0);
    else CHECK_EQ((is_from_runtime(memory->kind) ? DRIVER(cudaFree) : DRIVER(cuMemFree_v2))(address), 0);
    free(memory->model);
}

void reset_memory(struct memory *memory, size_t bytes, uint64_t seed)
{
    fill_pattern(memory->model, bytes, seed);
    copy(memory->address, memory->model, bytes, "fake_device_write");
}

void verify_memory(const struct memory *memory, size_t bytes)
{
    void *contents = malloc(bytes);
    copy(contents, memory->address, bytes, "fake_device_read");
    CHECK_BYTES(contents, memory->model, bytes);
    free(contents);
}

struct driver_calls while_target_sleeps(const struct window *w, struct transfer *t)
{
    static int signals;
    char away[32], done[32];
    snprintf(away, sizeof away, "away%d", signals);
    snprintf(done, sizeof done, "done%d", signals++);
    MPI_Win_lock_all(0, w->win);
    barrier();
    take_calls();
    if (me == 0) {
        CHECK(await_signal(away, 60));
        perform(t, w->win);
        MPI_Win_flush(1, w->win);
        raise_signal(done);
    } else {
        raise_signal(away);
        if (!await_signal(done, 20 * option("TEST_PATIENCE", 1))) FAIL("the origin waited for a target outside MPI");
    }
    struct driver_calls calls = take_calls();
    MPI_Win_unlock_all(w->win);
    for (long *count = (long *)&calls; count < (long *)(&calls + 1); count++) *count = sum_over_ranks(*count);
    return calls;
}

bool ucx_moves_device_memory(void)
{
    unsigned major, minor, release;
    void (*get_version)(unsigned *, unsigned *, unsigned *) =
        function_in(dlopen("libucp.so.0", RTLD_LAZY), "ucp_get_version");
    get_version(&major, &minor, &release);
    Dl_info library;
    char module[4096];
    dladdr(get_version, &library);
    snprintf(module, sizeof module, "%s/ucx/libuct_cuda.so.0", dirname(strdupa(library.dli_fname)));
    if (access(module, F_OK) != 0) return false;
    if (!dlopen(module, RTLD_LAZY | RTLD_NOLOAD)) FAIL("%s does not load on the stand-in: see ldd -r", module);
    return minor >= 16 || getenv("UCX_PROTO_ENABLE");
}

bool skips_device_window(void)
{
    if (!in_setting("gpu-rdma")) return false;
    struct window first = OPEN_WINDOW(8, .flavor = ALLOCATE);
    close_window(&first);
    if (ucx_moves_device_memory()) return false;
    skip("this UCX cannot move device memory");
    return true;
}

struct window window_over(struct memory *memory, size_t bytes)
{
    bool may_warn = in_setting("gpu-soft-nic");
    if (may_warn) begin_capture();
    struct window w = OPEN_WINDOW(bytes, .memory = memory->address, .untouched = true);
    const char *warning = may_warn ? end_capture() : "";
    if (*warning) CHECK_TEXT(warning, "this UCX cannot move device memory");
    if (flavor & (ALLOCATE | SHARED)) memory->address = (free(memory->address), w.base);
    return w;
}

void close_window_over(struct window *w, struct memory *memory)
{
    close_window(w);
    if (flavor & (ALLOCATE | SHARED)) memory->address = NULL;
    free_memory(memory);
}
