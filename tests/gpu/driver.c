/* A stand-in for the CUDA driver, libcuda.so.1, on which UCX's own CUDA modules run without a GPU.
 *
 * Device memory faults on any CPU access, and its addresses are reused. A context is current only on the threads that
 * made it so. A copy happens only when its stream or an event is awaited. Calls are counted. It says nothing of speed.
 *
 * STAND_IN_ACTIVE=1 gives the main thread a context from the start, for programs that know nothing of CUDA. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stand_in.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum status {
    OK,
    BAD_VALUE,
    NO_MEMORY,
    NOT_STARTED,
    BAD_CONTEXT = 201,
    NOT_FOUND = 500,
    UNSUPPORTED = 801,
    UNKNOWN = 999
};
enum kind { FREE, DEVICE, OPENED, MANAGED, PINNED };
enum { SYNC_MEMOPS = 6 };
enum { ALLOCATIONS = 256, GRAIN = 65536, MEMORY_TYPE_HOST = 1, MEMORY_TYPE_DEVICE = 2, MEMORY_TYPE_UNIFIED = 4 };

/* The CPU reaches device memory only at its alias. */
static struct allocation {
    enum kind kind;
    char *start, *alias;
    size_t bytes;
    int file;
    uint64_t id;
    bool is_synchronous; /* SYNC_MEMOPS */
    bool has_fill;       /* a cuMemsetD8 has returned, but is not done */
    char fill;
} allocations[ALLOCATIONS];

static struct copy {
    void *to;
    const void *from;
    size_t bytes;
} *queue;
static size_t queued, queue_room;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct driver_calls calls;
static struct driver_settings settings;
static bool is_started, is_active;
static char primary_context;
static __thread void *contexts[16];
static __thread int depth;

static void unlock(int *held) { pthread_mutex_unlock(&mutex); }
#define LOCK __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&mutex)
#define NEED_CONTEXT \
    if (!depth) return BAD_CONTEXT

static struct allocation *find(const void *address)
{
    for (struct allocation *a = allocations; a < allocations + ALLOCATIONS; a++)
        if (a->kind != FREE && (uintptr_t)address - (uintptr_t)a->start < a->bytes) return a;
    return NULL;
}

static bool is_on_device(const struct allocation *a) { return a && (a->kind == DEVICE || a->kind == OPENED); }

static void *reach(const void *address)
{
    struct allocation *a = find(address);
    return a ? a->alias + ((char *)address - a->start) : (void *)address;
}

struct driver_calls stand_in_take_calls(void)
{
    LOCK;
    struct driver_calls taken = calls;
    calls = (struct driver_calls){0};
    return taken;
}

struct driver_settings *stand_in_settings(void) { return &settings; }

void stand_in_copy(void *to, const void *from, size_t bytes)
{
    LOCK;
    memmove(reach(to), reach(from), bytes);
}

/* Devices and contexts */

int cuInit(unsigned flags) { return is_started = true, OK; }
int cuDeviceGetCount(int *count) { return *count = 1, OK; }
int cuDeviceGet(int *device, int number) { return *device = number, number ? BAD_VALUE : OK; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "stand-in"), OK; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, 7, 16), OK; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return cuDeviceGetUuid(uuid, device); }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 80ul << 30, OK; }

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum { PCI_BUS = 33, COMPUTE_CAPABILITY = 75 };
    *value = attribute == PCI_BUS ? 0x3b : attribute == COMPUTE_CAPABILITY ? 8 : 0;
    return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = is_active, OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return is_active = true, *context = &primary_context, OK; }
int cuCtxGetCurrent(void **context) { return *context = depth ? contexts[depth - 1] : NULL, OK; }
int cuCtxPushCurrent_v2(void *context)
{
    return context == &primary_context ? contexts[depth++] = context, OK : BAD_CONTEXT;
}
int cuCtxGetDevice(int *device) { return *device = 0, depth ? OK : BAD_CONTEXT; }
int cuCtxGetId(void *context, uint64_t *id) { return *id = 1, context || depth ? OK : BAD_CONTEXT; }
int cuCtxGetApiVersion(void *context, unsigned *version)
{
    return *version = 3020, context || depth ? OK : BAD_CONTEXT;
}

