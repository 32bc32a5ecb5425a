/* Jobs with one planted problem each, and jobs with none. runner/reports.py judges what the report says of them,
 * and finds the lines that it must name by their "site" comments. */
#include "window.h"

#include <osc_ucx_notify.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define WORDS 4096

/* The problem goes on until then, so that it outweighs the making of the window however busy the machine is. */
static double deadline;

static struct window open_planted(const char *name)
{
    double start = now();
    struct window w = OPEN_WINDOW(WORDS * sizeof(long));
    MPI_Win_set_name(w.win, name);
    barrier();
    deadline = now() + 0.3 + 3 * (now() - start);
    return w;
}

static bool goes_on(long round, long least) { return round < least || round % 64 != 0 || now() < deadline; }

static void compute_until(double end)
{
    while (now() < end) continue;
}

TEST(hot_counter, .scripted = true)
{
    struct window w = open_planted("tasks");
    long taken = 0;
    MPI_Win_lock_all(0, w.win);
    for (; goes_on(taken, 512); taken++) fetch_long(&w, 0, 3, MPI_SUM, 1);
    MPI_Win_unlock_all(w.win);
    taken = sum_over_ranks(taken);
    if (me == 0) CHECK_EQ(longs(&w)[3], taken);
    close_window(&w);
}

TEST(tiny_strided_puts, .scripted = true)
{
    struct window w = open_planted("matrix");
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; me == 0 && goes_on(round, 1024); round++) store_long(&w, right, 64 * round % WORDS, 7);
    MPI_Win_unlock_all(w.win);
    barrier();
    if (me == 1) CHECK_EQ(longs(&w)[64], 7);
    close_window(&w);
}

