/* Notified access: counters that follow their data, and what that costs. property.notified has the datatypes. */
#include "data.h"
#include "observe.h"
#include "team.h"
#include "window.h"

#include <osc_ucx_notify.h>

/* One setting for each way that a notification takes. */
#define EACH_ROUTE .settings = "shm no-cma tcp rdma-shm rdma-cpu soft-nic"

static const long one = 1;

static struct window open_with_counters(size_t bytes, int counters)
{
    struct window w = OPEN_WINDOW(bytes);
    CHECK_EQ(MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, counters), MPI_SUCCESS);
    return w;
}

static long value_of(const struct window *w, int counter)
{
    MPI_Count value = -1;
    CHECK_EQ(MPIX_Win_get_notify_value(w->win, counter, &value), MPI_SUCCESS);
    return value;
}

static long reset(const struct window *w, int counter)
{
    MPI_Count value = -1;
    CHECK_EQ(MPIX_Win_reset_notify_value(w->win, counter, &value), MPI_SUCCESS);
    return value;
}

static void await(const struct window *w, int counter, long value)
{
    CHECK_EQ(MPIX_Win_wait_notify_value(w->win, counter, value), MPI_SUCCESS);
}

/* COUNT longs, with a notification. */
static struct transfer notified(const struct window *w, enum call call, void *origin, void *result, int count,
                                int target, long index, int counter)
{
    struct transfer t = plain_transfer(call, origin, result, count, MPI_LONG, target, at(w, target, index * 8));
    t.notifies = true, t.counter = counter;
    return t;
}

static void put(const struct window *w, const long *values, int count, int target, long index, int counter)
{
    struct transfer t = notified(w, PUT, (void *)values, NULL, count, target, index, counter);
    perform(&t, w->win);
}

static void notify(const struct window *w, int target, int counter) { put(w, NULL, 0, target, 0, counter); }

TEST(each_rank_has_its_own_number_of_counters, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(8);
    int is_supported = 0, number = -1;
    MPIX_Win_notify_supported(w.win, &is_supported);
    CHECK(is_supported);
    MPIX_Win_get_num_notify(w.win, right, &number);
    CHECK_EQ(number, 0);
    const int steps[] = {1, 1000, 0, 2};
    for (int round = 0; round < LENGTH(steps); round++) {
        int step = steps[round];
        MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, me * step);
        for (int rank = 0; rank < ranks; rank++) {
            MPIX_Win_get_num_notify(w.win, rank, &number);
            CHECK_EQ(number, rank * step);
        }
        begin_epoch(&w, LOCK_ALL, 0);
        for (int rank = 1; step && rank < ranks; rank++) notify(&w, rank, rank * step - 1);
        end_epoch(&w, LOCK_ALL, 0);
        if (me * step > 1) CHECK_EQ(value_of(&w, 0), 0);
        if (me * step > 0) CHECK_EQ(value_of(&w, me * step - 1), ranks);
    }
    close_window(&w);
}

enum { MOST = 70000 };
static const int lengths[] = {1, 100, 1025, 5000, 1, 9000, 2, MOST, 1};

/* Nothing is flushed, so only a notification can make the data leave. The last word is checked first. */
TEST(a_counter_follows_all_earlier_writes, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, EACH_ROUTE)
{
    struct window w = open_with_counters((MOST + 1) * sizeof(long), 1);
    long *values = malloc(MOST * sizeof(long)), round = 0;
    begin_epoch(&w, LOCK_ALL, 0);
    for (int kind = 0; kind < 4; kind++)
        for (int i = 0; i < LENGTH(lengths); i++) {
            int count = lengths[i];
            doing("%d longs, kind %d", count, kind);
            round++;
            for (int j = 0; j < count; j++) values[j] = round;
            if (me == 1) await(&w, 0, round);
            if (me == 0) {
                struct transfer t = notified(&w, kind % 2 ? ACCUMULATE : PUT, values, NULL, count, 1, 1, 0);
                t.op = MPI_MAX, t.notifies = kind < 2;
                perform(&t, w.win);
                if (!t.notifies) put(&w, &one, i % 2, 1, 0, 0);
                await(&w, 0, round);
                MPI_Win_flush_local(1, w.win);
            } else {
                for (int j = count; j > 0; j--) CHECK_EQ(longs(&w)[j], round);
                notify(&w, 0, 0);
            }
        }
    end_epoch(&w, LOCK_ALL, 0);
    free(values);
    close_window(&w);
}