int cuCtxPopCurrent_v2(void **context)
{
    NEED_CONTEXT;
    depth--;
    if (context) *context = contexts[depth];
    return OK;
}

int cuGetErrorString(int status, const char **text)
{
    *text = status == BAD_CONTEXT ? "invalid device context" : "error of the stand-in";
    return OK;
}

__attribute__((constructor)) static void start_if_asked(void)
{
    void *context;
    if (!getenv("STAND_IN_ACTIVE")) return;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent_v2(context);
}

/* Memory. Like the real driver's, its mappings pass none of the hooks in libc. */

static char *map(void *address, size_t bytes, int access, int file)
{
    int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (address ? MAP_FIXED_NOREPLACE : 0);
    return (char *)syscall(SYS_mmap, address, bytes, access, flags, file, 0);
}

static int allocate(void **address, size_t bytes, enum kind kind, int file)
{
    static uint64_t last_id;
    NEED_CONTEXT;
    LOCK;
    struct allocation *a = allocations;
    while (a->kind != FREE)
        if (++a == allocations + ALLOCATIONS) return NO_MEMORY;
    bytes = (bytes + GRAIN - 1) / GRAIN * GRAIN;
    if (kind == DEVICE && ftruncate(file = memfd_create("gpu", MFD_CLOEXEC), bytes)) return NO_MEMORY;
    char *start = map(settings.next_address, bytes, file < 0 ? PROT_READ | PROT_WRITE : PROT_NONE, -1);
    char *alias = file < 0 ? start : map(NULL, bytes, PROT_READ | PROT_WRITE, file);
    settings.next_address = NULL;
    if (start == MAP_FAILED || alias == MAP_FAILED) return NO_MEMORY;
    *a = (struct allocation){kind, start, alias, bytes, file, ++last_id, false, false, 0};
    *address = start;
    return OK;
}

static int release(void *address)
{
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->start != address) return BAD_VALUE;
    syscall(SYS_munmap, a->start, a->bytes);
    if (is_on_device(a)) syscall(SYS_munmap, a->alias, a->bytes), close(a->file);
    a->kind = FREE;
    return OK;
}

int cuMemAlloc_v2(void **address, size_t bytes) { return allocate(address, bytes, DEVICE, -1); }
int cuMemAllocManaged(void **address, size_t bytes, unsigned flags) { return allocate(address, bytes, MANAGED, -1); }
int cuMemAllocHost_v2(void **address, size_t bytes) { return allocate(address, bytes, PINNED, -1); }
int cuMemFree_v2(void *address) { return release(address); }

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags)
{
    NEED_CONTEXT;
    LOCK;
    calls.registrations++;
    return OK;
}

int cuMemGetAddressRange_v2(void **start, size_t *bytes, void *address)
{
    NEED_CONTEXT;
    LOCK;
    struct allocation *a = find(address);
    if (a && start) *start = a->start;
    if (a && bytes) *bytes = a->bytes;
    return a ? OK : NOT_FOUND;
}

static void describe(void *answer, int attribute, const struct allocation *a)
{
    enum { CONTEXT = 1, TYPE, ID = 7, IS_MANAGED, CAN_BE_SHARED = 10, START, BYTES, HANDLE_TYPES = 14, POOL = 17 };
    switch (attribute) {
    case CONTEXT: *(void **)answer = a ? &primary_context : NULL; break;
    case TYPE: *(int *)answer = !a ? 0 : a->kind == PINNED ? MEMORY_TYPE_HOST : MEMORY_TYPE_DEVICE; break;
    case SYNC_MEMOPS: *(int *)answer = a && a->is_synchronous; break;
    case ID: *(uint64_t *)answer = a ? a->id : 0; break;
    case IS_MANAGED: *(int *)answer = a && a->kind == MANAGED; break;
    case CAN_BE_SHARED: *(int *)answer = a && a->kind == DEVICE; break;
    case START: *(void **)answer = a ? a->start : NULL; break;
    case BYTES: *(size_t *)answer = a ? a->bytes : 0; break;
    case HANDLE_TYPES:
    case POOL: *(uint64_t *)answer = 0; break;
    default: *(int *)answer = 0;
    }
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **answers, void *address)
{
    LOCK;
    calls.pointer_queries++;
    if (!is_started) return NOT_STARTED;
    if (settings.fails_queries) return UNKNOWN;
    for (unsigned i = 0; i < count; i++) describe(answers[i], attributes[i], find(address));
    return OK;
}

