/* Device memory as origin, result and window. shims/fake_device.c provides memory on which any CPU access faults. */
#include <dlfcn.h>

#include "data.h"
#include "observe.h"
#include "random_type.h"

#define ON_DEVICE \
    .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "shm tcp rdma-shm", .env = "LD_PRELOAD=fake_device.so"

enum { LONGEST = 150000, BYTES = 2 * LONGEST * sizeof(long) };

static void *shim(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    if (!function) FAIL("%s is missing: fake_device.so is not loaded", name);
    return function;
}

/* Memory on either side, with the values that it should hold. */
struct memory {
    bool on_device;
    void *address;
    long *model;
};

typedef void copy_function(void *to, const void *from, size_t bytes);

static struct memory new_memory(bool on_device)
{
    void *(*allocate)(size_t) = on_device ? shim("fake_device_alloc") : malloc;
    return (struct memory){on_device, allocate(BYTES), malloc(BYTES)};
}

static void free_memory(struct memory *memory)
{
    void (*release)(void *) = memory->on_device ? shim("fake_device_free") : free;
    release(memory->address);
    free(memory->model);
}

static void reset(struct memory *memory, size_t bytes, uint64_t seed)
{
    fill_pattern(memory->model, bytes, seed);
    if (memory->on_device) ((copy_function *)shim("fake_device_write"))(memory->address, memory->model, bytes);
    else memcpy(memory->address, memory->model, bytes);
}

static void verify(const struct memory *memory, size_t bytes)
{
    void *contents = malloc(bytes);
    if (memory->on_device) ((copy_function *)shim("fake_device_read"))(contents, memory->address, bytes);
    else memcpy(contents, memory->address, bytes);
    CHECK_BYTES(contents, memory->model, bytes);
    free(contents);
}

struct sides {
    struct memory origin, result, target;
};

/* All ranks hold the same values, so each can model both what it fetches and what its peer does to it. */
static void try_call(const struct window *w, struct sides *s, enum call call, int length, int stride, int shift)
{
    const size_t bytes = (size_t)length * stride * sizeof(long);
    int target = (me + shift) % ranks;
    struct transfer t =
        plain_transfer(call, s->origin.address, s->result.address, length, MPI_LONG, target, at(w, target, 0));
    doing("%s of %d, stride %d, shift %d, device buffers %d, device window %d", call_names[call], length, stride, shift,
          s->origin.on_device, s->target.on_device);
    if (stride > 1) {
        MPI_Type_vector(length, 1, stride, MPI_LONG, &t.type);
        MPI_Type_commit(&t.type);
        t.origin.type = t.result.type = t.type;
        t.origin.count = t.result.count = t.count = 1;
    }
    reset(&s->origin, bytes, 1);
    reset(&s->result, bytes, 2);
    reset(&s->target, bytes, 3);
    if (call == COMPARE_AND_SWAP) {
        reset(&s->result, 2 * bytes, 3);
        t.compare = s->result.address;
        t.result.address = (long *)s->result.address + 1;
    }
    begin_epoch(w, LOCK_EXCLUSIVE, shift);
    perform(&t, w->win);
    end_epoch(w, LOCK_EXCLUSIVE, shift);
    for (int i = 0; i < length * stride; i += stride) {
        unsigned long old = s->target.model[i], operand = s->origin.model[i];
        if (fetches(call)) s->result.model[i + (call == COMPARE_AND_SWAP)] = old;
        if (!is_get(call)) s->target.model[i] = takes_op(call) ? old + operand : operand;
    }
    verify(&s->target, bytes);
    verify(&s->result, call == COMPARE_AND_SWAP ? 2 * bytes : bytes);
    release_type(&t.type);
}

static void try_sides(bool device_buffers, bool device_window)
{
    struct sides s = {new_memory(device_buffers), new_memory(device_buffers), new_memory(device_window)};
    struct window w = OPEN_WINDOW(BYTES, .memory = s.target.address, .untouched = true);
    if (flavor == ALLOCATE) s.target.address = (free(s.target.address), w.base);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        for (int shift = 0; shift < 2; shift++) try_call(&w, &s, call, 1, 1, shift);
        if (call < FETCH_AND_OP) try_call(&w, &s, call, 40, 2, 1);
        if (call < RPUT) try_call(&w, &s, call, LONGEST, 1, 1);
    }
    close_window(&w);
    if (flavor == ALLOCATE) s.target.address = NULL;
    free_memory(&s.origin);
    free_memory(&s.result);
    free_memory(&s.target);
}

TEST(buffers_on_the_device, ON_DEVICE) { try_sides(true, false); }
TEST(window_on_the_device, ON_DEVICE) { try_sides(false, true); }
TEST(both_on_the_device, ON_DEVICE) { try_sides(true, true); }

TEST(refused_put_writes_no_piece, .flavors = DYNAMIC, .ranks = 2, .settings = "shm tcp rdma-shm",
     .env = "LD_PRELOAD=fake_device.so")
{
    struct memory origin = new_memory(true), target = new_memory(false);
    struct window w = OPEN_WINDOW(BYTES - 8, .memory = target.address);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    reset(&origin, BYTES, 1);
    reset(&target, BYTES, 2);
    for (int shift = 0; shift < 2; shift++) {
        int rank = (me + shift) % ranks;
        begin_epoch(&w, LOCK_SHARED, shift);
        REFUSED(MPI_ERR_RMA_RANGE, MPI_Put(origin.address, BYTES, MPI_BYTE, rank, at(&w, rank, 0), BYTES, MPI_BYTE, w.win));
        end_epoch(&w, LOCK_SHARED, shift);
        verify(&target, BYTES);
    }
    close_window(&w);
    free_memory(&origin);
    free_memory(&target);
}

TEST(buffers_with_a_mapped_window, .flavors = ALLOCATE, .ranks = 2, .settings = "shm",
     .env = "LD_PRELOAD=fake_device.so")
{
    try_sides(true, false);
}

TEST(without_the_memory_type_cache, .flavors = CREATE, .ranks = 2, .settings = "shm",
     .env = "LD_PRELOAD=fake_device.so FAKE_DEVICE_CACHE=off")
{
    try_sides(true, true);
    try_sides(false, false);
}
