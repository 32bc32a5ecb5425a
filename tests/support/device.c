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

void *driver_function(const char *name) { return function_in(dlopen("libcudart.so.12", RTLD_NOW), name); }

static void copy(void *to, const void *from, size_t bytes, const char *fake)
{
    __typeof__(&stand_in_copy) run = in_setting(GPU_SETTINGS) ? DRIVER(stand_in_copy) : function_in(RTLD_DEFAULT, fake);
    run(to, from, bytes);
}

static void *allocate(enum kind kind, size_t bytes)
{
    void *context, *address = NULL;
    if (kind == ON_HOST) return malloc(bytes);
    if (!in_setting(GPU_SETTINGS)) return ((void *(*)(size_t))function_in(RTLD_DEFAULT, "fake_device_alloc"))(bytes);
    DRIVER(cuInit)(0);
    DRIVER(cuCtxGetCurrent)(&context);
    if (!context) DRIVER(cuDevicePrimaryCtxRetain)(&context, 0), DRIVER(cuCtxPushCurrent_v2)(context);
    if (kind == MANAGED) CHECK_EQ(DRIVER(cuMemAllocManaged)(&address, bytes, 1), 0);
    else if (kind == ON_DEVICE) CHECK_EQ(DRIVER(cudaMalloc)(&address, bytes), 0);
    else CHECK_EQ((kind == PINNED ? DRIVER(cuMemAllocHost_v2) : DRIVER(cuMemAlloc_v2))(&address, bytes), 0);
    return address;
}

struct memory new_memory(enum kind kind, size_t bytes)
{
    return (struct memory){kind, allocate(kind, bytes), malloc(bytes)};
}

void free_memory(struct memory *memory)
{
    if (memory->kind == ON_HOST) free(memory->address);
    else if (!in_setting(GPU_SETTINGS))
        ((void (*)(void *))function_in(RTLD_DEFAULT, "fake_device_free"))(memory->address);
    else CHECK_EQ((memory->kind == ON_DEVICE ? DRIVER(cudaFree) : DRIVER(cuMemFree_v2))(memory->address), 0);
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