TEST(a_target_may_overwrite_what_was_read, .flavors = CREATE | DYNAMIC, .ranks = 2, EACH_ROUTE)
{
    struct window w = open_with_counters(MOST * sizeof(long), 1);
    long *seen = malloc(MOST * sizeof(long)), round = 0;
    begin_epoch(&w, LOCK_ALL, 0);
    for (enum call call = GET; call <= GET_ACCUMULATE; call += GET_ACCUMULATE - GET)
        for (int i = 0; i < LENGTH(lengths); i++) {
            int count = lengths[i];
            doing("%s of %d longs", call_names[call], count);
            round++;
            if (me == 1) {
                for (int j = 0; j < count; j++) longs(&w)[j] = round;
                notify(&w, 0, 0);
                await(&w, 0, round);
                for (int j = count - 1; j >= 0; j--) longs(&w)[j] = -1;
            } else {
                struct transfer t = notified(&w, call, NULL, seen, count, 1, 0, 0);
                t.op = MPI_NO_OP, t.origin.type = MPI_DATATYPE_NULL;
                await(&w, 0, round);
                perform(&t, w.win);
                MPI_Win_flush_local(1, w.win);
                for (int j = 0; j < count; j++) CHECK_EQ(seen[j], round);
            }
        }
    end_epoch(&w, LOCK_ALL, 0);
    free(seen);
    close_window(&w);
}

/* The owner's resets race with all origins, whose routes may differ. In a small part, adapters add the integers. */
TEST(resets_lose_nothing, .flavors = CREATE | ALLOCATE, EACH_ROUTE)
{
    for (size_t bytes = 8; bytes <= 4096; bytes *= 512) {
        struct window w = open_with_counters(bytes, 1);
        long each = scaled(200), taken = 0;
        begin_epoch(&w, LOCK_ALL, 0);
        for (long i = 0; i < each; i++) {
            MPIX_Accumulate_notify(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, 0, w.win);
            if (me != 0) continue;
            taken += reset(&w, 0);
            CHECK_GE(longs(&w)[0], taken);
        }
        while (me == 0 && taken < each * ranks) taken += reset(&w, 0);
        end_epoch(&w, LOCK_ALL, 0);
        CHECK_EQ(taken + value_of(&w, 0), me == 0 ? each * ranks : 0);
        close_window(&w);
    }
}

static const struct window *watched;

static void wait_or_reset(int id)
{
    if (id == 0) return await(watched, 0, 1);
    /* The waiting thread must have begun. */
    sleep_seconds(0.05);
    notify(watched, me, 0);
    CHECK_EQ(reset(watched, 0), 1);
}

