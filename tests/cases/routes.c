/* Which route an operation takes, and how many messages it costs, by the MPI_T performance variables. */
#include "observe.h"
#include "window.h"

/* A progress thread may send a batch before the call that would have joined it, so counts are exact only without one. */
#define EXACT_COUNTS .settings = "tcp message two-hosts", .env = WITHOUT_THREAD
#define BY_MESSAGE "tcp message two-hosts async no-thread"
#define NIC_ATOMICS "rdma-shm rdma-tcp mixed soft-nic"

static const char *const routes[] = {"mapped", "ring", "message", "rdma"};
static char buffer[MIB];

static long route_counter(const char *route, const char *what)
{
    char name[32];
    snprintf(name, sizeof name, "%s_%s", route, what);
    return counter(name);
}

static void check_route(const struct window *w, int target, const char *expected)
{
    static const int sizes[] = {8, 64 * KIB};
    long operations[LENGTH(routes)], bytes[LENGTH(routes)];
    doing("target %d, expected on the %s route", target, expected);
    begin_epoch(w, LOCK_ALL, 0);
    for (int i = 0; i < LENGTH(routes); i++) {
        operations[i] = route_counter(routes[i], "operations");
        bytes[i] = route_counter(routes[i], "bytes");
    }
    for (int i = 0; i < 4; i++) {
        struct transfer t =
            plain_transfer(i % 2 ? GET : PUT, buffer, buffer, sizes[i / 2], MPI_BYTE, target, at(w, target, 0));
        perform(&t, w->win);
        MPI_Win_flush(target, w->win);
    }
    for (int i = 0; i < LENGTH(routes); i++) {
        bool taken = strcmp(routes[i], expected) == 0;
        CHECK_EQ(route_counter(routes[i], "operations") - operations[i], taken ? 4 : 0);
        CHECK_EQ(route_counter(routes[i], "bytes") - bytes[i], taken ? 2 * (sizes[0] + sizes[1]) : 0);
    }
    end_epoch(w, LOCK_ALL, 0);
}

static const char *same_host_route(void) { return flavor == ALLOCATE || in_setting("mpi-memory") ? "mapped" : "ring"; }

TEST(put_and_get_take_the_expected_route, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2)
{
    struct window w = OPEN_WINDOW(MIB);
    if (in_setting(BY_MESSAGE " packet-loss delay")) check_route(&w, right, "message");
    else if (in_setting(NIC_ATOMICS " rdma-cpu soft-roce")) check_route(&w, right, "rdma");
    else check_route(&w, right, same_host_route());
    if (in_setting("shm tcp")) check_route(&w, me, "mapped");
    close_window(&w);
}

TEST(shared_windows_are_always_mapped, .flavors = SHARED, .ranks = 2, .settings = "shm tcp")
{
    struct window w = OPEN_WINDOW(MIB);
    check_route(&w, right, "mapped");
    close_window(&w);
}

TEST(routes_mix_in_one_window, .flavors = CREATE | ALLOCATE, .ranks = 4, .settings = "two-hosts soft-nic")
{
    struct window w = OPEN_WINDOW(MIB);
    bool has_adapter = in_setting("soft-nic");
    check_route(&w, right, has_adapter ? "rdma" : "message");
    check_route(&w, (me + 2) % 4, same_host_route());
    close_window(&w);
}

TEST(shared_memory_turned_off, .flavors = CREATE | ALLOCATE, .ranks = 2, .settings = "shm",
     .env = "OMPI_MCA_osc_ucx_shared_memory=false")
{
    struct window w = OPEN_WINDOW(MIB);
    check_route(&w, right, "message");
    close_window(&w);
}

static long mark;
static void begin_count(const char *name)
{
    barrier();
    mark = counter(name);
    barrier();
}

/* Over all ranks. */
static long end_count(const char *name)
{
    barrier();
    return sum_over_ranks(counter(name) - mark);
}

static struct window open_connected(const char *info)
{
    struct window w = OPEN_WINDOW(MIB, .info = info);
    begin_epoch(&w, LOCK_SHARED, 1);
    load_long(&w, right, 0);
    end_epoch(&w, LOCK_SHARED, 1);
    return w;
}

static void issue_one(const struct window *w, enum call call)
{
    static long value, old;
    struct transfer t = plain_transfer(call, &value, &old, 1, MPI_LONG, 1, at(w, 1, 0));
    issue(&t, w->win);
}

static const enum call plain_calls[] = {PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP};
enum { REPEATS = 10, ROUND_TRIP = 2 };

