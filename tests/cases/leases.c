/* Shared locks under a lease: they need no other rank, and they still exclude writers. */
#include "observe.h"
#include "window.h"

/* So many shared locks are enough for a lease, even after exclusive locks and a few lost leases. */
enum { MANY_LOCKS = 600, COUNTED_LOCKS = 20 };

static void empty_epochs(const struct window *w, int target, bool all, int count)
{
    for (int i = 0; i < count; i++) {
        all ? MPI_Win_lock_all(0, w->win) : MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
        all ? MPI_Win_unlock_all(w->win) : MPI_Win_unlock(target, w->win);
    }
}

/* The ranks take turns, since a rank's try fails while another's is under way. */
static void earn_leases(const struct window *w, bool all)
{
    for (int rank = 0; rank < ranks; rank++) {
        long before = counter("leases");
        barrier();
        if (rank != me) continue;
        for (int i = 0; i < MANY_LOCKS && counter("leases") == before; i++) empty_epochs(w, right, all, 1);
        CHECK_EQ(counter("leases"), before + 1);
    }
    barrier();
}

static void write_exclusively(const struct window *w, int target, long value)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
    store_long(w, target, 0, value);
    MPI_Win_unlock(target, w->win);
}

static long traffic(void) { return counter("message_messages") + counter("nic_atomics"); }

#define WITH_LEASES "shm tcp rdma-shm mixed rdma-cpu two-hosts soft-nic two-adapters"

TEST(shared_locks_send_nothing, .flavors = CREATE | ALLOCATE, .min_ranks = 2, .settings = WITH_LEASES)
{
    for (int round = 0; round < 4; round++) {
        bool all = round & 1, is_filled = round & 2;
        doing("lock_all %d, filled under exclusive locks %d", all, is_filled);
        struct window w = OPEN_WINDOW(sizeof(long));
        if (is_filled) write_exclusively(&w, right, 1);
        earn_leases(&w, all);
        long before = traffic();
        empty_epochs(&w, left, false, COUNTED_LOCKS);
        empty_epochs(&w, left, true, COUNTED_LOCKS);
        CHECK_EQ(traffic(), before);
        barrier();
        close_window(&w);
    }
}

/* Rank 1 holds rank 0 and stays outside MPI until a writer has had rank 1. That writer must then wait for rank 0. */
TEST(a_writer_waits_only_for_its_own_target, .flavors = CREATE | ALLOCATE, .min_ranks = 2, .settings = WITH_LEASES)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    earn_leases(&w, false);
    if (me == 1) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    barrier();
    if (me == 0) {
        long before = counter("adopted_locks");
        write_exclusively(&w, 1, 1);
        CHECK_EQ(counter("adopted_locks"), before + 1);
        raise_signal("written");
        write_exclusively(&w, 0, 2);
    } else if (me == 1) {
        CHECK(await_signal("written", 20));
        for (double end = now() + 0.01; now() < end;) CHECK_EQ(load_long(&w, 0, 0), 0);
        MPI_Win_unlock(0, w.win);
    }
    barrier();
    CHECK_EQ(longs(&w)[0], me < 2 ? 2 - me : 0);
    close_window(&w);
}

TEST(a_writer_waits_for_lock_all, .flavors = CREATE | ALLOCATE, .min_ranks = 2, .settings = WITH_LEASES)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    earn_leases(&w, true);
    if (me == 1) MPI_Win_lock_all(0, w.win);
    barrier();
    if (me == 0) write_exclusively(&w, 0, 1);
    if (me == 1) {
        for (double end = now() + 0.01; now() < end;) CHECK_EQ(load_long(&w, 0, 0), 0);
        MPI_Win_unlock_all(w.win);
    }
    barrier();
    CHECK_EQ(longs(&w)[0], me == 0);
    close_window(&w);
}

/* Each new window starts with leases, so the writer's evictions race with the readers' locks and unlocks. */
TEST(evictions_race_with_readers, .min_ranks = 2, .settings = WITH_LEASES)
{
    for (long round = 0; round < scaled(30); round++) {
        struct window w = OPEN_WINDOW(sizeof(long));
        bool all = round % 3 == 0;
        earn_leases(&w, all);
        if (me == 0) {
            empty_epochs(&w, 0, false, round);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
            for (int step = 0; step < 100; step++) store_long(&w, 0, 0, 1);
            store_long(&w, 0, 0, 2);
            MPI_Win_unlock(0, w.win);
        }
        for (long seen = 0; seen != 2;) {
            all ? MPI_Win_lock_all(0, w.win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
            seen = load_long(&w, 0, 0);
            CHECK(seen != 1);
            all ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(0, w.win);
        }
        close_window(&w);
    }
}

/* Rank 0 locks only itself, but must first end the lease of rank 1, which is outside MPI. */
TEST(a_lease_keeps_the_progress_thread, .flavors = CREATE, .ranks = 2, .settings = "tcp", .alone = true)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    earn_leases(&w, false);
    MPI_Info info = make_info("osc_ucx_async_progress=false");
    MPI_Win_set_info(w.win, info);
    MPI_Info_free(&info);
    barrier();
    if (me == 1) sleep_seconds(2);
    double start = MPI_Wtime();
    if (me == 0) write_exclusively(&w, 0, 1);
    CHECK(MPI_Wtime() - start < 1.5);
    close_window(&w);
}
