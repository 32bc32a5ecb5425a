/* Stall reports: the holder of a lock, the ranks that are late, and deadlocks. */
#include "window.h"

#include <fcntl.h>
#include <osc_ucx_notify.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define STALLING .flavors = ALLOCATE, .settings = "shm tcp", .env = "OMPI_MCA_osc_ucx_stall_seconds=0.2"

/* All ranks write their stderr to one file, so that a late rank can stay away until it has been named. */
static int log_file, real_stderr;

static void begin_log(void)
{
    static int logs;
    char path[4096];
    snprintf(path, sizeof path, "%s/stalls-%d", getenv("TEST_SCRATCH"), logs++);
    log_file = open(path, O_RDWR | O_CREAT | O_APPEND, 0600);
    real_stderr = dup(STDERR_FILENO);
    CHECK(log_file >= 0 && real_stderr >= 0);
    dup2(log_file, STDERR_FILENO);
}

static const char *read_log(void)
{
    static char text[1 << 16];
    ssize_t length = pread(log_file, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

static void end_log(void)
{
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    close(log_file);
}

/* Stays outside MPI. */
static void await_log(const char *part)
{
    for (double end = now() + 20; !strstr(read_log(), part); sleep_seconds(0.005))
        if (now() > end) {
            const char *text = read_log();
            end_log();
            CHECK_TEXT(text, part);
        }
}

static struct window open_logged(void)
{
    begin_log();
    return OPEN_WINDOW(sizeof(long));
}

static void close_logged(struct window *w)
{
    close_window(w);
    const char *text = read_log();
    end_log();
    if (strstr(text, "deadlock")) FAIL("a wait that ended was called a deadlock: %s", text);
}

static void hold(const struct window *w, int type, int target)
{
    /* site: lock */
    MPI_Win_lock(type, target, 0, w->win);
    MPI_Win_flush(target, w->win);
}

static void stall_on_holders(int type, bool holds, const char *line)
{
    struct window w = open_logged();
    if (holds) hold(&w, type, 1);
    barrier();
    if (holds) await_log(line);
    if (me == 0) hold(&w, MPI_LOCK_EXCLUSIVE, 1);
    if (holds || me == 0) MPI_Win_unlock(1, w.win);
    barrier();
    close_logged(&w);
}

TEST(the_holder_of_a_lock_is_named, STALLING, .ranks = 4)
{
    stall_on_holders(MPI_LOCK_EXCLUSIVE, me == 2, "the lock of rank 1, held exclusively by rank 2\n");
    stall_on_holders(MPI_LOCK_SHARED, me >= 2, "the lock of rank 1, held shared by ranks 2-3\n");
}

TEST(lock_all_is_named_as_holder_and_as_waiter, STALLING, .ranks = 4)
{
    struct window w = open_logged();
    if (me == 3) MPI_Win_lock_all(0, w.win);
    barrier();
    if (me == 3) await_log("the lock of rank 1, held shared by rank 3\n"), MPI_Win_unlock_all(w.win);
    if (me == 2) hold(&w, MPI_LOCK_EXCLUSIVE, 1);
    barrier();
    if (me == 2) await_log("MPI_Win_lock_all, while rank 2 holds an exclusive lock\n"), MPI_Win_unlock(1, w.win);
    if (me == 0) MPI_Win_lock_all(0, w.win), MPI_Win_unlock_all(w.win);
    barrier();
    close_logged(&w);
}

/* A lock that rides on a message is awaited in the next lock call, whatever its window. */
TEST(the_window_of_the_awaited_lock_is_named, STALLING, .ranks = 4)
{
    begin_log();
    struct window w = OPEN_WINDOW(sizeof(long), .info = "osc_ucx_eager_locks=false"), other = OPEN_WINDOW(sizeof(long));
    MPI_Win_set_name(other.win, "other");
    if (me == 2) hold(&w, MPI_LOCK_EXCLUSIVE, 1);
    barrier();
    if (me == 2) await_log("'under test', waiting for the lock of rank 1, held exclusively by rank 2\n");
    if (me == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        hold(&other, MPI_LOCK_SHARED, 3);
        MPI_Win_unlock(3, other.win);
    }
    if (me == 0 || me == 2) MPI_Win_unlock(1, w.win);
    barrier();
    close_window(&other);
    close_logged(&w);
}

TEST(one_rank_names_all_that_are_late_for_a_fence, STALLING, .ranks = 4)
{
    struct window w = open_logged();
    MPI_Win_fence(0, w.win);
    if (me % 2 == 0) await_log("waiting for MPI_Win_fence from ranks 0, 2; so is rank 3\n");
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    close_logged(&w);
}

TEST(a_rank_that_is_late_for_a_free_is_named, STALLING, .ranks = 4)
{
    begin_log();
    MPI_Win win;
    void *base;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    check_served(win);
    if (me == 2) await_log("waiting for MPI_Win_free from rank 2; so are ranks 1, 3\n");
    MPI_Win_free(&win);
    end_log();
}

TEST(missing_posts_and_completes_are_named, STALLING, .ranks = 4)
{
    struct window w = open_logged();
    MPI_Group first = group_of(1, (int[]){0}), rest = group_of(3, (int[]){1, 2, 3});
    if (me == 0) {
        MPI_Win_start(rest, 0, w.win);
        MPI_Win_complete(w.win);
        MPI_Win_post(rest, 0, w.win);
        MPI_Win_wait(w.win);
    } else {
        if (me != 2) await_log("waiting for MPI_Win_post from ranks 1, 3\n");
        MPI_Win_post(first, 0, w.win);
        MPI_Win_wait(w.win);
        if (me == 2) await_log("waiting for MPI_Win_complete from rank 2\n");
        MPI_Win_start(first, 0, w.win);
        MPI_Win_complete(w.win);
    }
    MPI_Group_free(&first);
    MPI_Group_free(&rest);
    close_logged(&w);
}

/* Rank 0 issues more than can be kept until a post. */
TEST(an_operation_waits_for_one_post, .flavors = ALLOCATE, .ranks = 3, .settings = "shm",
     .env = "OMPI_MCA_osc_ucx_stall_seconds=0.2")
{
    struct window w = open_logged();
    MPI_Group first = group_of(1, (int[]){0}), rest = group_of(2, (int[]){1, 2});
    static const long one = 1;
    if (me == 0) {
        MPI_Win_start(rest, 0, w.win);
        for (int i = 0; i < 1 << 19; i++) MPI_Accumulate(&one, 1, MPI_LONG, 2, 0, 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_complete(w.win);
    } else {
        await_log("waiting for MPI_Win_post from rank 2\n");
        MPI_Win_post(first, 0, w.win);
        MPI_Win_wait(w.win);
    }
    MPI_Group_free(&first);
    MPI_Group_free(&rest);
    close_logged(&w);
}

/* Each holds a lock and waits for the next, but the last only computes. */
TEST(a_chain_of_waits_is_no_deadlock, STALLING, .ranks = 4)
{
    struct window w = open_logged();
    hold(&w, MPI_LOCK_EXCLUSIVE, me);
    barrier();
    if (me == 3) {
        await_log("the lock of rank 1, held exclusively by rank 1\n");
        sleep_seconds(0.3);
    } else {
        hold(&w, MPI_LOCK_EXCLUSIVE, right);
        MPI_Win_unlock(right, w.win);
    }
    MPI_Win_unlock(me, w.win);
    close_logged(&w);
}

TEST(a_rank_that_cannot_answer_is_named, .flavors = ALLOCATE, .ranks = 2, .settings = "tcp",
     .env = "OMPI_MCA_osc_ucx_stall_seconds=0.2 " WITHOUT_THREAD)
{
    struct window w = open_logged();
    if (me == 1) raise_signal("away");
    if (me == 1) await_log("; rank 1 does not answer");
    else CHECK(await_signal("away", 60));
    hold(&w, MPI_LOCK_SHARED, 1);
    MPI_Win_unlock(1, w.win);
    close_logged(&w);
}

/* Rank 1 stays outside MPI until rank 0 has said that it polls at `line` of this file. */
static void await_polling(int line, const char *what)
{
    char expected[256];
    snprintf(expected, sizeof expected, " s at stalls.c:%d on window 'under test', polling %s", line, what);
    await_log(expected);
}

/* Reads the second word of `target` in one of several ways, each of which sets `line`. */
#define AT_LINE(call) (*line = __LINE__, call)
static long poll_once(const struct window *w, enum call call, int target, int *line)
{
    long found = -1, zero = 0;
    MPI_Aint place = at(w, target, sizeof(long));
    MPI_Request request = MPI_REQUEST_NULL;
    if (call == GET) AT_LINE(MPI_Get(&found, 1, MPI_LONG, target, place, 1, MPI_LONG, w->win));
    if (call == RGET) AT_LINE(MPI_Rget(&found, 1, MPI_LONG, target, place, 1, MPI_LONG, w->win, &request));
    if (call == FETCH_AND_OP) AT_LINE(MPI_Fetch_and_op(NULL, &found, MPI_LONG, target, place, MPI_NO_OP, w->win));
    if (call == COMPARE_AND_SWAP) AT_LINE(MPI_Compare_and_swap(&zero, &zero, &found, MPI_LONG, target, place, w->win));
    if (call == RGET) MPI_Wait(&request, MPI_STATUS_IGNORE);
    else MPI_Win_flush(target, w->win);
    return found;
}

TEST(polling_one_word_is_a_stall, STALLING, .ranks = 2)
{
    const enum call calls[] = {FETCH_AND_OP, GET, RGET, COMPARE_AND_SWAP};
    for (int i = 0; i < LENGTH(calls); i++) {
        begin_log();
        struct window w = OPEN_WINDOW(2 * sizeof(long));
        int line, target = i != 0;
        char what[128];
        snprintf(what, sizeof what, "the word at displacement 8 of rank %d, which has been 0x0 in", target);
        doing("%s", call_names[calls[i]]);
        MPI_Win_lock_all(0, w.win);
        poll_once(&w, calls[i], target, &line);
        if (me == 1) await_polling(line, what), fetch_long(&w, target, 1, MPI_REPLACE, 1);
        while (!poll_once(&w, calls[i], target, &line)) continue;
        MPI_Win_unlock_all(w.win);
        close_logged(&w);
    }
}

TEST(polling_for_a_complete_is_a_stall, STALLING, .ranks = 2)
{
    struct window w = open_logged();
    MPI_Group other = group_of(1, &right);
    if (me == 0) MPI_Win_post(other, 0, w.win);
    for (int is_over = me != 0; !is_over;) MPI_Win_test(w.win, &is_over);
    if (me == 1) await_polling(__LINE__ - 1, "for MPI_Win_complete");
    if (me == 1) MPI_Win_start(other, 0, w.win), MPI_Win_complete(w.win);
    MPI_Group_free(&other);
    close_logged(&w);
}

TEST(polling_a_counter_is_a_stall, STALLING, .ranks = 2)
{
    struct window w = open_logged();
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 2);
    MPI_Win_lock_all(0, w.win);
    for (MPI_Count value = me; !value;) MPIX_Win_get_notify_value(w.win, 1, &value);
    if (me == 1) await_polling(__LINE__ - 1, "its counter 1, which has been 0 in");
    if (me == 1) MPIX_Put_notify(w.base, 1, MPI_LONG, 0, 0, 1, MPI_LONG, 1, w.win);
    MPI_Win_unlock_all(w.win);
    close_logged(&w);
}

/* Each loop reads one word for longer than a stall lasts: one that changes, one between puts, and one between work. */
TEST(a_loop_that_gets_on_is_no_stall, .flavors = ALLOCATE, .ranks = 1, .settings = "shm",
     .env = "OMPI_MCA_osc_ucx_stall_seconds=0.05")
{
    struct window w = open_logged(), other = OPEN_WINDOW(sizeof(long));
    MPI_Win_lock_all(0, w.win), MPI_Win_lock_all(0, other.win);
    for (double end = now() + 0.15; now() < end;) fetch_long(&w, 0, 0, MPI_SUM, 1);
    for (double end = now() + 0.15; now() < end;) store_long(&other, 0, 0, load_long(&w, 0, 0));
    for (double end = now() + 0.15; now() < end; load_long(&w, 0, 0))
        for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2000;) continue;
    MPI_Win_unlock_all(w.win), MPI_Win_unlock_all(other.win);
    close_window(&other);
    close_window(&w);
    const char *text = read_log();
    end_log();
    if (strstr(text, "polling")) FAIL("%s", text);
}

/* The rest is for runner/stalls.py. */

/* Rank 1 computes. Rank 3 shares its lock and waits for rank 0, but is not what keeps rank 0 from that lock. */
TEST(a_request_that_lies_unread_is_no_deadlock, .scripted = true)
{
    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, me == 0 || me == 3, me, &pair);
    struct window w = open_logged(), halo = OPEN_WINDOW(sizeof(long), .comm = pair);
    if (me == 3) hold(&w, MPI_LOCK_SHARED, 1);
    barrier();
    if (me == 1) {
        raise_signal("away");
        await_log("the lock of rank 1; rank 1 does not answer");
        sleep_seconds(0.5);
    }
    if (me == 0) {
        CHECK(await_signal("away", 60));
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        hold(&w, MPI_LOCK_SHARED, 0);
        MPI_Win_unlock(0, w.win);
        MPI_Win_unlock(1, w.win);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, halo.win);
    if (me == 3) MPI_Win_unlock(1, w.win);
    close_window(&halo);
    MPI_Comm_free(&pair);
    close_logged(&w);
}

