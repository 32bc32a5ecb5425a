/* On the software adapter, all other ranks add to one counter in a small window of rank 1. Prints the round trips of one
 * fetch-and-add, with rank 1 inside MPI and outside it. */
#define _GNU_SOURCE
#include "fabric.h"
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { TARGET = 1, STEPS = 12, AWAY_TRIPS = 400 };

/* Replaces the C library's, as in round_trips.c. */
int sched_yield(void) { return usleep(10); }

int main(int argc, char **argv) {
    int rank, ranks;
    long *counter, one = 1, old;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    prctl(PR_SET_TIMERSLACK, 1000);
    double trip = atof(getenv("SOFT_NIC_TRIP_NS")) / 1e9, seconds[2];
    MPI_Win_allocate(sizeof *counter, sizeof *counter, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &win);
    check_component(win, !strcmp(argv[1], "ours"));
    *counter = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Fetch_and_op(&one, &old, MPI_LONG, TARGET, 0, MPI_NO_OP, win); /* connects */
    MPI_Win_flush(TARGET, win);
    for (int is_away = 0; is_away < 2; is_away++) {
        sleepy_barrier(MPI_COMM_WORLD);
        if (rank == TARGET && is_away) usleep(AWAY_TRIPS * trip * 1e6);
        double start = MPI_Wtime();
        for (int step = 0; rank != TARGET && step < STEPS; step++) {
            MPI_Fetch_and_op(&one, &old, MPI_LONG, TARGET, 0, MPI_SUM, win);
            MPI_Win_flush(TARGET, win);
        }
        seconds[is_away] = MPI_Wtime() - start;
    }
    MPI_Win_unlock_all(win);
    sleepy_barrier(MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, seconds, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == TARGET) CHECK_EQ(*counter, 2 * STEPS * (ranks - 1));
    if (rank == 0) printf("counter_%d_origins %.1f(%.1f)\n", ranks - 1, seconds[0] / trip / STEPS, seconds[1] / trip / STEPS);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
