/* Message rate: each of N threads of rank 0 makes bursts of 8-byte puts to a page of its own, with a flush after each
 * burst. The time is per put, over all threads. Cases: threads_N, where the target waits inside MPI, and
 * threads_alone_N, where it sleeps outside MPI and leaves its core to the threads. */
#include "harness.h"
#include <pthread.h>
#include <unistd.h>

enum { MOST_THREADS = 64, BURST = 64, PAGE_WORDS = PAGE / 8, ROUNDS = 5, NAP_MICROSECONDS = 2000, STOP = -1 };
static const double ROUND_SECONDS = 0.03;

/* The threads live for the whole case, so that no round pays for starting one or for connecting its worker. */
static struct sender {
    _Alignas(128) pthread_t thread;
    int64_t bursts_made;
} senders[MOST_THREADS];
static pthread_barrier_t gate;
static long bursts_wanted;
static int target_sleeps;
static int64_t *exposed;

static void send_bursts(struct sender *self) {
    MPI_Aint at = start_of[TARGET] + (self - senders) * PAGE;
    for (long n = bursts_wanted; n > 0; n--) {
        self->bursts_made++;
        for (int i = 0; i < BURST; i++)
            MPI_Put(&self->bursts_made, 1, MPI_INT64_T, TARGET, at + 8 * i, 1, MPI_INT64_T, win);
        MPI_Win_flush(TARGET, win);
    }
}

static void *send_rounds(void *self) {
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
        if (rank == TARGET && target_sleeps) usleep(NAP_MICROSECONDS);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    return seconds;
}

static timing measure_with_threads(int count) {
    int started = rank == ORIGIN ? count : 1;
    memset(senders, 0, sizeof senders);
    pthread_barrier_init(&gate, NULL, started);
    for (int t = 1; t < started; t++)
        if (pthread_create(&senders[t].thread, NULL, send_rounds, &senders[t])) refuse("threads", "cannot start one");
    timing result = measure(timed, ROUNDS, ROUND_SECONDS);
    bursts_wanted = STOP;
    pthread_barrier_wait(&gate);
    for (int t = 1; t < started; t++) pthread_join(senders[t].thread, NULL);
    pthread_barrier_destroy(&gate);
    return result;
}

static void run(const char *name) {
    int count = number_after("threads_alone_", name, MOST_THREADS), right = 1;
    target_sleeps = count > 0;
    if (!count && !(count = number_after("threads_", name, MOST_THREADS))) refuse("unknown case", name);
    clear_window(MOST_THREADS * PAGE);
    MPI_Win_lock_all(0, win);
    timing result = measure_with_threads(count);
    MPI_Win_unlock_all(win);

    begin_local_access();
    for (int i = 0; rank == TARGET && i < count * PAGE_WORDS; i++)
        right &= exposed[i] == (i % PAGE_WORDS < BURST ? result.steps : 0);
    end_local_access();
    report(name, result.ns / BURST / count, right);
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    begin(argc, 2);
    if (provided != MPI_THREAD_MULTIPLE) refuse("this MPI library lacks", "MPI_THREAD_MULTIPLE");
    exposed = open_window(argv[1], MOST_THREADS * PAGE);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
