/* Repeats one call between callgrind's client requests, which leaves one profile for each case. Cases: put, get,
 * fetch_and_op, flush, and malloc, a control that shows allocations are seen. A case prints its count of calls. */
#include "harness.h"
#include <valgrind/callgrind.h>

enum { WARM_UP = 100, CALLS = 4096 };
static const int64_t STORED = 1000000, ONE = 1;

static int64_t *exposed, fetched[WARM_UP + CALLS];
static MPI_Aint at;

static void put(int i) { MPI_Put(&ONE, 1, MPI_INT64_T, TARGET, at + 8 * i, 1, MPI_INT64_T, win); }
static void get(int i) { MPI_Get(&fetched[i], 1, MPI_INT64_T, TARGET, at + 8 * i, 1, MPI_INT64_T, win); }
static void fetch_and_op(int i) { MPI_Fetch_and_op(&ONE, &fetched[i], MPI_INT64_T, TARGET, at + 8 * i, MPI_SUM, win); }
static void flush(int i) { (void)i; MPI_Win_flush(TARGET, win); }
static void allocate(int i) { void *volatile block = malloc(i + 1); free(block); }

static void run(const char *name, void (*call)(int), int64_t at_origin, int64_t at_target) {
    begin_local_access();
    for (size_t i = 0; i < LENGTH(fetched); i++) { exposed[i] = STORED; fetched[i] = 0; }
    end_local_access();
    MPI_Win_lock_all(0, win);
    if (rank == ORIGIN) {
        CALLGRIND_START_INSTRUMENTATION;
        for (int i = 0; i < WARM_UP; i++) call(i);
        CALLGRIND_ZERO_STATS;
        for (int i = WARM_UP; i < WARM_UP + CALLS; i++) call(i);
        CALLGRIND_DUMP_STATS_AT(name);
        CALLGRIND_STOP_INSTRUMENTATION;
    }
    MPI_Win_unlock_all(win);
    int right = 1;
    begin_local_access();
    for (size_t i = 0; i < LENGTH(fetched); i++)
        right &= rank == ORIGIN ? fetched[i] == at_origin : exposed[i] == at_target;
    end_local_access();
    report(name, CALLS, right);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    exposed = open_window(argv[1], sizeof fetched);
    at = start_of[TARGET];
    for (int a = FIRST_CASE; a < argc; a++) {
        const char *name = argv[a];
        if (!strcmp(name, "put")) run(name, put, 0, ONE);
        else if (!strcmp(name, "get")) run(name, get, STORED, STORED);
        else if (!strcmp(name, "fetch_and_op")) run(name, fetch_and_op, STORED, STORED + ONE);
        else if (!strcmp(name, "flush")) run(name, flush, 0, STORED);
        else if (!strcmp(name, "malloc")) run(name, allocate, 0, STORED);
        else refuse("unknown case", name);
    }
    return finish();
}
