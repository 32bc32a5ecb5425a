/* Many transfers in one active-target epoch, each to a place of its own. The time is for one transfer.
 *
 * Cases: CALL_EPOCH_BYTES, where CALL is put or get and EPOCH is fence or pscw. With both_ before it, each rank is the
 * other's origin at the same time. */
#include "harness.h"

enum { BATCHES = 5, TRANSFERS = 64, LARGEST = 1 << 20 };
static const double BATCH_SECONDS = 0.004;

static double *exposed, *own;
static int bytes, is_put, is_fenced, is_origin, is_target;
static MPI_Group peer;

static void transfer_all(void) {
    int other = 1 - rank;
    for (MPI_Aint at = 0; at < (MPI_Aint)TRANSFERS * bytes; at += bytes) {
        if (is_put) MPI_Put((char *)own + at, bytes, MPI_BYTE, other, start_of[other] + at, bytes, MPI_BYTE, win);
        else MPI_Get((char *)own + at, bytes, MPI_BYTE, other, start_of[other] + at, bytes, MPI_BYTE, win);
    }
}

static void fence_epoch(void) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (is_origin) transfer_all();
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
}

static void pscw_epoch(void) {
    if (is_target) MPI_Win_post(peer, 0, win);
    if (is_origin) {
        MPI_Win_start(peer, 0, win);
        transfer_all();
        MPI_Win_complete(win);
    }
    if (is_target) MPI_Win_wait(win);
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < n; i++) (is_fenced ? fence_epoch : pscw_epoch)();
    MPI_Barrier(MPI_COMM_WORLD); /* a complete may return before its data has arrived */
    return origin_seconds_since(start);
}

static void run(const char *name) {
    char call[8], epoch[8];
    const char *rest = after("both_", name);
    if (sscanf(rest, "%7[a-z]_%7[a-z]_%d", call, epoch, &bytes) != 3 || bytes < 8 || bytes > LARGEST)
        refuse("unknown case", name);
    is_put = !strcmp(call, "put");
    is_fenced = !strcmp(epoch, "fence");
    is_origin = rank == ORIGIN || rest != name;
    is_target = rank == TARGET || rest != name;
    size_t count = (size_t)TRANSFERS * bytes / sizeof(double);
    begin_local_access();
    fill(exposed, count, 1);
    fill(own, count, 2);
    end_local_access();
    double ns = measure(timed, BATCHES, BATCH_SECONDS).ns / TRANSFERS;
    begin_local_access();
    int right = is_put ? !is_target || all_equal(exposed, count, 2) : !is_origin || all_equal(own, count, 1);
    end_local_access();
    report(name, ns, right);
}

int main(int argc, char **argv) {
    MPI_Group world;
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &peer);
    own = pages((size_t)TRANSFERS * LARGEST);
    exposed = open_window(argv[1], (size_t)TRANSFERS * LARGEST);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
