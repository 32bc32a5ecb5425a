/* Every call, with device memory as origin, result and window. Any access to it by the CPU faults. */
#include "device.h"

#include "data.h"
#include "observe.h"
#include "random_type.h"

#include <osc_ucx_notify.h>

#define WITH_GPU .ranks = 2, .settings = GPU_SETTINGS AND_REAL
#define GPU_WINDOW .ranks = 2, .settings = DEVICE_WINDOW_SETTINGS AND_REAL
/* A GPU of another maker, whose memory UCX detects and copies. */
#define WITH_OTHER_GPU .ranks = 2, .env = "LD_PRELOAD=fake_device.so"

/* The longest transfer is staged in more than one piece. */
enum { LONGEST = 600000, BYTES = LONGEST * sizeof(long) };

struct sides {
    struct memory origin, result, target;
};

/* All ranks hold the same values, so each can model both what it fetches and what its peer does to it. */
static void try_call(const struct window *w, struct sides *s, enum call call, int length, int stride, int shift)
{
    const size_t bytes = (size_t)length * stride * sizeof(long);
    int target = (me + shift) % ranks;
    const enum epoch epoch = shift ? (call + stride) % EPOCH_KINDS : LOCK_EXCLUSIVE;
    struct transfer t =
        plain_transfer(call, s->origin.address, s->result.address, length, MPI_LONG, target, at(w, target, 0));
    doing("%s of %d, stride %d, shift %d, in %s", call_names[call], length, stride, shift, epoch_names[epoch]);
    if (stride > 1) {
        MPI_Type_vector(length, 1, stride, MPI_LONG, &t.type);
        MPI_Type_commit(&t.type);
        t.origin.type = t.result.type = t.type;
        t.origin.count = t.result.count = t.count = 1;
    }
    reset_memory(&s->origin, bytes, 1);
    reset_memory(&s->result, bytes, 2);
    reset_memory(&s->target, bytes, 3);
    if (call == COMPARE_AND_SWAP) {
        reset_memory(&s->result, 2 * bytes, 3);
        t.compare = s->result.address;
        t.result.address = (long *)s->result.address + 1;
    }
    begin_epoch(w, epoch, shift);
    perform(&t, w->win);
    end_epoch(w, epoch, shift);
    for (int i = 0; i < length * stride; i += stride) {
        unsigned long old = s->target.model[i], operand = s->origin.model[i];
        if (fetches(call)) s->result.model[i + (call == COMPARE_AND_SWAP)] = old;
        if (!is_get(call)) s->target.model[i] = takes_op(call) ? old + operand : operand;
    }
    verify_memory(&s->target, bytes);
    verify_memory(&s->result, call == COMPARE_AND_SWAP ? 2 * bytes : bytes);
    release_type(&t.type);
}

static void try_sides(enum kind origin, enum kind result, enum kind window)
{
    if (window == ON_DEVICE && skips_device_window()) return;
    struct sides s = {new_memory(origin, BYTES), new_memory(result, BYTES), new_memory(window, BYTES)};
    struct window w = window_over(&s.target, BYTES);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        for (int shift = 0; shift < 2; shift++) try_call(&w, &s, call, 1, 1, shift);
        if (call < FETCH_AND_OP) try_call(&w, &s, call, 40, 2, 1), try_call(&w, &s, call, 700, 1, 1);
        if (call < RPUT) try_call(&w, &s, call, LONGEST, 1, 1);
    }
    close_window_over(&w, &s.target);
    free_memory(&s.origin);
    free_memory(&s.result);
}

TEST(buffers_on_the_device, .flavors = EVERY_FLAVOR, WITH_GPU) { try_sides(ON_DEVICE, ON_DEVICE, ON_HOST); }
TEST(window_on_the_device, .flavors = CREATE | DYNAMIC, GPU_WINDOW) { try_sides(ON_HOST, ON_HOST, ON_DEVICE); }
TEST(both_on_the_device, .flavors = CREATE | DYNAMIC, GPU_WINDOW) { try_sides(ON_DEVICE, ON_DEVICE, ON_DEVICE); }
TEST(only_the_result_on_the_device, .flavors = CREATE, WITH_GPU) { try_sides(ON_HOST, ON_DEVICE, ON_HOST); }

/* The target looks at its memory as soon as its counter moves, with nothing flushed. */
static void try_notified(enum kind origin, enum kind window)
{
    if (window == ON_DEVICE && skips_device_window()) return;
    struct sides s = {new_memory(origin, BYTES), new_memory(origin, BYTES), new_memory(window, BYTES)};
    struct window w = window_over(&s.target, BYTES);
    const int lengths[] = {1, 700, LONGEST};
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    for (int round = 0; round < RPUT * LENGTH(lengths); round++) {
        enum call call = round % RPUT;
        const int length = lengths[round / RPUT];
        const size_t bytes = length * sizeof(long);
        struct transfer t =
            plain_transfer(call, s.origin.address, s.result.address, length, MPI_LONG, right, at(&w, right, 0));
        t.notifies = true;
        doing("%s of %d with a notification", call_names[call], length);
        reset_memory(&s.origin, bytes, 1);
        reset_memory(&s.result, bytes, 2);
        reset_memory(&s.target, bytes, 3);
        for (int i = 0; i < length; i++) {
            unsigned long old = s.target.model[i], operand = s.origin.model[i];
            if (fetches(call)) s.result.model[i] = old;
            if (!is_get(call)) s.target.model[i] = takes_op(call) ? old + operand : operand;
        }
        begin_epoch(&w, LOCK_SHARED, 1);
        perform(&t, w.win);
        MPIX_Win_wait_notify_value(w.win, 0, round + 1);
        verify_memory(&s.target, bytes);
        reset_memory(&s.target, bytes, 4);
        end_epoch(&w, LOCK_SHARED, 1);
        verify_memory(&s.result, bytes);
    }
    close_window_over(&w, &s.target);
    free_memory(&s.origin);
    free_memory(&s.result);
}

