/* One device with one context, which is current only on the threads that made it so.
 *
 * STAND_IN_ACTIVE=1 gives the main thread a context from the start, for programs that know nothing of CUDA.
 * STAND_IN_REPORTS=1 prints at exit how often the host has waited for a stream. */
#include "driver.h"

enum { FLAG_SYNC_MEMOPS = 0x80 };

pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
struct driver_calls calls;
struct driver_settings settings;
bool is_started, are_all_fills_synchronous;
char primary_context;
__thread int context_depth;
static bool is_active;

struct driver_calls stand_in_take_calls(void)
{
    LOCK;
    struct driver_calls taken = calls;
    calls = (struct driver_calls){0};
    return taken;
}

struct driver_settings *stand_in_settings(void) { return &settings; }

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
int cuCtxGetCurrent(void **context) { return *context = context_depth ? &primary_context : NULL, OK; }
int cuCtxPushCurrent_v2(void *context) { return context == &primary_context ? context_depth++, OK : BAD_CONTEXT; }
int cuCtxGetDevice(int *device) { return *device = 0, context_depth ? OK : BAD_CONTEXT; }
int cuCtxGetId(void *context, uint64_t *id) { return *id = 1, context || context_depth ? OK : BAD_CONTEXT; }

int cuCtxGetApiVersion(void *context, unsigned *version)
{
    return *version = 3020, context || context_depth ? OK : BAD_CONTEXT;
}

int cuCtxPopCurrent_v2(void **context)
{
    NEED_CONTEXT;
    context_depth--;
    if (context) *context = &primary_context;
    return OK;
}

int cuCtxGetFlags(unsigned *flags)
{
    NEED_CONTEXT;
    return *flags = are_all_fills_synchronous ? FLAG_SYNC_MEMOPS : 0, OK;
}

int cuCtxSetFlags(unsigned flags)
{
    NEED_CONTEXT;
    return are_all_fills_synchronous = flags & FLAG_SYNC_MEMOPS, OK;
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

__attribute__((destructor)) static void report_if_asked(void)
{
    if (getenv("STAND_IN_REPORTS")) printf("stand-in: %ld waits\n", calls.waits + calls.queries);
}

/* The rest that UCX links. */
#define ANSWER(name, status) \
    int name(void) { return status; }

ANSWER(cuDevicePrimaryCtxRelease_v2, OK)
ANSWER(cuGetProcAddress, NOT_FOUND)
ANSWER(cuGetProcAddress_v2, NOT_FOUND)
ANSWER(cuMemGetAllocationPropertiesFromHandle, UNSUPPORTED)
ANSWER(cuMemRangeGetAttribute, UNSUPPORTED)
