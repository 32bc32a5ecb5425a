/* Stream calls. Copies on the same stream play the kernels that write each source and read each result. */
#include "data.h"
#include "device.h"
#include "observe.h"

#include <glob.h>
#include <osc_ucx_gpu.h>

#define ON_ONE_HOST .ranks = 2, .settings = "gpu" AND_REAL
#define ANYWHERE .ranks = 2, .settings = DEVICE_WINDOW_SETTINGS AND_REAL

/* The words of a window, and of a rank's buffer. */
enum { PUT_TO, OFFERED, SUM, WORDS = 4 };
enum { SOURCE, GOT, ONE };

struct loop {
    long steps;
    void *stream;
    MPI_Group origins, targets;
    struct window w;
    /* `values` has one for each step. `seen` gets two: the one that was put here, and the one that was got. */
    struct memory exposed, buffer, values, seen;
};

static long *word(const struct memory *memory, long index) { return (long *)memory->address + index; }

static void copy_on_stream(struct loop *l, long *to, const long *from)
{
    CHECK_EQ(DRIVER(cuMemcpyAsync)(to, from, sizeof *to, l->stream), 0);
}

static struct loop begin_loop(long steps, enum kind window, enum kind buffer)
{
    struct loop l = {steps, new_stream(), group_of(1, &left), group_of(1, &right), .buffer = new_memory(buffer, 8 * WORDS)};
    l.exposed = new_memory(window, 8 * WORDS), l.values = new_memory(ON_DEVICE, 8 * steps);
    l.seen = new_memory(ON_DEVICE, 16 * steps);
    reset_memory(&l.values, 8 * steps, me);
    copy_memory(l.exposed.address, (long[WORDS]){0}, 8 * WORDS);
    copy_memory(l.buffer.address, (long[WORDS]){[ONE] = 1}, 8 * WORDS);
    l.w = window_over(&l.exposed, 8 * WORDS);
    return l;
}

static void end_loop(struct loop *l, bool has_gets)
{
    long *put = new_pattern(8 * l->steps, left), *got = new_pattern(8 * l->steps, right);
    CHECK_EQ(DRIVER(cuStreamSynchronize)(l->stream), 0);
    copy_memory(l->seen.model, l->seen.address, 16 * l->steps);
    CHECK_BYTES(l->seen.model, put, 8 * l->steps);
    if (has_gets) CHECK_BYTES(l->seen.model + l->steps, got, 8 * l->steps);
    free(put), free(got);
    barrier();
    close_window_over(&l->w, &l->exposed);
    free_memory(&l->buffer), free_memory(&l->values), free_memory(&l->seen);
    MPI_Group_free(&l->origins), MPI_Group_free(&l->targets);
}

static void epoch_on_stream(struct loop *l, long step, bool accumulates)
{
    const MPI_Win win = l->w.win;
    copy_on_stream(l, word(&l->exposed, OFFERED), word(&l->values, step));
    MPIX_Win_post_stream(l->origins, win, l->stream);
    MPI_Win_start(l->targets, MPIX_MODE_STREAM, win);
    put_long(&l->w, right, PUT_TO, word(&l->buffer, SOURCE));
    MPI_Get(word(&l->buffer, GOT), 1, MPI_LONG, right, at(&l->w, right, 8 * OFFERED), 1, MPI_LONG, win);
    if (accumulates) add_long(&l->w, right, SUM, word(&l->buffer, ONE));
    copy_on_stream(l, word(&l->buffer, SOURCE), word(&l->values, step));
    MPIX_Win_complete_stream(win, l->stream);
    copy_on_stream(l, word(&l->seen, l->steps + step), word(&l->buffer, GOT));
    MPIX_Win_wait_stream(win, l->stream);
    copy_on_stream(l, word(&l->seen, step), word(&l->exposed, PUT_TO));
}

