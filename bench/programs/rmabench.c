/* The 23 core cases: times one-sided operations from rank 0 to rank 1 and checks what they moved.
 * With computing_ before a passive-target case, the target computes, and enters MPI only every 2 ms. */
#include "harness.h"

enum { ROUNDS = 7, BURST = 64, WORDS = 1 << 17, EDGE = 64, PITCH = 256 };
static const double ROUND_SECONDS = 0.02, COMPUTE_SECONDS = 0.002;

static MPI_Aint at; /* displacement of the target's first word */
static double *exposed, *source, *fetched;
static int64_t one = 1, old, swaps;
static MPI_Datatype every_other, tile;
static MPI_Group peer;

static void flush(void) { MPI_Win_flush(TARGET, win); }
static void put(int n) { MPI_Put(source, n, MPI_DOUBLE, TARGET, at, n, MPI_DOUBLE, win); }
static void get(int n) { MPI_Get(fetched, n, MPI_DOUBLE, TARGET, at, n, MPI_DOUBLE, win); }
static void acc(int n) { MPI_Accumulate(source, n, MPI_DOUBLE, TARGET, at, n, MPI_DOUBLE, MPI_SUM, win); }

static void put_8(void) { put(1); flush(); }
static void get_8(void) { get(1); flush(); }
static void acc_8(void) { acc(1); flush(); }
static void put_8k(void) { put(1024); flush(); }
static void get_8k(void) { get(1024); flush(); }
static void acc_8k(void) { acc(1024); flush(); }
static void put_1m(void) { put(WORDS); flush(); }
static void get_1m(void) { get(WORDS); flush(); }
static void acc_1m(void) { acc(WORDS); flush(); }
static void put_burst(void) {
    for (int i = 0; i < BURST; i++)
        MPI_Put(source, 1, MPI_DOUBLE, TARGET, at + 8 * i, 1, MPI_DOUBLE, win);
    flush();
}
static void acc_burst(void) {
    for (int i = 0; i < BURST; i++)
        MPI_Accumulate(source, 1, MPI_DOUBLE, TARGET, at + 8 * i, 1, MPI_DOUBLE, MPI_SUM, win);
    flush();
}
static void fetch_add(void) { MPI_Fetch_and_op(&one, &old, MPI_INT64_T, TARGET, at, MPI_SUM, win); flush(); }
static void cas(void) {
    int64_t expected = swaps++;
    MPI_Compare_and_swap(&swaps, &expected, &old, MPI_INT64_T, TARGET, at, win);
    flush();
}
static void get_acc_8k(void) {
    MPI_Get_accumulate(source, 1024, MPI_DOUBLE, fetched, 1024, MPI_DOUBLE, TARGET, at, 1024, MPI_DOUBLE, MPI_SUM, win);
    flush();
}
static void put_strided(void) { MPI_Put(source, 1024, MPI_DOUBLE, TARGET, at, 1, every_other, win); flush(); }
static void get_strided(void) { MPI_Get(fetched, 1024, MPI_DOUBLE, TARGET, at, 1, every_other, win); flush(); }
static void acc_tile(void) {
    MPI_Accumulate(source, EDGE * EDGE, MPI_DOUBLE, TARGET, at, 1, tile, MPI_SUM, win);
    flush();
}
static void rget_8(void) {
    MPI_Request request;
    MPI_Rget(fetched, 1, MPI_DOUBLE, TARGET, at, 1, MPI_DOUBLE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void lock_put(void) { MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win); put(1); MPI_Win_unlock(TARGET, win); }
static void lock_get(void) { MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, win); get(1); MPI_Win_unlock(TARGET, win); }
static void fence_put(void) { if (rank == ORIGIN) put(1); MPI_Win_fence(0, win); }
static void pscw_put(void) {
    if (rank == ORIGIN) { MPI_Win_start(peer, 0, win); put(1); MPI_Win_complete(win); }
    else { MPI_Win_post(peer, 0, win); MPI_Win_wait(win); }
}
static void win_allocate(void) {
    MPI_Win scratch;
    void *base;
    MPI_Win_allocate(4096, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &scratch);
    MPI_Win_free(&scratch);
}