TEST(tiny_notified_puts, .scripted = true)
{
    struct window w = open_planted("matrix");
    long seven = 7;
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; me == 0 && goes_on(round, 1024); round++) {
        /* site: notified put */
        MPIX_Put_notify(&seven, 1, MPI_LONG, right, at(&w, right, 64 * round % WORDS), 1, MPI_LONG, 0, w.win);
        MPI_Win_flush(right, w.win);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Rank 0 fills rank 1's array word by word, while rank 1 polls a flag of its own. */
TEST(consecutive_puts_and_a_polled_flag, .scripted = true)
{
    struct window w = open_planted("queue");
    long seven = 7;
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; me == 0 && goes_on(round, 1024); round++) {
        /* site: consecutive put */
        MPI_Put(&seven, 1, MPI_LONG, 1, sizeof(long) * (1 + round % (WORDS - 1)), 1, MPI_LONG, w.win);
        MPI_Win_flush(1, w.win);
    }
    if (me == 0) fetch_long(&w, 1, 0, MPI_REPLACE, 1);
    for (long round = 0; me == 1 && (round < 2000 || !fetch_long(&w, 1, 0, MPI_NO_OP, 0)); round++)
        fetch_long(&w, 1, 0, MPI_NO_OP, 0);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

TEST(tiny_gets, .scripted = true)
{
    struct window w = open_planted("distances");
    long distance;
    MPI_Request request;
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; me == 0 && goes_on(round, 1024); round++) {
        MPI_Aint place = sizeof(long) * (round * round % WORDS);
        if (option("TEST_WITH_REQUESTS", 0)) {
            /* site: rget */
            MPI_Rget(&distance, 1, MPI_LONG, 1, place, 1, MPI_LONG, w.win, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            /* site: get */
            MPI_Get(&distance, 1, MPI_LONG, 1, place, 1, MPI_LONG, w.win);
            MPI_Win_flush(1, w.win);
        }
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

TEST(window_churn, .scripted = true)
{
    static long memory, result;
    for (int round = 0; round < 2000; round++) {
        MPI_Win win;
        /* site: churn */
        MPI_Win_create(&memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win);
        MPI_Get(&result, 1, MPI_LONG, me, 0, 1, MPI_LONG, win);
        MPI_Win_unlock(me, win);
        MPI_Win_free(&win);
    }
}

TEST(blocks_into_private_memory, .scripted = true)
{
    static long memory[WORDS], block[WORDS];
    MPI_Win win;
    double start = now();
    /* site: private memory */
    MPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_name(win, "blocks");
    deadline = now() + 0.2 + 3 * (now() - start);
    MPI_Win_lock_all(0, win);
    for (long round = 0; goes_on(round, 64); round++) {
        MPI_Accumulate(block, WORDS, MPI_LONG, right, 0, WORDS, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush(right, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

/* Each rank makes 100 puts in a window that it never frees. */
static void work_without_end(void)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    MPI_Win_lock_all(0, w.win);
    for (long value = 0; value < 100; value++) store_long(&w, right, 0, value);
    barrier();
}

/* Stays outside MPI until the file has both ranks' puts. */
static void await_snapshots(void)
{
    for (int found = 0; found < 2; sleep_seconds(0.005)) {
        static char text[1 << 16];
        FILE *file = fopen(getenv("OMPI_MCA_osc_ucx_report_file"), "r");
        CHECK(file);
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
        found = 0;
        for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
            found += strstr(line, "\"operations\":100,") != NULL;
    }
}

TEST(ends_by_abort, .scripted = true)
{
    work_without_end();
    await_snapshots();
    if (me == 0) MPI_Abort(MPI_COMM_WORLD, 5);
    pause();
}

static void on_termination(int number)
{
    static const char line[] = "the program's handler ran\n";
    if (number == SIGTERM && write(STDOUT_FILENO, line, sizeof line - 1) > 0) raise(SIGKILL);
}

TEST(ends_by_signals, .scripted = true)
{
    signal(SIGTERM, on_termination);
    work_without_end();
    await_snapshots();
    kill(getpid(), SIGTERM);
    pause();
}

/* It waits for no snapshot, since the exit writes one. */
TEST(ends_by_exit, .scripted = true)
{
    work_without_end();
    exit(0);
}

/* Rank 0 waits for rank 1's lock, and then for longer in the fence. */
TEST(late_for_a_fence, .scripted = true)
{
    double start = now();
    struct window w = open_planted("table");
    if (me == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    barrier();
    if (me == 0) {
        raise_signal("locking");
        /* site: lock */
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    } else {
        CHECK(await_signal("locking", 60));
        sleep_seconds(0.05);
    }
    MPI_Win_unlock(1, w.win);
    barrier();
    if (me == 1) compute_until(now() + 0.3 + 3 * (now() - start));
    /* site: fence */
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    close_window(&w);
}

TEST(computing_target, .scripted = true)
{
    compute_until(now() + 0.01); /* before any window, which is no absence */
    struct window w = open_planted("table");
    double seconds = deadline - now();
    if (me == 1) {
        raise_signal("away");
        CHECK(await_signal("asking", 60));
        compute_until(now() + seconds);
    } else if (me == 0) {
        CHECK(await_signal("away", 60));
        raise_signal("asking");
        /* site: late target */
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        CHECK_EQ(load_long(&w, 1, 0), 0);
        MPI_Win_unlock(1, w.win);
    }
    close_window(&w);
}

static atomic_bool is_over;

static void *hog(void *unused)
{
    while (!is_over) continue;
    return unused;
}

/* The target is always inside MPI, and is late only because another thread has its core. */
TEST(target_that_shares_its_core, .scripted = true)
{
    pthread_t thread;
    struct window w = open_planted("table");
    if (me == 1) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
        CHECK_EQ(pthread_create(&thread, NULL, hog, NULL), 0);
    }
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; me == 0 && goes_on(round, 256); round++) CHECK_EQ(load_long(&w, 1, 0), 0);
    MPI_Win_unlock_all(w.win);
    barrier();
    is_over = true;
    if (me == 1) pthread_join(thread, NULL);
    close_window(&w);
}

/* It has a counter, tiny puts and targets that compute, but uses each as it should. */
TEST(healthy, .scripted = true)
{
    static long halo[WORDS / 2];
    struct window w = open_planted("halo"), tasks = open_planted("tasks");
    MPI_Win_lock_all(0, tasks.win);
    MPI_Win_fence(0, w.win);
    for (int step = 0; step < 20; step++) {
        fetch_long(&tasks, 0, 0, MPI_SUM, 1);
        compute_until(now() + 0.01);
        MPI_Put(halo, LENGTH(halo), MPI_LONG, right, at(&w, right, 0), LENGTH(halo), MPI_LONG, w.win);
        for (int row = 0; row < 100; row++) put_long(&w, right, LENGTH(halo) + 16 * row, halo);
        MPI_Win_fence(step == 19 ? MPI_MODE_NOSUCCEED : 0, w.win);
    }
    MPI_Win_unlock_all(tasks.win);
    close_window(&tasks);
    close_window(&w);
}

/* Rank 0 makes no window. The others make many, reach one target each, and never free the last. */
TEST(many_windows_on_some_ranks, .scripted = true)
{
    MPI_Comm others;
    MPI_Comm_split(MPI_COMM_WORLD, me == 0 ? MPI_UNDEFINED : 0, me, &others);
    if (me == 0) return;
    int next = me % (ranks - 1);
    for (long count = 1; count <= 41; count++) {
        char name[32];
        struct window w = OPEN_WINDOW(sizeof(long), .comm = others);
        snprintf(name, sizeof name, "number %ld", count);
        MPI_Win_set_name(w.win, name);
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win);
        store_long(&w, next, 0, count);
        MPI_Win_unlock(next, w.win);
        if (count < 41) close_window(&w);
    }
}

/* Two calls move 8 bytes, eight move 32, and one has a derived type of 8000. */
TEST(every_call, .scripted = true)
{
    static long origin[1000], result[1000];
    struct window w = OPEN_WINDOW(sizeof origin * 2);
    MPI_Datatype column;
    MPI_Type_vector(1000, 1, 2, MPI_LONG, &column);
    MPI_Type_commit(&column);
    MPI_Win_lock_all(0, w.win);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        struct transfer t = plain_transfer(call, origin, result, call < FETCH_AND_OP ? 4 : 1, MPI_LONG, right, 0);
        perform(&t, w.win);
        MPI_Win_flush(right, w.win);
    }
    MPI_Put(origin, 1000, MPI_LONG, right, 0, 1, column, w.win);
    MPI_Win_unlock_all(w.win);
    MPI_Type_free(&column);
    close_window(&w);
}

/* Three puts go to a region that rank 0 can map, since it lies in an allocated window. Two go to a private one. */
TEST(mapped_and_private_regions, .scripted = true)
{
    static long private_word, seven = 7;
    long *shared_word;
    MPI_Win allocated, dynamic;
    MPI_Win_allocate(sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared_word, &allocated);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, shared_word, sizeof(long));
    MPI_Win_attach(dynamic, &private_word, sizeof(long));
    MPI_Aint addresses[] = {(MPI_Aint)shared_word, (MPI_Aint)&private_word};
    MPI_Bcast(addresses, 2, MPI_AINT, 1, MPI_COMM_WORLD);
    for (int put = 0; me == 0 && put < 5; put++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, dynamic);
        MPI_Put(&seven, 1, MPI_LONG, 1, addresses[put % 2], 1, MPI_LONG, dynamic);
        MPI_Win_unlock(1, dynamic);
    }
    MPI_Win_free(&dynamic);
    MPI_Win_free(&allocated);
}