TEST(notified_from_the_device, .flavors = ALLOCATE | DYNAMIC, WITH_GPU) { try_notified(ON_DEVICE, ON_HOST); }
TEST(notified_on_the_device, .flavors = CREATE, GPU_WINDOW) { try_notified(ON_DEVICE, ON_DEVICE); }

TEST(managed_and_pinned_memory, .flavors = CREATE | DYNAMIC, WITH_GPU)
{
    take_calls();
    try_sides(MANAGED, PINNED, MANAGED);
    try_sides(PINNED, MANAGED, PINNED);
    /* UCX emulates native operations with the driver's copies. */
    if (!in_setting("gpu-rdma")) CHECK_EQ(take_calls().copies, 0);
}

/* As between two GPUs with no path from one to the other. */
TEST(memory_that_cannot_be_opened, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "gpu")
{
    DRIVER(stand_in_settings)()->refuses_sharing = true;
    try_sides(ON_DEVICE, ON_DEVICE, ON_DEVICE);
    DRIVER(stand_in_settings)()->refuses_sharing = false;
}

/* A job of its own sees the failed trial, and its one warning. */
TEST(a_gpu_whose_kernels_fail, .flavors = CREATE, .ranks = 2, .settings = "gpu", .env = "STAND_IN_BREAKS_KERNELS=1")
{
    struct memory first = new_memory(ON_DEVICE, 8);
    begin_capture();
    struct window w = window_over(&first, 8);
    CHECK_TEXT(end_capture(), "the GPU runs no kernels of osc-ucx (a trial gave a wrong sum)");
    close_window_over(&w, &first);
    try_sides(ON_DEVICE, ON_DEVICE, ON_DEVICE);
}

TEST(another_makers_gpu, .flavors = CREATE | DYNAMIC, WITH_OTHER_GPU, .settings = "shm tcp rdma-shm")
{
    try_sides(ON_DEVICE, ON_DEVICE, ON_DEVICE);
}

TEST(another_makers_gpu_without_the_cache, .flavors = CREATE, .ranks = 2, .settings = "shm",
     .env = "LD_PRELOAD=fake_device.so FAKE_DEVICE_CACHE=off")
{
    try_sides(ON_DEVICE, ON_HOST, ON_DEVICE);
}

/* The last byte is not attached. An earlier mistake that is not reported yet must neither hide that nor stop a sound
 * call. */
TEST(refused_transfer_writes_no_piece, .flavors = DYNAMIC, WITH_GPU)
{
    struct memory buffer = new_memory(ON_DEVICE, BYTES), target = new_memory(ON_HOST, BYTES);
    struct window w = window_over(&target, BYTES - 1);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    reset_memory(&buffer, BYTES, 1);
    reset_memory(&target, BYTES, 2);
    for (int shift = 0; shift < 2; shift++) {
        const int rank = (me + shift) % ranks;
        const MPI_Aint first = at(&w, rank, 0), last = at(&w, rank, BYTES - 8);
        begin_epoch(&w, LOCK_SHARED, shift);
        REFUSED(MPI_ERR_RMA_RANGE, MPI_Put(buffer.address, BYTES, MPI_BYTE, rank, first, BYTES, MPI_BYTE, w.win));
        REFUSED(MPI_ERR_RMA_RANGE, MPI_Get(buffer.address, BYTES, MPI_BYTE, rank, first, BYTES, MPI_BYTE, w.win));
        REFUSED(MPI_ERR_RMA_RANGE, MPI_Get(buffer.address, 8, MPI_BYTE, rank, last, 8, MPI_BYTE, w.win));
        verify_memory(&buffer, BYTES);
        begin_capture();
        int early = MPI_Put(target.model, 8, MPI_BYTE, rank, last, 8, MPI_BYTE, w.win);
        int sound = MPI_Get(buffer.address, BYTES - 1, MPI_BYTE, rank, first, BYTES - 1, MPI_BYTE, w.win);
        int late = MPI_Win_flush(rank, w.win);
        end_capture();
        CHECK(sound == MPI_SUCCESS && class_of(early ? early : late) == MPI_ERR_RMA_RANGE);
        memcpy(buffer.model, target.model, BYTES - 1);
        verify_memory(&buffer, BYTES);
        reset_memory(&buffer, BYTES, 1);
        end_epoch(&w, LOCK_SHARED, shift);
        verify_memory(&target, BYTES);
    }
    close_window_over(&w, &target);
    free_memory(&buffer);
}