int cuPointerGetAttribute(void *answer, int attribute, void *address)
{
    LOCK;
    int status = cuPointerGetAttributes(1, &attribute, &answer, address);
    return status == OK && !find(address) ? BAD_VALUE : status;
}

int cuPointerSetAttribute(const int *value, int attribute, void *address)
{
    LOCK;
    if (attribute == SYNC_MEMOPS && find(address)) find(address)->is_synchronous = *value;
    return OK;
}

/* Sharing between processes */

union handle {
    char bytes[64];
    struct {
        int process, file;
        size_t bytes;
        uint64_t id;
    } allocation;
};

int cuIpcGetMemHandle(union handle *handle, void *address)
{
    NEED_CONTEXT;
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->kind != DEVICE) return BAD_VALUE;
    memset(handle, 0, sizeof *handle);
    handle->allocation = (__typeof__(handle->allocation)){getpid(), a->file, a->bytes, a->id};
    return OK;
}

int cuIpcOpenMemHandle_v2(void **address, union handle handle, unsigned flags)
{
    char path[64];
    NEED_CONTEXT;
    if (handle.allocation.process == getpid()) return BAD_CONTEXT;
    if (settings.refuses_sharing) return UNSUPPORTED;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.allocation.process, handle.allocation.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    return file < 0 ? BAD_VALUE : allocate(address, handle.allocation.bytes, OPENED, file);
}

int cuIpcCloseMemHandle(void *address)
{
    NEED_CONTEXT;
    if (settings.before_close) settings.before_close();
    return release(address);
}

/* Copies. One queue serves all streams. A copy on a stream needs no current context. */

static bool is_in_handler(void)
{
    void *frames[64];
    Dl_info symbol;
    for (int count = backtrace(frames, 64); count-- > 0;)
        if (dladdr(frames[count], &symbol) && symbol.dli_sname && !strcmp(symbol.dli_sname, "ucp_worker_progress"))
            return true;
    return false;
}

static void count_copy(const void *to, const void *from)
{
    calls.copies++;
    calls.device_to_device += is_on_device(find(to)) && is_on_device(find(from));
    calls.copies_in_handlers += settings.watches_handlers && is_in_handler();
}

/* Bytes that start in an allocation must end there. */
static bool is_whole(const void *address, size_t bytes)
{
    return !bytes || !is_on_device(find(address)) || find(address) == find((char *)address + bytes - 1);
}

static void enqueue(void *to, const void *from, size_t bytes)
{
    if (queued == queue_room) queue = reallocarray(queue, queue_room = 2 * queue_room + 64, sizeof *queue);
    queue[queued++] = (struct copy){reach(to), reach(from), bytes};
}

static int drain(void)
{
    LOCK;
    for (size_t i = 0; i < queued; i++) memmove(queue[i].to, queue[i].from, queue[i].bytes);
    queued = 0;
    return OK;
}

int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream)
{
    LOCK;
    if (!is_whole(to, bytes) || !is_whole(from, bytes)) return BAD_VALUE;
    count_copy(to, from);
    enqueue(to, from, bytes);
    return OK;
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes)
{
    return cuMemcpyAsync(to, from, bytes, NULL) ?: drain();
}

