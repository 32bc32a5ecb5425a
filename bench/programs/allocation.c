/* What memory costs, on both ranks at once.
 *
 * alloc_mem_BYTES: MPI_Alloc_mem of shared memory, and MPI_Free_mem. window_MIB: MPI_Win_allocate with huge pages,
 * and a first write of all of it. malloc_MIB: the same with malloc, for comparison. Freeing those two is not timed. */
#include "harness.h"

enum { BATCHES = 5, MOST = 1 << 30 };
static const double BATCH_SECONDS = 0.01;

static size_t bytes;
static int right;
static MPI_Info hints;

static double alloc_and_free(long n) {
    double start = MPI_Wtime();
    for (long i = 0; i < n; i++) {
        char *memory;
        MPI_Alloc_mem(bytes, hints, &memory);
        memory[bytes - 1] = 1;
        MPI_Free_mem(memory);
    }
    return origin_seconds_since(start);
}

static double make_and_fill(int is_window) {
    double ns[BATCHES], *memory;
    for (int r = 0; r < BATCHES; r++) {
        MPI_Win large;
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        if (is_window) MPI_Win_allocate(bytes, 1, hints, MPI_COMM_WORLD, &memory, &large);
        else if (!(memory = malloc(bytes))) refuse("cannot allocate", "out of memory");
        fill(memory, bytes / sizeof *memory, r);
        MPI_Barrier(MPI_COMM_WORLD);
        ns[r] = (MPI_Wtime() - start) * 1e9;
        right &= all_equal(memory, bytes / sizeof *memory, r);
        if (is_window) MPI_Win_free(&large);
        else free(memory);
    }
    qsort(ns, BATCHES, sizeof *ns, by_value);
    return ns[BATCHES / 2];
}

static double nanoseconds(const char *name) {
    if ((bytes = number_after("alloc_mem_", name, MOST))) return measure(alloc_and_free, BATCHES, BATCH_SECONDS).ns;
    if ((bytes = number_after("window_", name, MOST) << 20)) return make_and_fill(1);
    if ((bytes = number_after("malloc_", name, MOST) << 20)) return make_and_fill(0);
    refuse("unknown case", name);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    open_window(argv[1], PAGE);
    hints = shared_memory_hint();
    MPI_Info_set(hints, "osc_ucx_huge_pages", "true");
    for (int a = FIRST_CASE; a < argc; a++) {
        right = 1;
        double ns = nanoseconds(argv[a]);
        report(argv[a], ns, right);
    }
    MPI_Info_free(&hints);
    return finish();
}