TEST(a_reset_hides_no_value_from_a_wait, .ranks = 1, .threads = true, .settings = "shm")
{
    struct window w = open_with_counters(8, 1);
    watched = &w;
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < 5; round++) run_team(2, wait_or_reset);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* A scan of all requests at each poll would take 10^10 steps, and so outlast the time limit. */
TEST(many_thresholds_complete_in_order_or_are_cancelled, .ranks = 1, .settings = "shm")
{
    enum { COUNT = 150000 };
    static MPI_Request requests[COUNT];
    struct window w = open_with_counters(8, 1);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(MPIX_Win_notify_threshold(w.win, 0, i + 1, &requests[i]), MPI_SUCCESS);
    for (int i = 0; i < COUNT; i++) {
        int is_cancelled, is_next_done = 0;
        MPI_Status status;
        if (i % 3 == 0) MPI_Cancel(&requests[i]);
        else notify(&w, me, 0);
        MPI_Wait(&requests[i], &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK_EQ(is_cancelled, i % 3 == 0);
        if (is_cancelled) notify(&w, me, 0);
        if (i + 1 < COUNT) MPI_Test(&requests[i + 1], &is_next_done, MPI_STATUS_IGNORE);
        CHECK(!is_next_done);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

TEST(requests_for_thresholds, .flavors = CREATE, .ranks = 2, EACH_ROUTE)
{
    struct window w = open_with_counters(8, 2);
    MPI_Request zero, two, three, never;
    MPI_Status status;
    int flag = 0;
    MPIX_Win_notify_threshold(w.win, 0, 0, &zero);
    MPIX_Win_notify_threshold(w.win, 0, 3, &three);
    MPIX_Win_notify_threshold(w.win, 0, 2, &two);
    MPIX_Win_notify_threshold(w.win, 1, 1, &never);
    MPI_Test(&zero, &flag, MPI_STATUS_IGNORE);
    CHECK(flag);
    begin_epoch(&w, LOCK_ALL, 0);
    for (int i = 0; i < 2; i++) put(&w, &one, 1, right, 0, 0), MPI_Win_flush(right, w.win);
    MPI_Wait(&two, MPI_STATUS_IGNORE);
    MPI_Test(&three, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag && longs(&w)[0] == 1);
    barrier();
    doing("a threshold that only a reset sees");
    notify(&w, me, 0);
    CHECK_EQ(reset(&w, 0), 3);
    MPI_Wait(&three, MPI_STATUS_IGNORE);
    MPI_Cancel(&never);
    MPI_Wait(&never, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);
    end_epoch(&w, LOCK_ALL, 0);
    doing("a threshold that outlives its window");
    MPIX_Win_notify_threshold(w.win, 1, 7, &never);
    MPI_Request_free(&never);
    begin_capture();
    close_window(&w);
    CHECK_TEXT(end_capture(), "counter 1 to reach 7");
}

enum { THREADS = 3, BLOCK = 2048 };
static struct window team_window;

/* Each thread plays ping-pong with its twin, and all notify one more counter. */
static void play(int id)
{
    const struct window *w = &team_window;
    long values[BLOCK], rounds = scaled(40);
    for (long round = 1; round <= rounds; round++) {
        int count = round % 3 ? 1 : BLOCK;
        for (int i = 0; i < count; i++) values[i] = round;
        if (me == 0) put(w, values, count, 1, id * BLOCK, id);
        await(w, id, round);
        for (int i = count - 1; i >= 0; i--) CHECK_EQ(longs(w)[id * BLOCK + i], round);
        if (me == 1) put(w, values, count, 0, id * BLOCK, id);
        notify(w, 1 - me, THREADS);
        MPI_Win_flush_local(1 - me, w->win);
    }
}

TEST(from_several_threads, .flavors = CREATE | ALLOCATE, .ranks = 2, .threads = true, EACH_ROUTE)
{
    team_window = open_with_counters(THREADS * BLOCK * sizeof(long), THREADS + 1);
    begin_epoch(&team_window, LOCK_ALL, 0);
    run_team(THREADS, play);
    end_epoch(&team_window, LOCK_ALL, 0);
    CHECK_EQ(value_of(&team_window, THREADS), THREADS * scaled(40));
    close_window(&team_window);
}

/* Rank 0 runs WORK in an open epoch. Rank 1 waits for NOTIFICATIONS first, outside MPI if it IS_AWAY. */
static void one_way(void (*work)(const struct window *), bool is_away, long notifications)
{
    struct window w = open_with_counters(MOST * sizeof(long), 2);
    begin_epoch(&w, LOCK_ALL, 0);
    /* Locks, connects and times the way. */
    if (me == 0) notify(&w, 1, 1), MPI_Win_flush(1, w.win), load_long(&w, 1, 0);
    barrier();
    if (me == 0) {
        CHECK(await_signal("ready", 60));
        work(&w);
        raise_signal("done");
    } else {
        raise_signal("ready");
        if (is_away && !await_signal("done", 10 * option("TEST_PATIENCE", 1))) FAIL("the origin waited for its target");
        await(&w, 0, notifications);
        raise_signal("seen");
        while (!await_signal("done", 0)) CHECK_EQ(value_of(&w, 0), notifications);
    }
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

static long zeros[MOST];

static void put_and_flush(const struct window *w)
{
    for (int i = 0; i < LENGTH(lengths); i++) put(w, zeros, lengths[i], 1, 0, 0), MPI_Win_flush(1, w->win);
}

/* There a put and its flush need no CPU at the target. */
TEST(a_flush_needs_no_target, .flavors = CREATE | ALLOCATE, .ranks = 2, .settings = "shm soft-nic",
     .env = WITHOUT_THREAD)
{
    one_way(put_and_flush, true, LENGTH(lengths));
}

static void put_without_flush(const struct window *w)
{
    for (int i = 0; i < LENGTH(lengths); i++) put(w, zeros, lengths[i], 1, 0, 0);
}

TEST(a_call_waits_for_no_answer, .flavors = CREATE, .ranks = 2, .settings = "no-cma tcp rdma-cpu soft-nic",
     .env = WITHOUT_THREAD)
{
    one_way(put_without_flush, true, LENGTH(lengths));
}

static void put_and_leave(const struct window *w, int count)
{
    put(w, zeros, count, 1, 0, 0);
    if (!await_signal("seen", 10 * option("TEST_PATIENCE", 1))) FAIL("the notification stayed with its origin");
}

static void put_one_message(const struct window *w)
{
    long before = counter("ring_messages") + counter("message_messages"), atomics = counter("nic_atomics");
    put_and_leave(w, 1);
    bool is_mapped = in_setting("shm") && flavor == ALLOCATE;
    CHECK_EQ(counter("ring_messages") + counter("message_messages") - before, is_mapped ? 0 : 1);
    CHECK_EQ(counter("nic_atomics"), atomics);
}

/* The origin stays outside MPI, with no thread to act for it. */
TEST(a_small_put_is_one_message_and_leaves_at_once, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2,
     .settings = "shm tcp soft-nic", .env = WITHOUT_THREAD " OMPI_MCA_osc_ucx_offer_patience_trips=100000000")
{
    one_way(put_one_message, false, 1);
}

static void put_much_and_leave(const struct window *w) { put_and_leave(w, MOST); }

TEST(a_large_put_arrives_while_its_origin_computes, .flavors = CREATE, .ranks = 2, EACH_ROUTE)
{
    one_way(put_much_and_leave, false, 1);
}

/* ---- Bad input ---- */

static int handled;
static void count_error(MPI_Win *win, int *code, ...) { (void)win, handled += *code != MPI_SUCCESS; }

static void check_refused(const struct window *w, struct transfer t, int class)
{
    int before = handled;
    char name[64];
    snprintf(name, sizeof name, "MPIX_%s_notify", call_names[t.call] + strlen("MPI_"));
    check_error_line(REFUSED(class, issue(&t, w->win)), name);
    CHECK_EQ(handled, before + 1);
}

#define CHECK_REFUSED(CLASS, CHANGE)                      \
    do {                                                  \
        struct transfer t = good;                         \
        doing("%s with %s", call_names[t.call], #CHANGE); \
        CHANGE;                                           \
        check_refused(w, t, CLASS);                       \
    } while (0)

static void try_bad_transfers(const struct window *w, struct transfer good, MPI_Datatype uncommitted)
{
    CHECK_REFUSED(MPIX_ERR_RMA_NOTIFICATION, t.counter = 2);
    CHECK_REFUSED(MPIX_ERR_RMA_NOTIFICATION, t.counter = -1);
    CHECK_REFUSED(MPI_ERR_RANK, t.target = ranks);
    CHECK_REFUSED(MPI_ERR_RANK, t.target = -7);
    CHECK_REFUSED(MPI_ERR_COUNT, t.count = -1);
    CHECK_REFUSED(MPI_ERR_COUNT, t.origin.count = t.result.count = -1);
    CHECK_REFUSED(MPI_ERR_TYPE, t.type = MPI_DATATYPE_NULL);
    CHECK_REFUSED(MPI_ERR_TYPE, t.type = uncommitted);
    CHECK_REFUSED(MPI_ERR_TYPE, t.origin.type = t.result.type = uncommitted);
    CHECK_REFUSED(MPI_ERR_BUFFER, t.origin.address = t.result.address = NULL);
    if (takes_op(good.call)) CHECK_REFUSED(MPI_ERR_OP, t.op = MPI_OP_NULL);
    if (takes_op(good.call)) CHECK_REFUSED(MPI_ERR_OP, t.op = MPI_MAXLOC);
    if (flavor == DYNAMIC) return;
    CHECK_REFUSED(MPI_ERR_DISP, t.displacement = -8);
    CHECK_REFUSED(MPI_ERR_RMA_RANGE, t.displacement = 4096);
}

/* The standard ABI has other handles than the component. Each is converted by the MPIX_ call, and by MPI itself. */
TEST(predefined_handles_mean_what_they_do_in_mpi, .ranks = 1, .settings = "shm")
{
    const MPI_Datatype types[] = {
        MPI_AINT, MPI_COUNT, MPI_OFFSET, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_UNSIGNED_SHORT, MPI_UNSIGNED,
        MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPI_C_FLOAT_COMPLEX,
        MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX, MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_2INT,
        MPI_SHORT_INT, MPI_LONG_DOUBLE_INT, MPI_C_BOOL, MPI_WCHAR, MPI_CHAR, MPI_SIGNED_CHAR, MPI_UNSIGNED_CHAR,
        MPI_BYTE, MPI_INT8_T, MPI_UINT8_T, MPI_INT16_T, MPI_UINT16_T, MPI_INT32_T, MPI_UINT32_T, MPI_INT64_T,
        MPI_UINT64_T};
    const MPI_Op ops[] = {MPI_SUM, MPI_MIN,  MPI_MAX, MPI_PROD, MPI_BAND,    MPI_BOR,
                          MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_REPLACE, MPI_NO_OP};
    const long zeros[4] = {0}, start[3] = {12, 0, 3}, operand[3] = {10, 5, 0};
    long plain[3], notified[3];
    struct window w = open_with_counters(sizeof zeros, 1);
    const MPI_Aint first = at(&w, me, 0);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < LENGTH(types); i++) {
        MPI_Datatype same;
        MPI_Type_contiguous(1, types[i], &same), MPI_Type_commit(&same);
        doing("datatype %d", i);
        CHECK_EQ(MPIX_Accumulate_notify_c(zeros, 1, types[i], me, first, 1, same, MPI_REPLACE, 0, w.win), MPI_SUCCESS);
        MPI_Win_flush(me, w.win);
        MPI_Type_free(&same);
    }
    for (int i = 0; i < LENGTH(ops); i++) {
        long old[3];
        doing("operation %d", i);
        MPI_Accumulate(start, 3, MPI_LONG, me, first, 3, MPI_LONG, MPI_REPLACE, w.win);
        MPI_Get_accumulate(operand, 3, MPI_LONG, old, 3, MPI_LONG, me, first, 3, MPI_LONG, ops[i], w.win);
        MPI_Get_accumulate(start, 3, MPI_LONG, plain, 3, MPI_LONG, me, first, 3, MPI_LONG, MPI_REPLACE, w.win);
        MPI_Win_flush(me, w.win);
        MPIX_Get_accumulate_notify(operand, 3, MPI_LONG, old, 3, MPI_LONG, me, first, 3, MPI_LONG, ops[i], 0, w.win);
        MPI_Get_accumulate(start, 3, MPI_LONG, notified, 3, MPI_LONG, me, first, 3, MPI_LONG, MPI_REPLACE, w.win);
        MPI_Win_flush(me, w.win);
        for (int word = 0; word < 3; word++) CHECK_EQ(notified[word], plain[word]);
    }
    MPI_Win_unlock_all(w.win);
    CHECK_EQ(value_of(&w, 0), LENGTH(types) + LENGTH(ops));
    close_window(&w);
}

TEST(bad_calls_move_no_counter, .flavors = ALLOCATE | DYNAMIC, .ranks = 2, EACH_ROUTE)
{
    struct window window = OPEN_WINDOW(4096), *w = &window;
    long sent = 5, received = 6;
    MPI_Errhandler handler;
    MPI_Datatype uncommitted;
    MPI_Request request;
    MPI_Count value;
    MPI_Type_contiguous(1, MPI_LONG, &uncommitted);
    MPI_Win_create_errhandler(count_error, &handler);
    MPI_Win_set_errhandler(w->win, handler);
    MPI_Errhandler_free(&handler);
    struct transfer good = notified(w, PUT, &sent, &received, 1, right, 0, 0);
    begin_epoch(w, LOCK_ALL, 0);
    CHECK_REFUSED(MPIX_ERR_RMA_NOTIFICATION, (void)"no counters");
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPIX_Win_set_num_notify, w->win, MPI_INFO_NULL, 2);
    end_epoch(w, LOCK_ALL, 0);
    MPIX_Win_set_num_notify(w->win, MPI_INFO_NULL, 2);
    CHECK_REFUSED(MPI_ERR_RMA_SYNC, (void)"no epoch");
    for (enum epoch kind = FENCE; kind <= PSCW; kind++) {
        begin_epoch(w, kind, 1);
        CHECK_REFUSED(MPI_ERR_RMA_SYNC, (void)"an active target");
        end_epoch(w, kind, 1);
    }
    begin_epoch(w, LOCK_SHARED, 1);
    for (good.call = PUT; good.call <= RGET_ACCUMULATE; good.call++) {
        try_bad_transfers(w, good, uncommitted);
        struct transfer nowhere = good;
        nowhere.target = MPI_PROC_NULL;
        perform(&nowhere, w->win);
    }
    CHECK_ERROR(MPI_ERR_ARG, MPIX_Rput_notify, &sent, 1, MPI_LONG, right, at(w, right, 0), 1, MPI_LONG, 0, w->win,
                NULL);
    for (long count = 1; flavor == DYNAMIC && count <= MOST; count *= MOST) {
        doing("%ld longs that are not all attached", count);
        struct transfer t = notified(w, PUT, zeros, NULL, count, right, count == 1 ? 512 : 0, 0);
        REFUSED(MPI_ERR_RMA_RANGE, issue(&t, w->win) ?: MPI_Win_flush(right, w->win));
    }
    notify(w, right, 1);
    end_epoch(w, LOCK_SHARED, 1);

    CHECK_ERROR(MPIX_ERR_RMA_NOTIFICATION, MPIX_Win_get_notify_value, w->win, 2, &value);
    CHECK_ERROR(MPIX_ERR_RMA_NOTIFICATION, MPIX_Win_reset_notify_value, w->win, -1, &value);
    CHECK_ERROR(MPIX_ERR_RMA_NOTIFICATION, MPIX_Win_wait_notify_value, w->win, 2, 1);
    CHECK_ERROR(MPIX_ERR_RMA_NOTIFICATION, MPIX_Win_notify_threshold, w->win, 2, 1, &request);
    CHECK_ERROR(MPI_ERR_ARG, MPIX_Win_wait_notify_value, w->win, 0, -1);
    CHECK_ERROR(MPI_ERR_ARG, MPIX_Win_reset_notify_value, w->win, 1, NULL);
    CHECK_ERROR(MPI_ERR_ARG, MPIX_Win_notify_threshold, w->win, 0, 1, NULL);
    CHECK_ERROR(MPI_ERR_ARG, MPIX_Win_get_num_notify, w->win, 0, NULL);
    CHECK_ERROR(MPI_ERR_RANK, MPIX_Win_get_num_notify, w->win, ranks, &(int){0});
    doing("a number of counters that is bad on one rank, and a rank that is in another call");
    CHECK_ERROR(me ? MPI_ERR_OTHER : MPI_ERR_ARG, MPIX_Win_set_num_notify, w->win, MPI_INFO_NULL, me ? 5 : -1);
    REFUSED(MPI_ERR_RMA_SYNC, me ? MPIX_Win_set_num_notify(w->win, MPI_INFO_NULL, 5) : MPI_Win_fence(0, w->win));
    CHECK(value_of(w, 0) == 0 && value_of(w, 1) == 1 && longs(w)[0] == 0 && received == 6);
    MPI_Type_free(&uncommitted);
    close_window(w);
}

static void check_unserved(MPI_Win win)
{
    int is_supported = 1;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(!*window_info(win, "osc_ucx_version"));
    CHECK_EQ(MPIX_Win_notify_supported(win, &is_supported), MPI_SUCCESS);
    CHECK(!is_supported);
    CHECK_TEXT(REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1)),
               "MPIX_Win_set_num_notify: osc-ucx does not serve this window");
    REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Put_notify(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, 0, win));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_WIN, MPIX_Win_wait_notify_value(MPI_WIN_NULL, 0, 1));
    MPI_Win_free(&win);
}

