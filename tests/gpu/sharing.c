/* Memory that other processes can open: that of cuMemAlloc, of pools, and of cuMemCreate. Each has its own way. */
#include "driver.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { BY_DESCRIPTOR = 1, LARGE_PAGE = 2 << 20 };

union handle {
    char bytes[64];
    struct {
        int process, file;
        size_t bytes;
        uint64_t id;
    } allocation;
};

static int describe(union handle *handle, void *address, enum kind kind)
{
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->kind != kind) return BAD_VALUE;
    memset(handle, 0, sizeof *handle);
    handle->allocation = (__typeof__(handle->allocation)){getpid(), a->file, a->bytes, a->id};
    return OK;
}

static int open_described(void **address, const union handle *handle, enum kind kind)
{
    char path[64];
    NEED_CONTEXT;
    if (handle->allocation.process == getpid()) return BAD_CONTEXT;
    if (settings.refuses_sharing) return UNSUPPORTED;
    LOCK;
    const uint64_t exporter = (uint64_t)handle->allocation.process << 40 | handle->allocation.id;
    struct allocation *a = kind == OPENED ? find_opened(exporter) : NULL;
    if (!a) {
        snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->allocation.process, handle->allocation.file);
        int file = open(path, O_RDWR | O_CLOEXEC);
        if (file < 0 || flock(file, LOCK_SH | LOCK_NB)) return BAD_VALUE;
        if (!(a = allocate(NULL, handle->allocation.bytes, kind, file))) return NO_MEMORY;
    }
    a->exporter = exporter, a->opens++;
    return *address = a->start, OK;
}

int cuIpcGetMemHandle(union handle *handle, void *address)
{
    NEED_CONTEXT;
    return describe(handle, address, DEVICE);
}

int cuIpcOpenMemHandle_v2(void **address, union handle handle, unsigned flags)
{
    return open_described(address, &handle, OPENED);
}

int cuIpcCloseMemHandle(void *address)
{
    NEED_CONTEXT;
    if (settings.before_close) settings.before_close();
    LOCK;
    struct allocation *a = find(address);
    if (!a || a->kind != OPENED || a->start != address) return BAD_VALUE;
    if (!--a->opens) release(a);
    return OK;
}

/* A pool, or an allocation of cuMemCreate. Only one that was made for it can be exported. */
struct object {
    int file, references;
    bool is_exportable, has_access;
};

static struct object *new_object(int file, bool is_exportable)
{
    struct object *object = malloc(sizeof *object);
    *object = (struct object){file, 1, is_exportable, false};
    return object;
}

static int export_object(int *descriptor, struct object *object, int type)
{
    if (!object->is_exportable || type != BY_DESCRIPTOR) return BAD_VALUE;
    return (*descriptor = dup(object->file)) < 0 ? NO_MEMORY : OK;
}

static int import_object(void **object, void *descriptor, int type)
{
    if (settings.refuses_sharing || type != BY_DESCRIPTOR) return UNSUPPORTED;
    int file = fcntl((intptr_t)descriptor, F_DUPFD_CLOEXEC, 0);
    return file < 0 ? BAD_VALUE : (*object = new_object(file, false), OK);
}

static int drop_object(struct object *object)
{
    LOCK;
    if (!--object->references) close(object->file), free(object);
    return OK;
}

/* Pools */

int cuMemPoolCreate(void **pool, const struct memory_properties *properties)
{
    return *pool = new_object(memfd_create("pool", MFD_CLOEXEC), properties->handle_types & BY_DESCRIPTOR), OK;
}

int cuMemPoolDestroy(void *pool) { return drop_object(pool); }

int cuMemAllocFromPoolAsync(void **address, size_t bytes, void *pool, void *stream)
{
    NEED_CONTEXT;
    LOCK;
    struct allocation *a = allocate(NULL, bytes, POOLED, -1);
    return a ? a->owner = pool, *address = a->start, OK : NO_MEMORY;
}