struct copy_2d {
    struct {
        size_t x, y;
        int memory_type;
        char *host, *device;
        void *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

int cuMemcpy2DAsync_v2(const struct copy_2d *copy, void *stream)
{
    LOCK;
    for (__typeof__(&copy->from) side = &copy->from; side <= &copy->to; side++) {
        if (side->memory_type != MEMORY_TYPE_UNIFIED || side->x || side->y) return UNSUPPORTED;
        if (side->pitch < copy->width || side->pitch > INT32_MAX) return BAD_VALUE;
        if (!is_whole(side->device, (copy->height - 1) * side->pitch + copy->width)) return BAD_VALUE;
    }
    count_copy(copy->to.device, copy->from.device);
    for (size_t row = 0; row < copy->height; row++)
        enqueue(copy->to.device + row * copy->to.pitch, copy->from.device + row * copy->from.pitch, copy->width);
    return OK;
}

int cuMemcpyBatchAsync(void **to, void **from, size_t *bytes, size_t count, void *attributes, size_t *firsts,
                       size_t attribute_count, size_t *failed, void *stream)
{
    LOCK;
    if (!stream || !count || !attribute_count || firsts[0] != 0) return BAD_VALUE;
    for (size_t i = 0; i < count; i++)
        if (!is_whole(to[i], bytes[i]) || !is_whole(from[i], bytes[i])) return *failed = i, BAD_VALUE;
    count_copy(to[0], from[0]);
    for (size_t i = 0; i < count; i++) enqueue(to[i], from[i], bytes[i]);
    return OK;
}

static void finish_fill(struct allocation *a)
{
    if (a->kind == DEVICE && a->has_fill) memset(a->alias, a->fill, a->bytes);
    a->has_fill = false;
}

/* It fills the whole allocation, on the default stream, which no other waits for. */
int cuMemsetD8_v2(void *address, unsigned char value, size_t bytes)
{
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->start != address || a->bytes != bytes) return BAD_VALUE;
    a->has_fill = true, a->fill = value;
    if (a->is_synchronous) finish_fill(a);
    return OK;
}

int cuStreamSynchronize(void *stream)
{
    LOCK;
    for (int i = 0; !stream && i < ALLOCATIONS; i++) finish_fill(&allocations[i]);
    return drain();
}

int cuStreamCreate(void **stream, unsigned flags) { return *stream = &queue, depth ? OK : BAD_CONTEXT; }
int cuEventCreate(void **event, unsigned flags) { return *event = &queue, depth ? OK : BAD_CONTEXT; }
int cuEventQuery(void *event) { return drain(); }

int cuStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *argument, unsigned flags)
{
    callback(stream, drain(), argument);
    return OK;
}

/* The rest that UCX links. */
#define ANSWER(name, status) \
    int name(void) { return status; }

ANSWER(cuDevicePrimaryCtxRelease_v2, OK)
ANSWER(cuEventDestroy_v2, OK)
ANSWER(cuEventRecord, OK)
ANSWER(cuMemHostUnregister, OK)
ANSWER(cuStreamDestroy_v2, OK)
ANSWER(cuGetProcAddress, NOT_FOUND)
ANSWER(cuGetProcAddress_v2, NOT_FOUND)
ANSWER(cuMemRetainAllocationHandle, BAD_VALUE)
ANSWER(cuMemAddressFree, UNSUPPORTED)
ANSWER(cuMemAddressReserve, UNSUPPORTED)
ANSWER(cuMemCreate, UNSUPPORTED)
ANSWER(cuMemExportToShareableHandle, UNSUPPORTED)
ANSWER(cuMemGetAllocationGranularity, UNSUPPORTED)
ANSWER(cuMemGetAllocationPropertiesFromHandle, UNSUPPORTED)
ANSWER(cuMemImportFromShareableHandle, UNSUPPORTED)
ANSWER(cuMemMap, UNSUPPORTED)
ANSWER(cuMemPoolDestroy, UNSUPPORTED)
ANSWER(cuMemPoolExportPointer, UNSUPPORTED)
ANSWER(cuMemPoolExportToShareableHandle, UNSUPPORTED)
ANSWER(cuMemPoolImportFromShareableHandle, UNSUPPORTED)
ANSWER(cuMemPoolImportPointer, UNSUPPORTED)
ANSWER(cuMemPoolSetAccess, UNSUPPORTED)
ANSWER(cuMemRangeGetAttribute, UNSUPPORTED)
ANSWER(cuMemRelease, UNSUPPORTED)
ANSWER(cuMemSetAccess, UNSUPPORTED)
ANSWER(cuMemUnmap, UNSUPPORTED)
