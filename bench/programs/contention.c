/* Four ranks increment one word of rank 0. Cases: one_counter (fetch_and_op), one_lock (get and put under an
 * exclusive lock). The time is per increment. Every rank makes as many, so starving one gains nothing. */
#include "harness.h"

enum { RANKS = 4, OWNER = 0, BATCHES = 3 };
static const double BATCH_SECONDS = 0.04;

static int64_t *counter;
static int64_t (*increment)(void); /* returns the value that it replaced */
static uint64_t sum_of_replaced;

static int64_t by_fetch_and_op(void) {
    int64_t one = 1, old;
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, OWNER, start_of[OWNER], MPI_SUM, win);
    MPI_Win_flush(OWNER, win);
    return old;
}

static int64_t under_lock(void) {
    int64_t old;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, win);
    MPI_Get(&old, 1, MPI_INT64_T, OWNER, start_of[OWNER], 1, MPI_INT64_T, win);
    MPI_Win_flush(OWNER, win);
    int64_t next = old + 1;
    MPI_Put(&next, 1, MPI_INT64_T, OWNER, start_of[OWNER], 1, MPI_INT64_T, win);
    MPI_Win_unlock(OWNER, win);
    return old;
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < n; i++) sum_of_replaced += increment();
    MPI_Barrier(MPI_COMM_WORLD);
    return origin_seconds_since(start);
}

static void run(const char *name) {
    if (!strcmp(name, "one_counter")) increment = by_fetch_and_op;
    else if (!strcmp(name, "one_lock")) increment = under_lock;
    else refuse("unknown case", name);
    clear_window(sizeof *counter);
    sum_of_replaced = 0;

    if (increment == by_fetch_and_op) MPI_Win_lock_all(0, win);
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    if (increment == by_fetch_and_op) MPI_Win_unlock_all(win);

    /* The values replaced must add up to 0 + 1 + ... + (total - 1). */
    int64_t total = result.steps * RANKS;
    MPI_Allreduce(MPI_IN_PLACE, &sum_of_replaced, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    begin_local_access();
    int right = rank != OWNER || (*counter == total && sum_of_replaced == (uint64_t)total / 2 * (total - 1));
    end_local_access();
    report(name, result.ns / RANKS, right);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, RANKS);
    counter = open_window(argv[1], PAGE);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
