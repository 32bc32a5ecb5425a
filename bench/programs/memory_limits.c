/* What one host can do with no MPI call in the way. Cases: memcpy_BYTES, sum_BYTES (a vectorised loop over doubles),
 * atomic (one uncontended fetch-and-add), hand_over (a cache line from one rank's core to the other's). */
#include "harness.h"
#include <stdatomic.h>

enum { MOST_BYTES = 16 << 20, BATCHES = 5 };
static const double BATCH_SECONDS = 0.003;

static double *from, *into;
static size_t words;
static _Atomic long *line;
static long turn;
static void (*steps)(long n);

/* Keeps the compiler from merging or dropping repeated steps. */
static void keep(void) { __asm__ volatile("" ::: "memory"); }

static void copy(long n) {
    for (; n > 0; n--, keep()) memcpy(into, from, words * sizeof *into);
}

static void add_arrays(double *restrict sums, const double *restrict addends, size_t count) {
    for (size_t i = 0; i < count; i++) sums[i] += addends[i];
}

static void sum(long n) {
    for (; n > 0; n--, keep()) add_arrays(into, from, words);
}

static void fetch_add(long n) {
    for (; n > 0; n--) atomic_fetch_add(line, 1);
}

/* A step is there and back: two hand-overs. */
static void take_turns(long n) {
    for (; n > 0; n--, turn += 2) {
        while (atomic_load_explicit(line, memory_order_acquire) != turn + rank) continue;
        atomic_store_explicit(line, turn + rank + 1, memory_order_release);
    }
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (rank == ORIGIN || steps == take_turns) steps(n);
    return origin_seconds_since(start);
}

static void run_on_arrays(const char *name, void (*loop)(long), long bytes) {
    steps = loop;
    words = bytes / sizeof *into;
    fill(from, words, 1);
    fill(into, words, 0);
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    report(name, result.ns, rank != ORIGIN || all_equal(into, words, loop == sum ? result.steps : 1));
}

static void run_on_line(const char *name, void (*loop)(long), int increments) {
    steps = loop;
    turn = 0;
    if (rank == ORIGIN) *line = 0;
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    MPI_Barrier(MPI_COMM_WORLD);
    report(name, result.ns / increments, *line == result.steps * increments);
}

int main(int argc, char **argv) {
    MPI_Aint size;
    int unit;
    long bytes;
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    from = pages(MOST_BYTES);
    into = pages(MOST_BYTES);
    MPI_Win_allocate_shared(PAGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &line, &win);
    MPI_Win_shared_query(win, ORIGIN, &size, &unit, &line);
    line += PAGE / sizeof *line / 2; /* away from whatever the host keeps beside the window */
    announce_component();
    for (int a = FIRST_CASE; a < argc; a++) {
        const char *name = argv[a];
        if ((bytes = number_after("memcpy_", name, MOST_BYTES))) run_on_arrays(name, copy, bytes);
        else if ((bytes = number_after("sum_", name, MOST_BYTES))) run_on_arrays(name, sum, bytes);
        else if (!strcmp(name, "atomic")) run_on_line(name, fetch_add, 1);
        else if (!strcmp(name, "hand_over")) run_on_line(name, take_turns, 2);
        else refuse("unknown case", name);
    }
    return finish();
}