typedef enum { LOCK_ALL, OWN_LOCK, FENCE, BOTH_RANKS } epoch_kind;
typedef enum { STORES, LOADS, ADDS, COUNTS, NOTHING } effect_kind;
static const struct bench {
    const char *name;
    void (*step)(void);
    epoch_kind epoch;
    effect_kind effect;
    int last; /* last word touched: of the target's memory, or for LOADS of the fetched buffer */
} benches[] = {
    {"put_8", put_8, LOCK_ALL, STORES, 0},
    {"get_8", get_8, LOCK_ALL, LOADS, 0},
    {"acc_8", acc_8, LOCK_ALL, ADDS, 0},
    {"fetch_add", fetch_add, LOCK_ALL, COUNTS, 0},
    {"cas", cas, LOCK_ALL, COUNTS, 0},
    {"rget_8", rget_8, LOCK_ALL, LOADS, 0},
    {"put_burst", put_burst, LOCK_ALL, STORES, BURST - 1},
    {"acc_burst", acc_burst, LOCK_ALL, ADDS, BURST - 1},
    {"put_8k", put_8k, LOCK_ALL, STORES, 1023},
    {"get_8k", get_8k, LOCK_ALL, LOADS, 1023},
    {"acc_8k", acc_8k, LOCK_ALL, ADDS, 1023},
    {"get_acc_8k", get_acc_8k, LOCK_ALL, ADDS, 1023},
    {"put_1m", put_1m, LOCK_ALL, STORES, WORDS - 1},
    {"get_1m", get_1m, LOCK_ALL, LOADS, WORDS - 1},
    {"acc_1m", acc_1m, LOCK_ALL, ADDS, WORDS - 1},
    {"put_strided", put_strided, LOCK_ALL, STORES, 2046},
    {"get_strided", get_strided, LOCK_ALL, LOADS, 1023},
    {"acc_tile", acc_tile, LOCK_ALL, ADDS, (EDGE - 1) * PITCH + EDGE - 1},
    {"lock_put", lock_put, OWN_LOCK, STORES, 0},
    {"lock_get", lock_get, OWN_LOCK, LOADS, 0},
    {"fence_put", fence_put, FENCE, STORES, 0},
    {"pscw_put", pscw_put, BOTH_RANKS, STORES, 0},
    {"win_allocate", win_allocate, BOTH_RANKS, NOTHING, 0},
};

static const struct bench *current;
static int target_computes;

/* Ends once the origin has got here too. */
static void compute_meanwhile(void) {
    MPI_Request done;
    MPI_Ibarrier(MPI_COMM_WORLD, &done);
    for (int is_done = 0; !is_done; MPI_Test(&done, &is_done, MPI_STATUS_IGNORE))
        if (rank == TARGET) compute(COMPUTE_SECONDS);
}

static double timed(long n) {
    const struct bench *b = current;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (rank == ORIGIN || b->epoch >= FENCE)
        for (long i = 0; i < n; i++) b->step();
    double seconds = MPI_Wtime() - start;
    if (target_computes) compute_meanwhile();
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
    return seconds;
}

static int arrived(const struct bench *b, long steps) {
    int64_t counter;
    if (b->effect == LOADS) return rank != ORIGIN || (fetched[0] == 7 && fetched[b->last] == 7);
    if (b->effect == NOTHING || rank != TARGET) return 1;
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, win);
    double first = exposed[0], last = exposed[b->last], expected = b->effect == ADDS ? steps : 1;
    memcpy(&counter, exposed, sizeof counter);
    MPI_Win_unlock(TARGET, win);
    return b->effect == COUNTS ? counter == steps : first == expected && last == expected;
}

static void run(const char *name, const struct bench *b) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    for (int i = 0; i < WORDS; i++) { exposed[i] = b->effect == LOADS ? 7 : 0; fetched[i] = 0; }
    MPI_Win_unlock(rank, win);
    swaps = 0;
    current = b;
    MPI_Barrier(MPI_COMM_WORLD);

    if (b->epoch == LOCK_ALL) MPI_Win_lock_all(0, win);
    if (b->epoch == FENCE) MPI_Win_fence(0, win);
    timing result = measure(timed, ROUNDS, ROUND_SECONDS);
    if (b->epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (b->epoch == LOCK_ALL) MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    report(name, result.ns, arrived(b, result.steps));
}

static const struct bench *named(const char *name) {
    for (size_t i = 0; i < LENGTH(benches); i++)
        if (!strcmp(name, benches[i].name)) return &benches[i];
    refuse("unknown case", name);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    source = pages(WORDS * sizeof(double));
    fetched = pages(WORDS * sizeof(double));
    for (int i = 0; i < WORDS; i++) source[i] = 1;
    MPI_Type_vector(1024, 1, 2, MPI_DOUBLE, &every_other);
    MPI_Type_vector(EDGE, EDGE, PITCH, MPI_DOUBLE, &tile);
    MPI_Type_commit(&every_other);
    MPI_Type_commit(&tile);
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &peer);
    exposed = open_window(argv[1], WORDS * sizeof(double));
    at = start_of[TARGET];
    for (int a = FIRST_CASE; a < argc; a++) {
        const char *plain = after("computing_", argv[a]);
        target_computes = plain != argv[a];
        run(argv[a], named(plain));
    }
    return finish();
}
