/* The one-way time of data that its receiver knows to be there. Each rank sends back what it has just received.
 * Cases: METHOD_BYTES, where the method is one of
 *
 *   notify  MPIX_Put_notify, and MPIX_Win_wait_notify_value
 *   flag    MPI_Put, MPI_Win_flush, an accumulate on a flag and a flush of that, while the receiver polls with
 *           MPI_Fetch_and_op: the portable way
 *   store   the same with a put on the flag and a local flush, while the receiver polls by loads: the quickest way
 *   send    MPI_Send and MPI_Recv
 *
 * and call_BYTES, which is MPIX_Put_notify and its wait on the caller's own window: their cost with no other core. */
#include "../../osc-ucx/include/osc_ucx_notify.h"
#include "harness.h"

enum { MOST_BYTES = 1 << 20, FLAG = 2 * MOST_BYTES, BATCHES = 5 };
static const double BATCH_SECONDS = 0.002;

/* Rounds alternate between two buffers, so a source is complete before it is written again. */
static char *buffers;
static int bytes, other;
static int64_t given, taken;
static long round_trips;
static void (*give)(MPI_Aint at), (*take)(MPI_Aint at);

static void put(MPI_Aint from, MPI_Aint to) {
    MPI_Put(buffers + from, bytes, MPI_BYTE, other, start_of[other] + to, bytes, MPI_BYTE, win);
    MPI_Win_flush(other, win);
}

/* The origin sends from one buffer, and gets the answer in the other. */
static MPI_Aint destination(MPI_Aint from) { return rank == ORIGIN ? from : MOST_BYTES - from; }

static void give_notified(MPI_Aint at) {
    MPIX_Put_notify(buffers + at, bytes, MPI_BYTE, other, start_of[other] + destination(at), bytes, MPI_BYTE, 0, win);
    MPI_Win_flush_local(other, win);
}

static void take_notified(MPI_Aint at) {
    (void)at;
    MPIX_Win_wait_notify_value(win, 0, ++taken);
}

static void give_flag(MPI_Aint at) {
    put(at, destination(at));
    given++;
    MPI_Accumulate(&given, 1, MPI_INT64_T, other, start_of[other] + FLAG, 1, MPI_INT64_T, MPI_REPLACE, win);
    MPI_Win_flush(other, win);
}

static void take_flag(MPI_Aint at) {
    (void)at;
    taken++;
    for (int64_t seen = 0; seen < taken; MPI_Win_flush(rank, win))
        MPI_Fetch_and_op(&taken, &seen, MPI_INT64_T, rank, start_of[rank] + FLAG, MPI_NO_OP, win);
    MPI_Win_sync(win);
}

static void give_store(MPI_Aint at) {
    put(at, destination(at));
    given++;
    MPI_Put(&given, 1, MPI_INT64_T, other, start_of[other] + FLAG, 1, MPI_INT64_T, win);
    MPI_Win_flush_local(other, win);
}

/* Not every implementation makes progress in MPI_Win_sync. */
static void take_store(MPI_Aint at) {
    (void)at;
    taken++;
    for (int found; __atomic_load_n((int64_t *)(buffers + FLAG), __ATOMIC_ACQUIRE) < taken;)
        MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

static void give_message(MPI_Aint at) { MPI_Send(buffers + at, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD); }

static void take_message(MPI_Aint at) {
    MPI_Recv(buffers + at, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The target adds one to the first word and to the last, so a stale buffer shows in the end. */
static void bump(MPI_Aint at) {
    ++*(int64_t *)(buffers + at);
    if (bytes > 8) ++*(int64_t *)(buffers + at + bytes - 8);
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (; n > 0; n--, round_trips++) {
        MPI_Aint at = round_trips % 2 * MOST_BYTES;
        if (other == rank) give(at), take(at);
        else if (rank == ORIGIN) give(at), take(MOST_BYTES - at);
        else take(at), bump(at), give(at);
    }
    return origin_seconds_since(start);
}

static int run(const char *name, const char *method, void (*giver)(MPI_Aint), void (*taker)(MPI_Aint)) {
    if (!(bytes = number_after(method, name, MOST_BYTES))) return 0;
    if (bytes % 8) refuse("the size must be a multiple of 8", name);
    give = giver, take = taker, given = taken = round_trips = 0;
    other = strcmp(method, "call_") ? 1 - rank : rank;
    clear_window(FLAG + sizeof given);
    if (give == give_notified) MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1);
    MPI_Win_lock_all(0, win);
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    MPI_Win_unlock_all(win);
    const char *last = buffers + round_trips % 2 * MOST_BYTES;
    int has_all = *(int64_t *)last == round_trips && *(int64_t *)(last + bytes - 8) == round_trips;
    report(name, other == rank ? result.ns : result.ns / 2, rank != ORIGIN || other == rank || has_all);
    return 1;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    buffers = open_window(argv[1], FLAG + PAGE);
    for (int a = FIRST_CASE; a < argc; a++) {
        const char *name = argv[a];
        if (!run(name, "notify_", give_notified, take_notified) && !run(name, "call_", give_notified, take_notified) &&
            !run(name, "flag_", give_flag, take_flag) && !run(name, "store_", give_store, take_store) &&
            !run(name, "send_", give_message, take_message))
            refuse("unknown case", name);
    }
    return finish();
}
