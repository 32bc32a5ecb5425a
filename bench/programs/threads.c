/* Message rate: each of N threads of rank 0 makes bursts of 8-byte puts to a page of its own. The time is per put, over
 * all threads.
 *
 * In threads_N, all go to rank 1, which waits inside MPI, and a flush ends each burst. In the other cases the targets
 * sleep outside MPI and leave their cores to the threads. threads_alone_N is otherwise the same. In targets_put_N, each
 * thread has a core and a target of its own. So it has in targets_lock_N, with an exclusive lock around every put. */
#define _GNU_SOURCE
#include "harness.h"
#include <pthread.h>
#include <unistd.h>

enum { MOST_THREADS = 64, BURST = 64, PAGE_WORDS = PAGE / 8, BATCHES = 5, NAP_MICROSECONDS = 2000, STOP = -1 };
static const double BATCH_SECONDS = 0.02;

/* The threads live for the whole case, so that no batch pays for starting one or for connecting its worker. */
static struct sender {
    _Alignas(128) pthread_t thread;
    int64_t bursts_made;
} senders[MOST_THREADS];
static pthread_barrier_t gate;
static long bursts_wanted;
static int targets_sleep, has_own_target, locks_each_put;
static cpu_set_t allowed_cpus;
static int64_t *exposed;

static int target_of(int thread) { return has_own_target ? TARGET + thread : TARGET; }

/* The scheduler may otherwise leave two threads that have just woken on one core for a whole batch. */
static void take_own_core(int thread) {
    int wanted = thread % CPU_COUNT(&allowed_cpus);
    cpu_set_t own;
    CPU_ZERO(&own);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed_cpus) && wanted-- == 0) CPU_SET(cpu, &own);
    if (sched_setaffinity(0, sizeof own, &own)) refuse("threads", "cannot bind one");
}

static void send_bursts(struct sender *self) {
    int target = target_of(self - senders);
    MPI_Aint at = start_of[target] + (self - senders) * PAGE;
    for (long n = bursts_wanted; n > 0; n--) {
        self->bursts_made++;
        for (int i = 0; i < BURST; i++) {
            if (locks_each_put) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
            MPI_Put(&self->bursts_made, 1, MPI_INT64_T, target, at + 8 * i, 1, MPI_INT64_T, win);
            if (locks_each_put) MPI_Win_unlock(target, win);
        }
        if (!locks_each_put) MPI_Win_flush(target, win);
    }
}

static void *send_batches(void *self) {
    if (has_own_target) take_own_core((struct sender *)self - senders);
    for (;;) {
        pthread_barrier_wait(&gate);
        if (bursts_wanted == STOP) return NULL;
        send_bursts(self);
        pthread_barrier_wait(&gate);
    }
}

static double timed(long n) {
    double seconds = 0;
    MPI_Request request;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == ORIGIN) {
        double start = MPI_Wtime();
        bursts_wanted = n;
        pthread_barrier_wait(&gate);
        send_bursts(&senders[0]);
        pthread_barrier_wait(&gate);
        seconds = MPI_Wtime() - start;
    }
    MPI_Ibcast(&seconds, 1, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;) {
        if (rank != ORIGIN && targets_sleep) usleep(NAP_MICROSECONDS);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    return seconds;
}

static timing measure_with_threads(int count) {
    int started = rank == ORIGIN ? count : 1;
    memset(senders, 0, sizeof senders);
    pthread_barrier_init(&gate, NULL, started);
    for (int t = 1; t < started; t++)
        if (pthread_create(&senders[t].thread, NULL, send_batches, &senders[t])) refuse("threads", "cannot start one");
    if (rank == ORIGIN && has_own_target) take_own_core(0);
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    sched_setaffinity(0, sizeof allowed_cpus, &allowed_cpus);
    bursts_wanted = STOP;
    pthread_barrier_wait(&gate);
    for (int t = 1; t < started; t++) pthread_join(senders[t].thread, NULL);
    pthread_barrier_destroy(&gate);
    return result;
}

/* Sets the variables that describe a case, and returns its number of threads. */
static int choose_case(const char *name) {
    int most_targets = ranks - 1 < MOST_THREADS ? ranks - 1 : MOST_THREADS;
    int count = number_after("targets_lock_", name, most_targets);
    locks_each_put = count > 0;
    if (!count) count = number_after("targets_put_", name, most_targets);
    has_own_target = count > 0;
    if (!count) count = number_after("threads_alone_", name, MOST_THREADS);
    targets_sleep = count > 0;
    if (!count) count = number_after("threads_", name, MOST_THREADS);
    if (!count) refuse("unknown case", name);
    return count;
}

static void run(const char *name) {
    int count = choose_case(name), right = 1;
    clear_window(MOST_THREADS * PAGE);
    if (!locks_each_put) MPI_Win_lock_all(0, win);
    timing result = measure_with_threads(count);
    if (!locks_each_put) MPI_Win_unlock_all(win);

    begin_local_access();
    for (int i = 0; i < count * PAGE_WORDS; i++)
        right &= exposed[i] == (rank == target_of(i / PAGE_WORDS) && i % PAGE_WORDS < BURST ? result.steps : 0);
    end_local_access();
    report(name, result.ns / BURST / count, right);
}

int main(int argc, char **argv) {
    init_with_threads(&argc, &argv);
    begin(argc, TWO_OR_MORE);
    if (sched_getaffinity(0, sizeof allowed_cpus, &allowed_cpus)) refuse("threads", "cannot read the allowed CPUs");
    exposed = open_window(argv[1], MOST_THREADS * PAGE);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