int cuMemAllocAsync(void **address, size_t bytes, void *stream)
{
    static struct object default_pool = {.file = -1};
    return cuMemAllocFromPoolAsync(address, bytes, &default_pool, stream);
}

int cuMemFreeAsync(void *address, void *stream) { return cuMemFree_v2(address); }

int cuMemPoolExportToShareableHandle(int *descriptor, void *pool, int type, uint64_t flags)
{
    return export_object(descriptor, pool, type);
}

int cuMemPoolImportFromShareableHandle(void **pool, void *descriptor, int type, uint64_t flags)
{
    return import_object(pool, descriptor, type);
}

int cuMemPoolSetAccess(struct object *pool, const struct memory_access *access, size_t count)
{
    return pool->has_access = true, OK;
}

int cuMemPoolExportPointer(union handle *handle, void *address) { return describe(handle, address, POOLED); }

int cuMemPoolImportPointer(void **address, struct object *pool, const union handle *handle)
{
    return pool->has_access ? open_described(address, handle, IMPORTED) : BAD_VALUE;
}

/* cuMemCreate, and its mappings */

int cuMemGetAllocationGranularity(size_t *bytes, const void *properties, int option) { return *bytes = LARGE_PAGE, OK; }

int cuMemCreate(void **handle, size_t bytes, const struct memory_properties *properties, uint64_t flags)
{
    if (bytes % LARGE_PAGE || properties->handle_types & ~BY_DESCRIPTOR) return UNSUPPORTED;
    int file = memfd_create("gpu", MFD_CLOEXEC);
    return ftruncate(file, bytes) ? NO_MEMORY : (*handle = new_object(file, properties->handle_types), OK);
}

int cuMemRelease(void *handle) { return drop_object(handle); }

int cuMemAddressReserve(void **address, size_t bytes, size_t alignment, void *wanted, uint64_t flags)
{
    return (*address = map_pages(NULL, bytes, PROT_NONE, -1)) == MAP_FAILED ? NO_MEMORY : OK;
}

int cuMemAddressFree(void *address, size_t bytes)
{
    LOCK;
    return find(address) || syscall(SYS_munmap, address, bytes) ? BAD_VALUE : OK;
}

int cuMemMap(void *address, size_t bytes, size_t offset, void *handle, uint64_t flags)
{
    LOCK;
    struct object *object = handle;
    struct stat file;
    if (offset || find(address) || fstat(object->file, &file) || bytes != (size_t)file.st_size) return BAD_VALUE;
    struct allocation *a = allocate(address, bytes, MAPPED, fcntl(object->file, F_DUPFD_CLOEXEC, 0));
    return a ? a->owner = object, a->lacks_access = true, object->references++, OK : NO_MEMORY;
}

static int for_each_mapping(char *address, size_t bytes, void (*act)(struct allocation *))
{
    LOCK;
    for (char *end = address + bytes; address < end;) {
        struct allocation *a = find(address);
        if (!a || a->kind != MAPPED || a->start != address) return BAD_VALUE;
        address += a->bytes;
        act(a);
    }
    return OK;
}

static void allow(struct allocation *a) { a->lacks_access = false; }
static void unmap(struct allocation *a) { drop_object(a->owner), release(a); }

int cuMemSetAccess(void *address, size_t bytes, const struct memory_access *access, size_t count)
{
    return for_each_mapping(address, bytes, allow);
}

int cuMemUnmap(void *address, size_t bytes) { return for_each_mapping(address, bytes, unmap); }

int cuMemRetainAllocationHandle(struct object **handle, void *address)
{
    LOCK;
    struct allocation *a = find(address);
    return a && a->kind == MAPPED ? (*handle = a->owner)->references++, OK : BAD_VALUE;
}

int cuMemExportToShareableHandle(int *descriptor, void *handle, int type, uint64_t flags)
{
    return export_object(descriptor, handle, type);
}

int cuMemImportFromShareableHandle(void **handle, void *descriptor, int type)
{
    return import_object(handle, descriptor, type);
}
