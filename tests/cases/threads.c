/* MPI_THREAD_MULTIPLE: any thread operates, flushes and waits on any window. */
#include "data.h"
#include "observe.h"
#include "team.h"
#include "window.h"

enum { THREADS = 3 };

static struct window common;
static _Atomic long additions;

static void check_additions_and_close(long index)
{
    barrier();
    CHECK_EQ(sum_over_ranks(longs(&common)[index]), sum_over_ranks(additions));
    additions = 0;
    close_window(&common);
}

static void mix_calls(int id)
{
    static const long one = 1;
    long round;
    for (round = 0; contending(round); round++) {
        long value = 1000 * round + id, back = -1, old;
        MPI_Request request;
        put_long(&common, right, id, &value);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, right, at(&common, right, THREADS * sizeof(long)), MPI_SUM, common.win);
        add_long(&common, (round + id) % ranks, THREADS, &one);
        round % 2 ? MPI_Win_flush(right, common.win) : MPI_Win_flush_all(common.win);
        MPI_Rget(&back, 1, MPI_LONG, right, at(&common, right, id * sizeof(long)), 1, MPI_LONG, common.win, &request);
        if (round % 3 == 0) MPI_Win_flush_local(right, common.win);
        else MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(back, value);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    additions += 2 * round;
}

static void share_one_epoch(void)
{
    common = OPEN_WINDOW((THREADS + 1) * sizeof(long));
    begin_epoch(&common, LOCK_ALL, 0);
    run_team(THREADS, mix_calls);
    end_epoch(&common, LOCK_ALL, 0);
    check_additions_and_close(THREADS);
}

TEST(one_epoch_for_all_threads, .flavors = EVERY_FLAVOR, .threads = true) { share_one_epoch(); }

static _Atomic int flushing;

/* Thread 0 leaves after a fixed number of flushes, and the others keep adding until it has. */
static void add_and_flush_all(int id)
{
    static const long one = 1;
    for (long round = 0; flushing; round++) {
        long value = round + 1;
        put_long(&common, right, id, &value);
        add_long(&common, (round + id) % ranks, THREADS, &one);
        additions++;
        MPI_Win_flush_all(common.win);
        CHECK_EQ(load_long(&common, right, id), value);
        if (id == 0 && round == scaled(100)) flushing = false;
    }
}

TEST(flush_all_ends_while_others_operate, .flavors = EVERY_FLAVOR, .threads = true)
{
    common = OPEN_WINDOW((THREADS + 1) * sizeof(long));
    flushing = true;
    begin_epoch(&common, LOCK_ALL, 0);
    run_team(THREADS, add_and_flush_all);
    end_epoch(&common, LOCK_ALL, 0);
    check_additions_and_close(THREADS);
}

TEST(one_worker_for_all_threads, .flavors = CREATE | ALLOCATE, .threads = true, .ranks = 2, .settings = "rdma-shm",
     .env = "OMPI_MCA_osc_ucx_enable_wpool_thread_multiple=false")
{
    share_one_epoch();
    CHECK_EQ(counter("workers"), 1);
}

enum { PART = 100000 };
static char *parts;

static void put_part_and_exit(int id)
{
    MPI_Put(parts + id * PART, 8, MPI_BYTE, right, at(&common, right, id * PART), 8, MPI_BYTE, common.win);
    MPI_Put(parts + id * PART + 8, PART - 8, MPI_BYTE, right, at(&common, right, id * PART + 8), PART - 8, MPI_BYTE,
            common.win);
}

TEST(closing_covers_threads_that_have_gone, .flavors = EVERY_FLAVOR, .threads = true)
{
    common = OPEN_WINDOW(THREADS * PART);
    for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
        doing("%s", epoch_names[kind]);
        parts = new_pattern(common.bytes, kind);
        begin_epoch(&common, kind, 1);
        run_team(THREADS, put_part_and_exit);
        end_epoch(&common, kind, 1);
        CHECK_PATTERN(common.base, common.bytes, kind);
        free(parts);
    }
    close_window(&common);
}