TEST(many_wait_for_one, .scripted = true)
{
    struct window w = open_logged();
    barrier();
    if (me == 5) {
        await_log("stalled");
        sleep_seconds(0.5);
        fputs(read_log(), stdout);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    close_logged(&w);
}

/* Nothing ends a deadlock, so a thread prints the log and ends the job. */

static void *end_after_deadlock(void *unused)
{
    await_log("deadlock");
    sleep_seconds(0.3);
    fputs(read_log(), stdout);
    fflush(stdout);
    _exit(3);
    return unused;
}

static struct window open_for_deadlock(void)
{
    pthread_t thread;
    struct window w = open_logged();
    if (me == 0) CHECK_EQ(pthread_create(&thread, NULL, end_after_deadlock, NULL), 0);
    return w;
}

TEST(cycle_of_locks, .scripted = true)
{
    struct window w = open_for_deadlock();
    hold(&w, MPI_LOCK_EXCLUSIVE, right);
    barrier();
    hold(&w, MPI_LOCK_EXCLUSIVE, left);
    FAIL("two ranks hold an exclusive lock");
}

/* No thread ends this one. */
TEST(unattended_cycle_of_locks, .scripted = true)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    hold(&w, MPI_LOCK_EXCLUSIVE, me);
    barrier();
    hold(&w, MPI_LOCK_EXCLUSIVE, right);
    FAIL("two ranks hold an exclusive lock");
}