/* Returns the driver's calls in all steps but the first. */
static struct driver_calls try_epochs(long steps, enum kind window, enum kind buffer, bool accumulates)
{
    struct loop l = begin_loop(steps, window, buffer);
    long sum;
    epoch_on_stream(&l, 0, accumulates);
    take_calls();
    for (long step = 1; step < steps; step++) epoch_on_stream(&l, step, accumulates);
    const struct driver_calls calls = take_calls();
    /* Outside MPI, where only threads could serve other ranks. */
    CHECK_EQ(DRIVER(cuStreamSynchronize)(l.stream), 0);
    copy_memory(&sum, word(&l.exposed, SUM), 8);
    CHECK_EQ(sum, accumulates * steps);
    end_loop(&l, true);
    return calls;
}

static bool has_stream_thread(void)
{
    glob_t threads;
    char name[32];
    bool found = false;
    glob("/proc/self/task/*/comm", 0, NULL, &threads);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "r");
        found |= file && fgets(name, sizeof name, file) && strstr(name, "osc-ucx-streams");
        if (file) fclose(file);
    }
    return globfree(&threads), found;
}

TEST(epochs_need_no_cpu, .flavors = CREATE, ON_ONE_HOST)
{
    struct loop l = begin_loop(1000, ON_DEVICE, ON_DEVICE);
    take_calls();
    for (long step = 0; step < l.steps; step++) epoch_on_stream(&l, step, false);
    const struct driver_calls calls = take_calls();
    CHECK_COUNT(calls.waits + calls.queries + calls.host_bytes, ==, 0);
    CHECK(!has_stream_thread());
    end_loop(&l, true);
}

/* The origin's host is far ahead of the target's. */
TEST(a_region_is_attached_anew_before_each_post, .flavors = DYNAMIC, ON_ONE_HOST, .threads = true)
{
    struct loop l = begin_loop(5, ON_DEVICE, ON_DEVICE);
    for (long step = 0; step < l.steps; step++) {
        if (me == 1) {
            CHECK_EQ(DRIVER(cuStreamSynchronize)(l.stream), 0);
            MPI_Win_detach(l.w.win, l.exposed.address);
            sleep_seconds(0.01);
            MPI_Win_attach(l.w.win, l.exposed.address, 8 * WORDS);
        }
        epoch_on_stream(&l, step, false);
    }
    /* A thread gets its name only when it first runs. */
    CHECK_EQ(DRIVER(cuStreamSynchronize)(l.stream), 0);
    CHECK(has_stream_thread());
    end_loop(&l, true);
}

