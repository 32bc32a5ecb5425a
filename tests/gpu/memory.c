/* Allocations. Device memory faults on any CPU access, and its addresses are reused.
 *
 * Like the real driver's, these mappings pass none of the hooks in libc. */
#include "driver.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { ALLOCATIONS = 512, SYNC_MEMOPS = 6 };

static struct allocation allocations[ALLOCATIONS], *end = allocations;

struct allocation *find(const void *address)
{
    for (struct allocation *a = allocations; a < end; a++)
        if (a->kind != FREE && (uintptr_t)address - (uintptr_t)a->start < a->bytes) return a;
    return NULL;
}

struct allocation *find_opened(uint64_t exporter)
{
    for (struct allocation *a = allocations; a < end; a++)
        if (a->kind == OPENED && a->exporter == exporter) return a;
    return NULL;
}

char *reach(const void *address, size_t *bytes)
{
    LOCK;
    struct allocation *a = find(address);
    if (!is_on_device(a)) return (char *)address;
    const size_t offset = (char *)address - a->start;
    if (*bytes > a->bytes - offset) *bytes = a->bytes - offset;
    return a->lacks_access ? (char *)address : a->alias + offset;
}

char *map_pages(void *address, size_t bytes, int access, int file)
{
    int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (address ? MAP_FIXED_NOREPLACE : 0);
    return (char *)syscall(SYS_mmap, address, bytes, access, flags, file, 0);
}

struct allocation *allocate(char *start, size_t bytes, enum kind kind, int file)
{
    static uint64_t last_id;
    struct allocation *a = allocations;
    while (a->kind != FREE)
        if (++a == allocations + ALLOCATIONS) return NULL;
    if (kind != REGISTERED) bytes = (bytes + GRAIN - 1) / GRAIN * GRAIN;
    if (kind <= MAPPED && file < 0 && ftruncate(file = memfd_create("gpu", MFD_CLOEXEC), bytes)) return NULL;
    if (!start) start = map_pages(settings.next_address, bytes, file < 0 ? PROT_READ | PROT_WRITE : PROT_NONE, -1);
    char *alias = file < 0 ? start : map_pages(NULL, bytes, PROT_READ | PROT_WRITE, file);
    if (kind != REGISTERED) settings.next_address = NULL;
    if (start == MAP_FAILED || alias == MAP_FAILED) return NULL;
    *a = (struct allocation){.kind = kind, .start = start, .alias = alias, .bytes = bytes, .file = file, .id = ++last_id};
    if (a >= end) end = a + 1;
    return a;
}

void release(struct allocation *a)
{
    if (a->kind != MAPPED && a->kind != REGISTERED) syscall(SYS_munmap, a->start, a->bytes);
    if (is_on_device(a)) syscall(SYS_munmap, a->alias, a->bytes), close(a->file);
    a->kind = FREE;
}

static int allocate_new(void **address, size_t bytes, enum kind kind)
{
    NEED_CONTEXT;
    MAY_WAIT;
    LOCK;
    struct allocation *a = bytes > 80ul << 30 ? NULL : allocate(NULL, bytes, kind, -1);
    calls.pinned_allocations += kind == PINNED;
    if (a && kind == DEVICE) memset(a->alias, 0xdb, GRAIN); /* new memory is not zero */
    return a ? *address = a->start, OK : NO_MEMORY;
}

int cuMemAlloc_v2(void **address, size_t bytes) { return allocate_new(address, bytes, DEVICE); }
int cuMemAllocManaged(void **address, size_t bytes, unsigned flags) { return allocate_new(address, bytes, MANAGED); }
int cuMemAllocHost_v2(void **address, size_t bytes) { return allocate_new(address, bytes, PINNED); }

/* cuda.h leaves a free undefined while another process has the memory open. Such a process holds a lock on its file. */
int cuMemFree_v2(void *address)
{
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->start != address || a->kind == OPENED || a->kind == MAPPED) return BAD_VALUE;
    if ((a->kind == DEVICE || a->kind == POOLED) && flock(a->file, LOCK_EX | LOCK_NB)) {
        fprintf(stderr, "stand-in: memory is freed while another process has it open\n");
        abort();
    }
    return release(a), OK;
}

int cuMemFreeHost(void *address) { return cuMemFree_v2(address); }

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags)
{
    NEED_CONTEXT;
    LOCK;
    calls.registrations++;
    if (find(address) || find((char *)address + bytes - 1)) return ALREADY_REGISTERED;
    return allocate(address, bytes, REGISTERED, -1) ? OK : NO_MEMORY;
}

int cuMemHostUnregister(void *address)
{
    LOCK;
    struct allocation *a = find(address);
    if (a && a->kind == REGISTERED && a->start == address) release(a);
    return OK;
}

int cuMemHostGetDevicePointer_v2(void **on_device, void *address, unsigned flags)
{
    NEED_CONTEXT;
    LOCK;
    return *on_device = address, find(address) && find(address)->kind >= PINNED ? OK : BAD_VALUE;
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

/* Pool memory and mappings belong to no context, and have no attribute SYNC_MEMOPS. */
static bool has_context(const struct allocation *a) { return a && (a->kind < POOLED || a->kind > MAPPED); }

static void describe(void *answer, int attribute, const struct allocation *a)
{
    enum { CONTEXT = 1, TYPE, ID = 7, IS_MANAGED, CAN_BE_SHARED = 10, START, BYTES, HANDLE_TYPES = 14, POOL = 17 };
    enum { MAPPING_BYTES = 18, MAPPING_START };
    enum { ON_HOST = 1, ON_DEVICE };
    switch (attribute) {
    case CONTEXT: *(void **)answer = has_context(a) ? &primary_context : NULL; break;
    case TYPE: *(int *)answer = !a ? 0 : a->kind >= PINNED ? ON_HOST : ON_DEVICE; break;
    case SYNC_MEMOPS: *(int *)answer = a && a->is_synchronous; break;
    case ID: *(uint64_t *)answer = a ? a->id : 0; break;
    case IS_MANAGED: *(int *)answer = a && a->kind == MANAGED; break;
    case CAN_BE_SHARED: *(int *)answer = a && a->kind == DEVICE; break;
    case MAPPING_START:
    case START: *(void **)answer = a ? a->start : NULL; break;
    case MAPPING_BYTES:
    case BYTES: *(size_t *)answer = a ? a->bytes : 0; break;
    case HANDLE_TYPES: *(uint64_t *)answer = 0; break;
    case POOL: *(void **)answer = a && a->kind == POOLED ? a->owner : NULL; break;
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

static void finish_fill(struct allocation *a)
{
    if (is_on_device(a) && a->has_fill) memset(a->alias, a->fill, a->bytes);
    a->has_fill = false;
}

int cuPointerSetAttribute(const int *value, int attribute, void *address)
{
    LOCK;
    struct allocation *a = find(address);
    if (a && !has_context(a)) return UNSUPPORTED;
    if (a && attribute == SYNC_MEMOPS) a->is_synchronous = *value, finish_fill(a);
    return OK;
}

void finish_fills(void)
{
    LOCK;
    for (struct allocation *a = allocations; a < end; a++) finish_fill(a);
}

/* It fills a whole allocation. Unless that is synchronous, it does so only when the default stream is awaited. */
int cuMemsetD8_v2(void *address, unsigned char value, size_t bytes)
{
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->start != address || a->bytes - bytes >= GRAIN) return BAD_VALUE;
    a->has_fill = true, a->fill = value;
    if (a->is_synchronous || are_all_fills_synchronous) finish_fill(a);
    return OK;
}