TEST(operation_and_flush_is_one_round_trip, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, EXACT_COUNTS)
{
    struct window w = open_connected(NULL);
    begin_epoch(&w, LOCK_ALL, 0);
    for (int i = 0; i < LENGTH(plain_calls); i++) {
        doing("%s", call_names[plain_calls[i]]);
        begin_count("message_messages");
        for (int repeat = 0; me == 0 && repeat < REPEATS; repeat++) {
            issue_one(&w, plain_calls[i]);
            MPI_Win_flush(1, w.win);
        }
        CHECK_EQ(end_count("message_messages"), REPEATS * ROUND_TRIP);
    }
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

static void count_locked_operations(const char *info, int round_trips)
{
    struct window w = open_connected(info);
    /* The first two exclusive locks take the guard out. */
    for (int i = 0; me == 0 && i < 2; i++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win), MPI_Win_unlock(1, w.win);
    for (int i = 0; i < LENGTH(plain_calls); i++) {
        doing("%s", call_names[plain_calls[i]]);
        begin_count("message_messages");
        for (int repeat = 0; me == 0 && repeat < REPEATS; repeat++) {
            MPI_Win_lock(repeat % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
            issue_one(&w, plain_calls[i]);
            MPI_Win_unlock(1, w.win);
        }
        CHECK_EQ(end_count("message_messages"), REPEATS * round_trips * ROUND_TRIP);
    }
    close_window(&w);
}

TEST(lock_operation_unlock_is_two_round_trips, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, EXACT_COUNTS)
{
    count_locked_operations(NULL, 2);
}

TEST(with_lazy_locks_it_is_one, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, EXACT_COUNTS)
{
    count_locked_operations("osc_ucx_eager_locks=false", 1);
}

TEST(idle_epochs_send_nothing, .flavors = CREATE, .ranks = 2, .settings = BY_MESSAGE)
{
    struct window w = open_connected(NULL);
    begin_count("message_messages");
    MPI_Win_lock_all(0, w.win);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        MPI_Win_flush_all(w.win);
        MPI_Win_flush_local(right, w.win);
    }
    MPI_Win_unlock_all(w.win);
    CHECK_EQ(end_count("message_messages"), 0);
    close_window(&w);
}

TEST(bursts_and_strides_are_batched, .flavors = CREATE, .ranks = 2, EXACT_COUNTS)
{
    enum { PIECES = 2000 };
    struct window w = open_connected(NULL);
    MPI_Datatype spaced;
    MPI_Type_vector(PIECES, 1, 2, MPI_LONG, &spaced);
    MPI_Type_commit(&spaced);
    begin_epoch(&w, LOCK_ALL, 0);
    for (int strided = 0; strided < 2; strided++) {
        begin_count("message_messages");
        for (int i = 0; me == 0 && !strided && i < PIECES; i++) issue_one(&w, ACCUMULATE);
        if (me == 0 && strided) MPI_Put(buffer, PIECES, MPI_LONG, 1, 0, 1, spaced, w.win);
        if (me == 0) MPI_Win_flush(1, w.win);
        CHECK_LE(end_count("message_messages"), strided ? 6 : PIECES / 50);
    }
    end_epoch(&w, LOCK_ALL, 0);
    MPI_Type_free(&spaced);
    close_window(&w);
}

TEST(the_smallest_credit_has_every_message_answered, .flavors = CREATE, .ranks = 2, .settings = "tcp",
     .env = "OMPI_MCA_osc_ucx_stream_credit=1")
{
    struct window w = open_connected(NULL);
    begin_epoch(&w, LOCK_ALL, 0);
    long sent = counter("message_messages");
    barrier();
    if (me == 0) {
        memset(buffer, 7, MIB);
        MPI_Put(buffer, MIB, MPI_BYTE, 1, 0, MIB, MPI_BYTE, w.win);
        MPI_Win_flush(1, w.win);
    }
    barrier();
    sent = counter("message_messages") - sent;
    CHECK_GE(sent, 2);
    CHECK_EQ(2 * sent, sum_over_ranks(sent));
    end_epoch(&w, LOCK_ALL, 0);
    if (me == 1) CHECK_EQ(((char *)w.base)[MIB - 1], 7);
    close_window(&w);
}

TEST(a_block_size_of_zero_packs_nothing, .flavors = CREATE, .ranks = 2, .settings = "rdma-cpu",
     .env = "OMPI_MCA_osc_ucx_native_block_size=0")
{
    struct window w = open_connected(NULL);
    MPI_Datatype spaced;
    MPI_Type_vector(100, 1, 2, MPI_LONG, &spaced);
    MPI_Type_commit(&spaced);
    begin_epoch(&w, LOCK_ALL, 0);
    begin_count("rdma_operations");
    if (me == 0) MPI_Put(buffer, 100, MPI_LONG, 1, 0, 1, spaced, w.win);
    CHECK_EQ(end_count("rdma_operations"), 1);
    end_epoch(&w, LOCK_ALL, 0);
    MPI_Type_free(&spaced);
    close_window(&w);
}

TEST(later_windows_exchange_no_addresses, .flavors = CREATE | ALLOCATE | DYNAMIC, .min_ranks = 2,
     .settings = "tcp rdma-shm two-hosts")
{
    struct window first = open_connected(NULL);
    long exchanges = counter("address_exchanges"), endpoints = counter("endpoints");
    struct window second = open_connected(NULL);
    CHECK_EQ(counter("address_exchanges"), exchanges);
    CHECK_EQ(counter("endpoints"), endpoints);
    close_window(&first);
    close_window(&second);
}

TEST(untouched_peers_cost_no_endpoint, .alone = true, .ranks = 4, .settings = "tcp")
{
    long exchanges = counter("address_exchanges");
    struct window w = OPEN_WINDOW(sizeof(long));
    CHECK_EQ(counter("endpoints"), 0);
    barrier();
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    if (me == 0) store_long(&w, 1, 0, 1);
    MPI_Win_flush_all(w.win);
    MPI_Win_unlock_all(w.win);
    barrier();
    CHECK_EQ(counter("endpoints"), me < 2);
    if (me == 0) CHECK_EQ(counter("address_exchanges") - exchanges, 1);
    close_window(&w);
}

TEST(nic_atomics_only_in_their_domain, .flavors = CREATE | ALLOCATE, .ranks = 2,
     .settings = NIC_ATOMICS " rdma-cpu shm tcp")
{
    struct window w = open_connected("acc_single_intrinsic=true");
    begin_epoch(&w, LOCK_SHARED, 1);
    fetch_long(&w, right, 0, MPI_SUM, 1);
    begin_count("nic_atomics");
    for (int repeat = 0; repeat < REPEATS; repeat++) fetch_long(&w, right, 0, MPI_SUM, 1);
    CHECK_EQ(end_count("nic_atomics"), in_setting(NIC_ATOMICS) ? ranks * REPEATS : 0);
    end_epoch(&w, LOCK_SHARED, 1);
    close_window(&w);
}

TEST(cross_memory_only_where_allowed, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "shm no-cma tcp")
{
    struct window w = open_connected(NULL);
    begin_count("cross_memory_calls");
    if (me == 1) {
        raise_signal("away");
        await_signal("done", in_setting("shm") ? 10 : 0.05);
    } else {
        CHECK(await_signal("away", 60));
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        MPI_Put(buffer, MIB, MPI_BYTE, 1, at(&w, 1, 0), MIB, MPI_BYTE, w.win);
        MPI_Win_unlock(1, w.win);
        raise_signal("done");
    }
    CHECK_EQ(end_count("cross_memory_calls") > 0, in_setting("shm"));
    close_window(&w);
}

TEST(waits_are_counted, .flavors = ALLOCATE, .ranks = 2, .settings = "shm tcp")
{
    struct window w = open_connected(NULL);
    if (me == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win), MPI_Win_unlock(1, w.win);
    barrier();
    long waits = counter("lock_waits"), lock_ns = counter("lock_wait_ns"), target_ns = counter("target_wait_ns");
    if (me == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    barrier();
    if (me == 1) {
        CHECK(await_signal("asking", 60));
        sleep_seconds(0.2);
    } else {
        raise_signal("asking");
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        load_long(&w, 1, 0);
        if (in_setting("shm")) CHECK_EQ(counter("lock_waits") - waits, 1);
        CHECK_GE(in_setting("shm") ? counter("lock_wait_ns") - lock_ns : counter("target_wait_ns") - target_ns, 20e6);
    }
    MPI_Win_unlock(1, w.win);
    close_window(&w);
}

/* The accumulates overlap, so their order shows. The ring has eight slots, and the rest must queue. */
TEST(queued_writes_share_ring_slots, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "shm no-cma")
{
    enum { WRITES = 60, COUNT = 400 };
    static long values[WRITES][COUNT];
    struct window w = OPEN_WINDOW((WRITES + COUNT) * sizeof(long));
    long before = counter("ring_messages");
    MPI_Win_fence(0, w.win);
    for (int write = 0; me == 0 && write < WRITES; write++) {
        for (int i = 0; i < COUNT; i++) values[write][i] = write;
        MPI_Accumulate(values[write], COUNT, MPI_LONG, 1, at(&w, 1, write * sizeof(long)), COUNT, MPI_LONG, MPI_REPLACE,
                       w.win);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (int i = 0; me == 1 && i < WRITES + COUNT - 1; i++) CHECK_EQ(longs(&w)[i], i < WRITES ? i : WRITES - 1);
    CHECK_LE(counter("ring_messages") - before, WRITES * 3 / 4);
    close_window(&w);
}
