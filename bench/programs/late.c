/* A target that is late: it computes for some microseconds while the origin puts 4,096 doubles.
 *
 * Cases: fence_LAYOUT_MICROSECONDS, a whole round between fences, lateness included; and flush_LAYOUT_MICROSECONDS,
 * the origin's put and flush alone. LAYOUT is block, or column for every 16th double of the target. */
#include "harness.h"

enum { BATCHES = 5, COUNT = 4096, PITCH = 16 };
static const double BATCH_SECONDS = 0.004;

static double *exposed, *source, lateness;
static MPI_Datatype layout;

static void put_or_compute(void) {
    if (rank == ORIGIN) MPI_Put(source, COUNT, MPI_DOUBLE, TARGET, start_of[TARGET], 1, layout, win);
    else compute(lateness);
}

static double fence_rounds(long n) {
    MPI_Win_fence(0, win);
    double start = MPI_Wtime();
    for (long i = 0; i < n; i++) {
        put_or_compute();
        MPI_Win_fence(0, win);
    }
    return origin_seconds_since(start);
}

/* The median of single steps, since the barrier between them is not to be timed. */
static double flush_ns(void) {
    enum { FEWEST_STEPS = 5, MOST_STEPS = 101 };
    int steps = 0;
    double ns[MOST_STEPS], begun = MPI_Wtime();
    MPI_Win_lock_all(0, win);
    while (steps < FEWEST_STEPS || (steps < MOST_STEPS && origin_seconds_since(begun) < BATCHES * BATCH_SECONDS)) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        put_or_compute();
        if (rank == ORIGIN) MPI_Win_flush(TARGET, win);
        ns[steps++] = (MPI_Wtime() - start) * 1e9;
    }
    MPI_Win_unlock_all(win);
    qsort(ns, steps, sizeof *ns, by_value);
    return ns[steps / 2];
}

static void run(const char *name) {
    char epoch[8], shape[8];
    int microseconds;
    if (sscanf(name, "%7[a-z]_%7[a-z]_%d", epoch, shape, &microseconds) != 3) refuse("unknown case", name);
    int pitch = strcmp(shape, "column") ? 1 : PITCH, right = 1;
    lateness = microseconds * 1e-6;
    if (pitch == 1) MPI_Type_contiguous(COUNT, MPI_DOUBLE, &layout);
    else MPI_Type_vector(COUNT, 1, pitch, MPI_DOUBLE, &layout);
    MPI_Type_commit(&layout);
    clear_window(COUNT * PITCH * sizeof(double));
    int is_fenced = !strcmp(epoch, "fence");
    double ns = is_fenced ? measure(fence_rounds, BATCHES, BATCH_SECONDS).ns : flush_ns();
    if (is_fenced) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    begin_local_access();
    for (int i = 0; rank == TARGET && i < COUNT * PITCH; i++)
        right &= exposed[i] == (i % pitch == 0 && i / pitch < COUNT);
    end_local_access();
    MPI_Type_free(&layout);
    report(name, ns, right);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    fill(source = pages(COUNT * sizeof(double)), COUNT, 1);
    exposed = open_window(argv[1], COUNT * PITCH * sizeof(double));
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