static void *unlock_after_deadlock(void *window)
{
    await_log("deadlock");
    /* An abort would follow the line at once. */
    sleep_seconds(0.1);
    MPI_Win_unlock(0, ((struct window *)window)->win);
    return NULL;
}

TEST(cycle_that_a_thread_ends, .scripted = true, .threads = true)
{
    pthread_t thread;
    struct window first = open_logged(), second = OPEN_WINDOW(sizeof(long));
    struct window *held = me == 0 ? &first : &second, *wanted = me == 0 ? &second : &first;
    hold(held, MPI_LOCK_EXCLUSIVE, 0);
    barrier();
    if (me == 0) CHECK_EQ(pthread_create(&thread, NULL, unlock_after_deadlock, held), 0);
    hold(wanted, MPI_LOCK_EXCLUSIVE, 0);
    MPI_Win_unlock(0, wanted->win);
    if (me == 0) pthread_join(thread, NULL);
    else MPI_Win_unlock(0, held->win);
    close_window(&second);
    close_window(&first);
    end_log();
}

/* Rank 2 takes its lock into a fence of another window, which rank 1 cannot reach. That window's ranks are reversed. */
TEST(cycle_through_a_fence, .scripted = true)
{
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -me, &reversed);
    struct window w = open_for_deadlock(), halo = OPEN_WINDOW(sizeof(long), .comm = reversed);
    MPI_Win_set_name(halo.win, "halo");
    if (me == 2) hold(&w, MPI_LOCK_SHARED, 0);
    barrier();
    if (me == 1) hold(&w, MPI_LOCK_EXCLUSIVE, 0);
    /* site: fence */
    MPI_Win_fence(0, halo.win);
    FAIL("the fence has ended without rank 1");
}