static MPI_Win shared_window(void)
{
    MPI_Win win;
    void *base;
    MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    return win;
}

/* The launcher would warn of these selections, so the ranks make them. */
TEST(without_the_component, .ranks = 2, .settings = "shm", .own_init = true)
{
    setenv("OMPI_MCA_osc", "sm", true);
    start_mpi();
    check_unserved(shared_window());
    MPI_Finalize();
}

/* osc/sm bids 100 for shared windows, and nothing for created ones. */
TEST(beside_another_component, .flavors = CREATE, .ranks = 2, .settings = "shm", .own_init = true)
{
    setenv("OMPI_MCA_osc", "^rdma,pt2pt", true);
    setenv("OMPI_MCA_osc_ucx_priority", "50", true);
    start_mpi();
    struct window w = open_with_counters(8, 1);
    check_unserved(shared_window());
    close_window(&w);
    MPI_Finalize();
}

#if OMPI_MAJOR_VERSION == 4 || OMPI_MAJOR_VERSION == 5 /* as in host.c */
TEST(under_monitoring, .ranks = 2, .settings = "shm",
     .env = "OMPI_MCA_pml_monitoring_enable=1 OMPI_MCA_pml=ob1,monitoring OMPI_MCA_osc=ucx,monitoring")
{
    struct window w = open_with_counters(8, 1);
    begin_epoch(&w, LOCK_ALL, 0);
    put(&w, &one, 1, right, 0, 0);
    await(&w, 0, 1);
    CHECK_EQ(longs(&w)[0], 1);
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}
#endif

