/* Kernels. A module's PTX only names them: what runs is their source, built for the CPU with kernel_on_cpu.h.
 *
 * Each takes one argument. Its blocks run last to first. STAND_IN_BREAKS_KERNELS=1 makes a launch do nothing. */
#include "driver.h"

#include <dlfcn.h>

#include "kernel_on_cpu.h"

enum { LARGEST_ARGUMENT = 4096, KNOWN = 4 };

struct function {
    void (*run)(const void *);
    size_t argument_bytes;
};

struct launch {
    struct function function;
    struct position size;
    _Alignas(16) char argument[];
};

__thread struct position stand_in_position;
/* Copies of the allocations that the running kernel has last used. */
static __thread struct allocation known[KNOWN];
static __thread long host_bytes;

void *stand_in_reach(uint64_t address, size_t bytes)
{
    struct allocation *a = known;
    while (a < known + KNOWN && address - (uintptr_t)a->start >= a->bytes) a++;
    if (a == known + KNOWN) {
        LOCK;
        memmove(known + 1, known, sizeof known - sizeof *known);
        *(a = known) = find((void *)address) ? *find((void *)address) : (struct allocation){0};
    }
    if (a->kind == FREE || a->lacks_access || address % bytes) {
        fprintf(stderr, "stand-in: a kernel cannot access %zu bytes at %#lx\n", bytes, address);
        abort();
    }
    host_bytes += is_on_device(a) ? 0 : bytes;
    return a->alias + (address - (uintptr_t)a->start);
}

static void run(void *argument)
{
    struct launch *launch = argument;
    struct position *at = &stand_in_position;
    memset(known, 0, sizeof known), host_bytes = 0;
    for (*at = launch->size; at->line-- > 0;)
        for (at->block = at->blocks; at->block-- > 0;)
            for (at->thread = 0; at->thread < at->threads; at->thread++) launch->function.run(launch->argument);
    LOCK;
    calls.host_bytes += host_bytes;
}

int cuModuleLoadData(void **module, const void *text)
{
    NEED_CONTEXT;
    MAY_WAIT;
    return strstr(text, ".target sm_") ? *module = strdup(text), OK : BAD_VALUE;
}

static void *symbol(const char *prefix, const char *name)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s_%s", prefix, name);
    return dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), whole);
}

int cuModuleGetFunction(void **found, void *module, const char *name)
{
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!strstr(module, entry) || !symbol("kernel", name)) return NOT_FOUND;
    struct function *function = *found = malloc(sizeof *function);
    *function = (struct function){symbol("kernel", name), *(size_t *)symbol("argument_of", name)};
    return function->argument_bytes <= LARGEST_ARGUMENT ? OK : BAD_VALUE;
}

int cuLaunchKernel(void *handle, unsigned blocks, unsigned lines, unsigned layers, unsigned threads, unsigned height,
                   unsigned depth, unsigned shared_bytes, void *stream, void **arguments, void **extra)
{
    NEED_CONTEXT;
    struct function *function = handle;
    if (!blocks || !lines || lines > 65535 || !threads || threads > 1024) return BAD_VALUE;
    if (layers != 1 || height != 1 || depth != 1) return UNSUPPORTED;
    if (getenv("STAND_IN_BREAKS_KERNELS")) return OK;
    struct launch *launch = malloc(sizeof *launch + function->argument_bytes);
    *launch = (struct launch){*function, {.threads = threads, .blocks = blocks, .line = lines}};
    memcpy(launch->argument, arguments[0], function->argument_bytes);
    __atomic_fetch_add(&calls.kernels, 1, __ATOMIC_RELAXED);
    return enqueue(stream, run, launch);
}
