/* One operation and its flush, by size. Cases: put_BYTES, get_BYTES, acc_BYTES (a sum of doubles). */
#include "harness.h"

enum { MOST_BYTES = 16 << 20, ROUNDS = 5 };
static const double ROUND_SECONDS = 0.0015, AT_ORIGIN = 1, AT_TARGET = 7;

static enum { PUT, GET, ACC } operation;
static int words;
static double *exposed, *local;

static double timed(long n) {
    MPI_Aint at = start_of[TARGET];
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; rank == ORIGIN && i < n; i++) {
        if (operation == PUT) MPI_Put(local, words, MPI_DOUBLE, TARGET, at, words, MPI_DOUBLE, win);
        if (operation == GET) MPI_Get(local, words, MPI_DOUBLE, TARGET, at, words, MPI_DOUBLE, win);
        if (operation == ACC) MPI_Accumulate(local, words, MPI_DOUBLE, TARGET, at, words, MPI_DOUBLE, MPI_SUM, win);
        MPI_Win_flush(TARGET, win);
    }
    return origin_seconds_since(start);
}

static void select_case(const char *name) {
    static const char *const prefixes[] = {[PUT] = "put_", [GET] = "get_", [ACC] = "acc_"};
    for (operation = PUT; operation <= ACC; operation++)
        if ((words = number_after(prefixes[operation], name, MOST_BYTES) / sizeof(double))) return;
    refuse("unknown case", name);
}

static int arrived(long steps) {
    if (rank == ORIGIN) return all_equal(local, words, operation == GET ? AT_TARGET : AT_ORIGIN);
    const double expected[] = {[PUT] = AT_ORIGIN, [GET] = AT_TARGET, [ACC] = AT_TARGET + steps * AT_ORIGIN};
    return all_equal(exposed, words, expected[operation]);
}

static void run(const char *name) {
    select_case(name);
    begin_local_access();
    fill(exposed, words, AT_TARGET);
    fill(local, words, AT_ORIGIN);
    end_local_access();

    MPI_Win_lock_all(0, win);
    timing result = measure(timed, ROUNDS, ROUND_SECONDS);
    MPI_Win_unlock_all(win);

    begin_local_access();
    int right = arrived(result.steps);
    end_local_access();
    report(name, result.ns, right);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    local = pages(MOST_BYTES);
    exposed = open_window(argv[1], MOST_BYTES);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
