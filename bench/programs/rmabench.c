/* Times the cases of operations.h from rank 0 to rank 1, and checks what they moved.
 *
 * With computing_ before a passive-target case, the target computes, and enters MPI only every 2 ms.
 * After the word "sweep", the cases are put_BYTES, get_BYTES and acc_BYTES, in shorter batches and a larger window.
 * After the word "multiple", the one thread runs under MPI_THREAD_MULTIPLE. */
#include "operations.h"

enum { BATCHES = 5, SWEEP_BYTES = 16 << 20 };
static const double BATCH_SECONDS = 0.004, SWEEP_SECONDS = 0.002, COMPUTE_SECONDS = 0.002;
/* A batch spans several of the target's spells outside MPI. */
static const double COMPUTING_BATCH_SECONDS = 0.008;

static operation current;
static int target_computes;

/* The target computes until the origin has got here too. */
static void compute_meanwhile(void) {
    MPI_Request done;
    MPI_Ibarrier(MPI_COMM_WORLD, &done);
    for (int is_done = 0; !is_done; MPI_Test(&done, &is_done, MPI_STATUS_IGNORE))
        if (rank == TARGET) compute(COMPUTE_SECONDS);
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = make_steps(&current, n);
    if (target_computes) compute_meanwhile();
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
    return seconds;
}

static operation sized(const char *name) {
    int words;
    if ((words = number_after("put_", name, SWEEP_BYTES) / 8)) return (operation){name, put, words, FLUSH, STORES, 0};
    if ((words = number_after("get_", name, SWEEP_BYTES) / 8)) return (operation){name, get, words, FLUSH, LOADS, 0};
    if ((words = number_after("acc_", name, SWEEP_BYTES) / 8)) return (operation){name, acc, words, FLUSH, ADDS, 0};
    refuse("unknown case", name);
}

int main(int argc, char **argv) {
    int is_multiple = argc > FIRST_CASE && !strcmp(argv[FIRST_CASE], "multiple");
    if (is_multiple) init_with_threads(&argc, &argv);
    else MPI_Init(&argc, &argv);
    begin(argc, 2);
    int is_sweep = !strcmp(argv[FIRST_CASE], "sweep"), words = is_sweep ? SWEEP_BYTES / 8 : WORDS_1M;
    prepare_operations(words);
    open_window(argv[1], words * sizeof(double));
    for (int a = FIRST_CASE + (is_sweep || is_multiple); a < argc; a++) {
        const char *plain = after("computing_", argv[a]);
        target_computes = plain != argv[a];
        current = is_sweep ? sized(plain) : named(plain);
        begin_case(&current, is_sweep ? current.n : words, 1);
        double seconds = is_sweep ? SWEEP_SECONDS : target_computes ? COMPUTING_BATCH_SECONDS : BATCH_SECONDS;
        timing result = measure(timed, BATCHES, seconds);
        report(argv[a], result.ns, end_case(&current, 1));
    }
    return finish();
}