TEST(a_lock_follows_an_epoch_on_a_stream, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts" AND_REAL)
{
    struct loop l = begin_loop(4, ON_DEVICE, ON_DEVICE);
    for (long step = 0; step < l.steps; step++) {
        epoch_on_stream(&l, step, false);
        if (step % 2) MPI_Win_lock_all(0, l.w.win);
        else MPI_Win_lock(MPI_LOCK_SHARED, right, 0, l.w.win);
        long source;
        copy_memory(&source, word(&l.buffer, SOURCE), 8);
        CHECK_EQ(source, l.values.model[step]);
        if (step % 2) MPI_Win_unlock_all(l.w.win);
        else MPI_Win_unlock(right, l.w.win);
        barrier();
    }
    end_loop(&l, true);
}

TEST(epochs_of_three_ranks, .flavors = CREATE, .ranks = 3, .settings = "gpu gpu-two-hosts" AND_REAL)
{
    try_epochs(30, ON_DEVICE, ON_DEVICE, true);
}

TEST(epochs_on_any_route, .flavors = CREATE | DYNAMIC, ANYWHERE)
{
    if (skips_device_window()) return;
    const struct driver_calls calls = try_epochs(30, ON_DEVICE, ON_DEVICE, true);
    /* Without MPI_THREAD_MULTIPLE, only a window of fixed size gets a helper thread. */
    if (flavor == CREATE) CHECK_COUNT(calls.queries, ==, 0);
}

TEST(epochs_on_other_memory, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts" AND_REAL)
{
    try_epochs(10, POOLED_CLOSED, ON_DEVICE, true);
    try_epochs(10, ON_DEVICE, PINNED, true);
    try_epochs(10, PINNED, ON_DEVICE, true);
}

static struct driver_calls try_notified_puts(long steps)
{
    struct loop l = begin_loop(steps, ON_DEVICE, ON_DEVICE);
    MPIX_Win_set_num_notify(l.w.win, MPI_INFO_NULL, 2);
    MPI_Win_lock_all(0, l.w.win);
    for (long step = 0; step < steps; step++) {
        if (step == 1) take_calls();
        copy_on_stream(&l, word(&l.buffer, SOURCE), word(&l.values, step));
        MPIX_Put_notify_stream(word(&l.buffer, SOURCE), 1, MPI_LONG, right, at(&l.w, right, 0), 1, MPI_LONG, 0, l.w.win,
                               l.stream);
        MPIX_Win_wait_notify_stream(l.w.win, 0, step + 1, l.stream);
        copy_on_stream(&l, word(&l.seen, step), word(&l.exposed, PUT_TO));
        /* An empty put tells the origin that the word is free again. */
        MPIX_Put_notify_stream(NULL, 0, MPI_LONG, left, 0, 0, MPI_LONG, 1, l.w.win, l.stream);
        MPIX_Win_wait_notify_stream(l.w.win, 1, step + 1, l.stream);
    }
    const struct driver_calls calls = take_calls();
    MPI_Count value;
    if (in_setting("gpu") && flavor == CREATE) CHECK(!has_stream_thread());
    CHECK_EQ(DRIVER(cuStreamSynchronize)(l.stream), 0);
    MPI_Win_unlock_all(l.w.win);
    MPIX_Win_reset_notify_value(l.w.win, 1, &value);
    CHECK_EQ(value, steps);
    end_loop(&l, false);
    return calls;
}

TEST(notified_puts_need_no_cpu, .flavors = CREATE, ON_ONE_HOST)
{
    const struct driver_calls calls = try_notified_puts(300);
    CHECK_COUNT(calls.waits + calls.queries, ==, 0);
}

TEST(notified_puts_on_any_route, .flavors = CREATE | DYNAMIC, ANYWHERE)
{
    if (!skips_device_window()) try_notified_puts(20);
}

TEST(an_ordinary_notification_follows_a_put_on_a_stream, .flavors = CREATE, ON_ONE_HOST)
{
    struct loop l = begin_loop(1, ON_DEVICE, ON_DEVICE);
    MPIX_Win_set_num_notify(l.w.win, MPI_INFO_NULL, 2);
    MPI_Win_lock_all(0, l.w.win);
    MPIX_Put_notify_stream(l.values.address, 1, MPI_LONG, right, 0, 1, MPI_LONG, 0, l.w.win, l.stream);
    MPIX_Put_notify(NULL, 0, MPI_LONG, right, 0, 0, MPI_LONG, 1, l.w.win);
    MPIX_Win_wait_notify_value(l.w.win, 1, 1);
    copy_memory(l.seen.address, l.exposed.address, 8);
    MPI_Win_unlock_all(l.w.win);
    end_loop(&l, false);
}

TEST(without_a_helper_thread, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts", .env = WITHOUT_THREAD)
{
    try_epochs(10, POOLED_CLOSED, ON_DEVICE, true);
    try_epochs(10, ON_DEVICE, ON_DEVICE, true);
    try_notified_puts(10);
}

TEST(with_a_driver_that_awaits_no_word, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts",
     .env = "STAND_IN_LACKS_STREAM_WORDS=1")
{
    try_epochs(10, ON_DEVICE, ON_DEVICE, true);
    try_notified_puts(10);
}

TEST(ordinary_epochs_between_those_on_a_stream, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts" AND_REAL)
{
    struct loop l = begin_loop(6, ON_DEVICE, ON_DEVICE);
    for (long step = 0, sum; step < l.steps; step++) {
        epoch_on_stream(&l, step, true);
        MPI_Win_post(l.origins, 0, l.w.win);
        MPI_Win_start(l.targets, 0, l.w.win);
        MPI_Fetch_and_op(NULL, &sum, MPI_LONG, right, 8 * SUM, MPI_NO_OP, l.w.win);
        MPI_Win_complete(l.w.win);
        MPI_Win_wait(l.w.win);
        CHECK_EQ(sum, step + 1);
    }
    end_loop(&l, true);
}

TEST(wrong_calls_change_nothing, .flavors = CREATE, ON_ONE_HOST)
{
    struct loop l = begin_loop(1, ON_DEVICE, ON_DEVICE);
    const MPI_Win win = l.w.win;
    long one = 1, result;
    void *graph;
    MPI_Request request;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPIX_Win_complete_stream, win, l.stream);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPIX_Win_wait_stream, win, l.stream);
    CHECK_ERROR(MPI_ERR_ARG, MPIX_Win_wait_notify_stream, win, 0, 1, l.stream);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPIX_Put_notify_stream, &one, 1, MPI_LONG, right, 0, 1, MPI_LONG, 0, win, l.stream);
    CHECK_EQ(DRIVER(cuStreamBeginCapture_v2)(l.stream, 0), 0);
    CHECK_ERROR(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Win_post_stream, l.origins, win, l.stream);
    CHECK_EQ(DRIVER(cuStreamEndCapture)(l.stream, &graph), 0);

    MPIX_Win_post_stream(l.origins, win, l.stream);
    MPI_Win_start(l.targets, MPIX_MODE_STREAM, win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPIX_Win_post_stream, l.origins, win, l.stream);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_complete, win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_wait, win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock_all, 0, win);
    CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, &one, 1, MPI_LONG, right, 8 * WORDS, 1, MPI_LONG, win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Rput, &one, 1, MPI_LONG, right, 8 * SUM, 1, MPI_LONG, win, &request);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Compare_and_swap, &one, &(long){0}, &result, MPI_LONG, right, 8 * SUM, win);
    MPIX_Win_complete_stream(win, l.stream);
    MPIX_Win_wait_stream(win, l.stream);
    epoch_on_stream(&l, 0, false);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    copy_memory(&result, word(&l.exposed, SUM), 8);
    CHECK_EQ(result, 0);
    end_loop(&l, true);
}

