/* Threads that mix calls, epochs and flavors for TEST_SOAK_SECONDS, with exact totals throughout. */
#include "data.h"
#include "observe.h"
#include "team.h"
#include "window.h"

enum { THREADS = 2, CELLS = 20000, EPOCHS_PER_WINDOW = 12 };

static struct window lasting;
static MPI_Comm communicators[THREADS];
static long ones[CELLS];
static _Atomic long additions, operations_done, windows_made;
static double deadline;

/* Adds 1 to a random range of the target, and to the same range of TALLY. */
static void add_to_range(const struct window *w, uint64_t *state, enum epoch kind, int target, long *tally,
                         long *fetched)
{
    static const enum call calls[] = {ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, RACCUMULATE, RGET_ACCUMULATE};
    enum call call = calls[random_below(state, is_passive(kind) ? 5 : 3)];
    int stride = 1 + random_below(state, 2),
        length = call == FETCH_AND_OP ? 1 : 1 + random_below(state, 1 << random_below(state, 14));
    int first = random_below(state, CELLS - length * stride);
    struct transfer t =
        plain_transfer(call, ones, fetched, length, MPI_LONG, target, at(w, target, first * sizeof(long)));
    if (length > 1 && stride > 1) {
        MPI_Type_vector(length, 1, stride, MPI_LONG, &t.type);
        MPI_Type_commit(&t.type);
        t.count = 1;
    }
    perform(&t, w->win);
    if (t.type != MPI_LONG) MPI_Type_free(&t.type);
    for (int i = 0; i < length; i++) tally[first + i * stride]++;
    operations_done++;
}

static void copy_through(const struct window *w, uint64_t *state)
{
    size_t bytes = 1 + random_below(state, w->bytes);
    char *sent = new_pattern(bytes, bytes), *received = malloc(bytes);
    MPI_Win_fence(0, w->win);
    MPI_Put(sent, bytes, MPI_BYTE, right, at(w, right, 0), bytes, MPI_BYTE, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get(received, bytes, MPI_BYTE, right, at(w, right, 0), bytes, MPI_BYTE, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    CHECK_BYTES(received, sent, bytes);
    free(sent);
    free(received);
}

static void use_one_window(MPI_Comm comm, uint64_t *agreed, uint64_t *own)
{
    enum { BURST = 4 };
    int flavors = option("TEST_SHARES_MEMORY", 1) ? 4 : 3;
    struct window w = OPEN_WINDOW(CELLS * sizeof(long), .comm = comm, .flavor = 1 << random_below(agreed, flavors));
    long (*tally)[CELLS] = calloc(ranks, sizeof *tally), (*fetched)[CELLS] = malloc(BURST * sizeof *fetched);
    for (int epoch = 0; epoch < EPOCHS_PER_WINDOW; epoch++) {
        enum epoch kind = random_below(agreed, EPOCH_KINDS);
        int shift = random_below(agreed, ranks);
        begin_epoch(&w, kind, shift);
        for (int i = 0; i < BURST; i++) {
            int target = kind == FENCE || kind == LOCK_ALL ? random_below(own, ranks) : (me + shift) % ranks;
            add_to_range(&w, own, kind, target, tally[target], fetched[i]);
        }
        fetch_long(&lasting, random_below(own, ranks), 0, MPI_SUM, 1);
        additions++;
        end_epoch(&w, kind, shift);
    }
    MPI_Reduce_scatter_block(MPI_IN_PLACE, tally, CELLS, MPI_LONG, MPI_SUM, comm);
    CHECK_BYTES(w.base, tally, w.bytes);
    copy_through(&w, own);
    free(tally);
    free(fetched);
    close_window(&w);
    windows_made++;
}

static void soak_thread(int id)
{
    uint64_t agreed = option("TEST_SEED", 1) * THREADS + id, own = next_random(&agreed) + me;
    for (int going = 1; going;) {
        use_one_window(communicators[id], &agreed, &own);
        going = now() < deadline;
        MPI_Bcast(&going, 1, MPI_INT, 0, communicators[id]);
    }
}

TEST(mixed, .threads = true, .min_ranks = 2)
{
    long seconds = option("TEST_SOAK_SECONDS", 0), memory = 0;
    for (int i = 0; i < CELLS; i++) ones[i] = 1;
    for (int id = 0; id < THREADS; id++) MPI_Comm_dup(MPI_COMM_WORLD, &communicators[id]);
    lasting = OPEN_WINDOW(sizeof(long), .flavor = CREATE);
    begin_epoch(&lasting, LOCK_ALL, 0);
    for (int half = 0; half < 2; half++) {
        memory = status_bytes("VmRSS");
        deadline = now() + (seconds ? seconds / 2.0 : 0.1);
        run_team(THREADS, soak_thread);
    }
    end_epoch(&lasting, LOCK_ALL, 0);
    CHECK_EQ(sum_over_ranks(longs(&lasting)[0]), sum_over_ranks(additions));
    long operations = sum_over_ranks(operations_done + additions),
         growth = max_over_ranks(status_bytes("VmRSS") - memory);
    if (seconds && me == 0)
        note("%ld windows, %ld operations, memory %+ld KiB in the second half", (long)windows_made, operations,
             growth / 1024);
    if (seconds) CHECK_LE(growth, 64 * MIB);
    close_window(&lasting);
    for (int id = 0; id < THREADS; id++) MPI_Comm_free(&communicators[id]);
}