static void lock_own_target(int target)
{
    long round;
    for (round = 0; contending(round); round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, common.win);
        store_long(&common, target, 0, load_long(&common, target, 0) + 1);
        MPI_Win_unlock(target, common.win);
    }
    additions += round;
}

TEST(each_thread_locks_another_target, .flavors = EVERY_FLAVOR, .threads = true, .min_ranks = 2)
{
    common = OPEN_WINDOW(sizeof(long));
    run_team(ranks, lock_own_target);
    check_additions_and_close(0);
}

static MPI_Comm communicators[THREADS];
static _Atomic int makers_left;

static void make_windows_or_operate(int id)
{
    if (id == 0) {
        for (; makers_left > 0; additions++) fetch_long(&common, right, 0, MPI_SUM, 1);
        return;
    }
    for (long round = 0; round < scaled(12); round++) {
        struct window w = OPEN_WINDOW(sizeof(long), .comm = communicators[id], .flavor = 1 << (round + id) % 3);
        long value = 100 * round + id;
        begin_epoch(&w, round % 2 ? FENCE : PSCW, 1);
        put_long(&w, right, 0, &value);
        end_epoch(&w, round % 2 ? FENCE : PSCW, 1);
        CHECK_EQ(longs(&w)[0], value);
        close_window(&w);
    }
    makers_left--;
}

TEST(windows_come_and_go_meanwhile, .flavors = EVERY_FLAVOR, .threads = true)
{
    for (int id = 1; id < THREADS; id++) MPI_Comm_dup(MPI_COMM_WORLD, &communicators[id]);
    makers_left = THREADS - 1;
    common = OPEN_WINDOW(sizeof(long));
    begin_epoch(&common, LOCK_ALL, 0);
    run_team(THREADS, make_windows_or_operate);
    end_epoch(&common, LOCK_ALL, 0);
    check_additions_and_close(0);
    for (int id = 1; id < THREADS; id++) MPI_Comm_free(&communicators[id]);
}

static MPI_Datatype fresh_type;

static void use_fresh_type(int id)
{
    static const long ones[] = {1, 1};
    (void)id;
    MPI_Accumulate(ones, 2, MPI_LONG, right, at(&common, right, 0), 1, fresh_type, MPI_SUM, common.win);
    additions++;
}

TEST(first_use_of_a_type_at_once, .flavors = CREATE | ALLOCATE, .threads = true)
{
    common = OPEN_WINDOW(3 * sizeof(long));
    begin_epoch(&common, LOCK_ALL, 0);
    for (long round = 0; contending(round); round++) {
        MPI_Type_vector(2, 1, 2, MPI_LONG, &fresh_type);
        MPI_Type_commit(&fresh_type);
        run_team(THREADS, use_fresh_type);
        MPI_Type_free(&fresh_type);
    }
    end_epoch(&common, LOCK_ALL, 0);
    check_additions_and_close(2);
}

static void touch_and_exit(int id)
{
    static const long one = 1;
    put_long(&common, right, 1 + id, &one);
    add_long(&common, right, 0, &one);
    additions++;
}

TEST(thousand_short_lived_threads, .flavors = CREATE | ALLOCATE, .threads = true, .ranks = 2,
     .settings = "shm tcp rdma-shm soft-roce")
{
    long workers = counter("workers"), memory = 0;
    common = OPEN_WINDOW(3 * sizeof(long));
    begin_epoch(&common, LOCK_ALL, 0);
    for (int round = -50; round < 500; round++) {
        run_team(2, touch_and_exit);
        if (round % 10 == 0) MPI_Win_flush(right, common.win);
        if (round == 0) {
            memory = status_bytes("RssAnon");
            workers = counter("workers");
        }
    }
    end_epoch(&common, LOCK_ALL, 0);
    /* The two threads of a round may first overlap late, and then need a second worker. */
    long new_workers = counter("workers") - workers;
    CHECK_LE(new_workers, 1);
    CHECK_LE(status_bytes("RssAnon") - memory, (2 + 16 * new_workers) * MIB);
    check_additions_and_close(0);
}