/* The origin is shorter than the target, so the first cell is added to and the second, which is not attached, only
 * read. */
TEST(a_refused_tail_stops_the_whole_call, .flavors = DYNAMIC, .ranks = 2, EACH_ROUTE)
{
    long one = 1, fetched[2];
    MPI_Count value;
    struct window w = OPEN_WINDOW(sizeof(long));
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    begin_epoch(&w, LOCK_SHARED, 1);
    REFUSED(MPI_ERR_RMA_RANGE, MPIX_Get_accumulate_notify(&one, 1, MPI_LONG, fetched, 2, MPI_LONG, right,
                                                          at(&w, right, 0), 2, MPI_LONG, MPI_SUM, 0, w.win));
    end_epoch(&w, LOCK_SHARED, 1);
    MPIX_Win_get_notify_value(w.win, 0, &value);
    CHECK(value == 0 && longs(&w)[0] == 0);
    close_window(&w);
}

/* A barrier's signal holds 28 bits of its number. */
TEST(fences_outlast_their_numbers, .flavors = ALLOCATE, .ranks = 2, .settings = "shm", .slow = true, .seconds = 900)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    for (long i = 0; i < (1L << 28) + 4; i++) CHECK_EQ(MPI_Win_fence(0, w.win), MPI_SUCCESS);
    close_window(&w);
}
