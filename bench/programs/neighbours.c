/* Ranks 0 and 2 share a host, and rank 1 sleeps on another. Prints how many times as long an operation of rank 0 on
 * rank 2 takes in a window of all three as in a window of the two. */
#define _GNU_SOURCE
#include "fabric.h"
#include <math.h>
#include <string.h>

enum { FAR = 1, WORDS = 1024, STEPS = 2000, ROUNDS = 20, REPEATS = 3 };
enum { PUT_8, GET_8, FETCH_ADD, PUT_8K, ACC_8K, LOCK_PUT, CASES };
static const char *const names[CASES] = {"put_8", "get_8", "fetch_add", "put_8k", "acc_8k", "lock_put"};

static int rank;
static MPI_Comm pair;
static long source[WORDS] = {1};

static void step(int which, int target, MPI_Win win) {
    static long old;
    int count = which == PUT_8K || which == ACC_8K ? WORDS : 1;
    if (which == LOCK_PUT) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    if (which == GET_8) MPI_Get(&old, 1, MPI_LONG, target, 0, 1, MPI_LONG, win);
    else if (which == FETCH_ADD) MPI_Fetch_and_op(source, &old, MPI_LONG, target, 0, MPI_SUM, win);
    else if (which == ACC_8K) MPI_Accumulate(source, count, MPI_LONG, target, 0, count, MPI_LONG, MPI_SUM, win);
    else MPI_Put(source, count, MPI_LONG, target, 0, count, MPI_LONG, win);
    if (which == LOCK_PUT) MPI_Win_unlock(target, win);
    else MPI_Win_flush(target, win);
}

/* Lowers each of `best` to the time of the quickest round. */
static void time_cases(MPI_Comm comm, int is_created, double *best) {
    static long own[WORDS];
    long *memory = own;
    int target;
    MPI_Win win;
    MPI_Comm_size(comm, &target), target--;
    if (is_created) MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, comm, &win);
    else MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &memory, &win);
    check_component(win, 1);
    for (int which = 0; rank == 0 && which < CASES; which++) {
        if (which != LOCK_PUT) MPI_Win_lock_all(0, win);
        for (int round = 0; round < ROUNDS; round++) {
            double start = MPI_Wtime();
            for (int i = 0; i < STEPS; i++) step(which, target, win);
            best[which] = fmin(best[which], MPI_Wtime() - start);
        }
        if (which != LOCK_PUT) MPI_Win_unlock_all(win);
    }
    if (rank != FAR) MPI_Barrier(pair);
    if (rank == 2) CHECK_EQ(memory[0], 1);
    sleepy_barrier(comm);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank == FAR, rank, &pair);
    for (int is_created = 0; is_created < 2; is_created++) {
        double alone[CASES], spanning[CASES];
        for (int which = 0; which < CASES; which++) alone[which] = spanning[which] = INFINITY;
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            if (rank != FAR) time_cases(pair, is_created, alone);
            sleepy_barrier(MPI_COMM_WORLD);
            time_cases(MPI_COMM_WORLD, is_created, spanning);
        }
        for (int which = 0; rank == 0 && which < CASES; which++)
            printf("%s_%s %.2f\n", is_created ? "ring" : "mapped", names[which], spanning[which] / alone[which]);
    }
    MPI_Finalize();
    return 0;
}