/* The stream waits for a counter that moves only at the end. */
TEST(a_failed_gpu_ends_a_wait_for_its_stream, .flavors = CREATE, .ranks = 2, .settings = "gpu")
{
    struct memory exposed = new_memory(ON_DEVICE, 8);
    struct window w = window_over(&exposed, 8);
    MPI_Count value;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    MPIX_Win_wait_notify_stream(w.win, 0, 1, new_stream());
    DRIVER(stand_in_settings)()->has_failed = true;
    CHECK_ERROR(MPI_ERR_OTHER, MPIX_Win_reset_notify_value, w.win, 0, &value);
    DRIVER(stand_in_settings)()->has_failed = false;
    MPI_Win_lock_all(0, w.win);
    MPIX_Put_notify(NULL, 0, MPI_LONG, me, 0, 0, MPI_LONG, 0, w.win);
    MPI_Win_unlock_all(w.win);
    close_window_over(&w, &exposed);
}

TEST(a_process_without_a_gpu_has_no_streams, .ranks = 2, .settings = "shm")
{
    if (dlopen("libcuda.so.1", RTLD_LAZY)) return skip("this host has a GPU's driver");
    struct window w = OPEN_WINDOW(8);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Win_post_stream, MPI_GROUP_EMPTY, w.win, NULL);
    CHECK_ERROR(MPI_ERR_UNSUPPORTED_OPERATION, MPI_Win_start, MPI_GROUP_EMPTY, MPIX_MODE_STREAM, w.win);
    close_window(&w);
}
