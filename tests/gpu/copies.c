/* Copies. The rows of one call are copied last to first. A copy on a stream needs no current context. */
#include "driver.h"

#include <dlfcn.h>
#include <execinfo.h>

enum { MEMORY_TYPE_UNIFIED = 4 };

struct rows {
    size_t count;
    struct row {
        char *to;
        const char *from;
        size_t bytes;
    } each[];
};

void stand_in_copy(void *to, const void *from, size_t bytes)
{
    for (size_t done = 0, part; done < bytes; done += part) {
        part = bytes - done;
        char *target = reach((char *)to + done, &part), *source = reach((char *)from + done, &part);
        memmove(target, source, part);
    }
}

static void copy_rows(void *argument)
{
    struct rows *rows = argument;
    for (struct row *row = rows->each + rows->count; row-- > rows->each;) stand_in_copy(row->to, row->from, row->bytes);
}

static bool is_in_handler(void)
{
    void *frames[64];
    Dl_info symbol;
    for (int count = backtrace(frames, 64); count-- > 0;)
        if (dladdr(frames[count], &symbol) && symbol.dli_sname && !strcmp(symbol.dli_sname, "ucp_worker_progress"))
            return true;
    return false;
}

/* Bytes that start in an allocation must end there. Only mappings may follow each other. */
static bool is_whole(const void *address, size_t bytes)
{
    LOCK;
    struct allocation *first = find(address), *last = find((char *)address + bytes - 1);
    return !bytes || !is_on_device(first) || first == last || (first->kind == MAPPED && last && last->kind == MAPPED);
}

static struct rows *new_rows(size_t count)
{
    struct rows *rows = malloc(sizeof *rows + count * sizeof(struct row));
    return rows->count = count, rows;
}

static int start(struct rows *rows, void *stream)
{
    const bool is_watched = settings.watches_handlers && is_in_handler();
    {
        LOCK;
        struct allocation *to = find(rows->each->to), *from = find(rows->each->from);
        const bool stays_on_device = is_on_device(to) && is_on_device(from);
        calls.copies++, calls.device_to_device += stays_on_device, calls.copies_in_handlers += is_watched;
        calls.pageable_copies += !to || !from;
        for (size_t i = 0; !stays_on_device && i < rows->count; i++) calls.host_bytes += rows->each[i].bytes;
    }
    return enqueue(stream, copy_rows, rows);
}

int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream)
{
    if (!is_whole(to, bytes) || !is_whole(from, bytes)) return BAD_VALUE;
    struct rows *rows = new_rows(1);
    rows->each[0] = (struct row){to, from, bytes};
    return start(rows, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

int cuMemcpy(void *to, const void *from, size_t bytes)
{
    return cuMemcpyAsync(to, from, bytes, NULL) ?: cuStreamSynchronize(NULL);
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return cuMemcpy(to, from, bytes); }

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
    for (__typeof__(&copy->from) side = &copy->from; side <= &copy->to; side++) {
        if (side->memory_type != MEMORY_TYPE_UNIFIED || side->x || side->y) return UNSUPPORTED;
        if (side->pitch < copy->width || side->pitch > INT32_MAX) return BAD_VALUE;
        if (!is_whole(side->device, (copy->height - 1) * side->pitch + copy->width)) return BAD_VALUE;
    }
    struct rows *rows = new_rows(copy->height);
    for (size_t i = 0; i < copy->height; i++)
        rows->each[i] =
            (struct row){copy->to.device + i * copy->to.pitch, copy->from.device + i * copy->from.pitch, copy->width};
    return start(rows, stream);
}

int cuMemcpyBatchAsync(void **to, void **from, size_t *bytes, size_t count, void *attributes, size_t *firsts,
                       size_t attribute_count, size_t *failed, void *stream)
{
    if (!stream || !count || !attribute_count || firsts[0] != 0) return BAD_VALUE;
    for (size_t i = 0; i < count; i++)
        if (!is_whole(to[i], bytes[i]) || !is_whole(from[i], bytes[i])) return *failed = i, BAD_VALUE;
    struct rows *rows = new_rows(count);
    for (size_t i = 0; i < count; i++) rows->each[i] = (struct row){to[i], from[i], bytes[i]};
    return start(rows, stream);
}
