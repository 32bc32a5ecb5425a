/* The first lock, accumulate and unlock on a target that sleeps outside MPI. Case: asleep_SECONDS.
 * Also prints target_cpu: the CPU time of all the target's threads, in nanoseconds for each second of the sleep. */
#include "harness.h"
#include <unistd.h>

enum { MOST_SECONDS = 60, FALL_ASLEEP_MICROSECONDS = 50000 };
static const double ADDEND = 2.5;

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static double sleep_and_count_cpu(unsigned seconds) {
    double start = cpu_ns();
    for (unsigned left = seconds; left;) left = sleep(left);
    return (cpu_ns() - start) / seconds;
}

static double time_epoch(void) {
    usleep(FALL_ASLEEP_MICROSECONDS);
    double start = MPI_Wtime();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    MPI_Accumulate(&ADDEND, 1, MPI_DOUBLE, TARGET, start_of[TARGET], 1, MPI_DOUBLE, MPI_SUM, win);
    MPI_Win_unlock(TARGET, win);
    return (MPI_Wtime() - start) * 1e9;
}

static void run(const char *name, const double *exposed) {
    long seconds = number_after("asleep_", name, MOST_SECONDS);
    if (!seconds) refuse("unknown case", name);
    clear_window(sizeof *exposed);
    double epoch_ns = rank == ORIGIN ? time_epoch() : 0;
    double target_cpu = rank == TARGET ? sleep_and_count_cpu(seconds) : 0;
    MPI_Bcast(&target_cpu, 1, MPI_DOUBLE, TARGET, MPI_COMM_WORLD);
    begin_local_access();
    int right = rank != TARGET || *exposed == ADDEND;
    end_local_access();
    report("target_cpu", target_cpu, right);
    report(name, epoch_ns, right);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    const double *exposed = open_window(argv[1], PAGE);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a], exposed);
    return finish();
}
