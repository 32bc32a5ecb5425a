/* Patterns in which every rank of a host makes the same steps at once. The time is the slowest rank's for one step. */
#include "harness.h"

enum { BATCHES = 5, WORDS = 1 << 18, BURST = 256, LINE = 8, BLOCK = 1024, FACE = 4096, EDGE = 32, PITCH = 256 };
enum { TILE_WORDS = EDGE * EDGE, SCRATCH_BYTES = 1 << 16, HOT_RANK = 0 };
static const double BATCH_SECONDS = 0.004, AT_TARGET = 7;

static int left, right;
static double *exposed, *ones, *fetched;
static MPI_Datatype tile, column;
static MPI_Group neighbours;
static uint64_t seed;

static unsigned draw(unsigned below) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % below;
}

static MPI_Aint place(int target, MPI_Aint word) { return start_of[target] + word * sizeof(double); }
static void put(int n, int to, int word) { MPI_Put(ones, n, MPI_DOUBLE, to, place(to, word), n, MPI_DOUBLE, win); }

static void get(double *into, int n, int from, int word) {
    MPI_Get(into, n, MPI_DOUBLE, from, place(from, word), n, MPI_DOUBLE, win);
}

static void add(int to, int word) {
    MPI_Accumulate(ones, 1, MPI_DOUBLE, to, place(to, word), 1, MPI_DOUBLE, MPI_SUM, win);
}

static void halo(int n) { put(n, left, 0); put(n, right, n); }

static void halo_pscw(int n) {
    MPI_Win_post(neighbours, 0, win);
    MPI_Win_start(neighbours, 0, win);
    halo(n);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
}

static void all_to_all(int n) {
    for (int i = 1; i < ranks; i++) put(n, (rank + i) % ranks, (i - 1) * n);
    MPI_Win_fence(0, win);
}

static void add_under_lock(int to, int word) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, win);
    add(to, word);
    MPI_Win_unlock(to, win);
}

static void fetch_add(int to, int word) {
    int64_t one = 1, old;
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, to, place(to, word), MPI_SUM, win);
    MPI_Win_flush(to, win);
}

static void add_tile(int to) {
    int row = draw(WORDS / (EDGE * PITCH)) * EDGE, word = row * PITCH + draw(PITCH / EDGE) * EDGE;
    MPI_Accumulate(ones, TILE_WORDS, MPI_DOUBLE, to, place(to, word), 1, tile, MPI_SUM, win);
    MPI_Win_flush(to, win);
}

static void fence_empty(void) { MPI_Win_fence(0, win); }
static void fence_halo_8(void) { halo(1); MPI_Win_fence(0, win); }
static void fence_halo_32k(void) { halo(FACE); MPI_Win_fence(0, win); }
static void fence_column(void) { MPI_Put(ones, 1, column, right, place(right, 0), 1, column, win); MPI_Win_fence(0, win); }
static void all_to_all_8(void) { all_to_all(1); }
static void all_to_all_8k(void) { all_to_all(BLOCK); }
static void pscw_halo_8(void) { halo_pscw(1); }
static void pscw_halo_32k(void) { halo_pscw(FACE); }
static void lock_all_put(void) { MPI_Win_lock_all(0, win); put(1, right, 0); MPI_Win_unlock_all(win); }
static void hot_exclusive_lock(void) { add_under_lock(HOT_RANK, 0); }
static void random_exclusive_lock(void) { add_under_lock(draw(ranks), draw(WORDS)); }
static void hot_counter(void) { fetch_add(HOT_RANK, 0); }
static void random_fetch_add(void) { fetch_add(draw(ranks), draw(WORDS)); }
static void hot_tiles(void) { add_tile(HOT_RANK); }
static void random_tiles(void) { add_tile(draw(ranks)); }

static void hot_shared_lock(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, HOT_RANK, 0, win);
    get(fetched, 1, HOT_RANK, 0);
    MPI_Win_unlock(HOT_RANK, win);
}

static void random_updates(void) {
    for (int i = 0; i < BURST; i++) add(draw(ranks), draw(WORDS));
    MPI_Win_flush_all(win);
}

static void random_gets(void) {
    for (int i = 0; i < BURST; i++) get(fetched + LINE * i, LINE, draw(ranks), draw(WORDS - LINE));
    MPI_Win_flush_all(win);
}

static void random_get_8k(void) {
    int from = draw(ranks);
    get(fetched, BLOCK, from, draw(WORDS / BLOCK) * BLOCK);
    MPI_Win_flush(from, win);
}

static void win_allocate(void) {
    MPI_Win scratch;
    void *base;
    MPI_Win_allocate(SCRATCH_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &scratch);
    MPI_Win_free(&scratch);
}

static void win_create(void) {
    MPI_Win scratch;
    MPI_Win_create(fetched, SCRATCH_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &scratch);
    MPI_Win_free(&scratch);
}

typedef enum { OWN_EPOCH, FENCE, LOCK_ALL } epoch_kind;
/* Each rank stores, loads, or adds 1 to, `words` words in a step. COUNTS adds to integers, and ADDS to doubles. */
typedef enum { STORES, STORES_TO_EACH, LOADS, ADDS, COUNTS } effect_kind;
typedef struct {
    const char *name;
    void (*step)(void);
    epoch_kind epoch;
    effect_kind effect;
    int words;
} pattern;

#define CASE(step, ...) {#step, step, __VA_ARGS__}
static const pattern PATTERNS[] = {
    CASE(fence_empty, FENCE, STORES, 0),
    CASE(fence_halo_8, FENCE, STORES, 2),
    CASE(fence_halo_32k, FENCE, STORES, 2 * FACE),
    CASE(fence_column, FENCE, STORES, TILE_WORDS),
    CASE(all_to_all_8, FENCE, STORES_TO_EACH, 1),
    CASE(all_to_all_8k, FENCE, STORES_TO_EACH, BLOCK),
    CASE(pscw_halo_8, OWN_EPOCH, STORES, 2),
    CASE(pscw_halo_32k, OWN_EPOCH, STORES, 2 * FACE),
    CASE(lock_all_put, OWN_EPOCH, STORES, 1),
    CASE(hot_shared_lock, OWN_EPOCH, LOADS, 1),
    CASE(hot_exclusive_lock, OWN_EPOCH, ADDS, 1),
    CASE(random_exclusive_lock, OWN_EPOCH, ADDS, 1),
    CASE(hot_counter, LOCK_ALL, COUNTS, 1),
    CASE(random_fetch_add, LOCK_ALL, COUNTS, 1),
    CASE(random_updates, LOCK_ALL, ADDS, BURST),
    CASE(random_gets, LOCK_ALL, LOADS, BURST * LINE),
    CASE(random_get_8k, LOCK_ALL, LOADS, BLOCK),
    CASE(random_tiles, LOCK_ALL, ADDS, TILE_WORDS),
    CASE(hot_tiles, LOCK_ALL, ADDS, TILE_WORDS),
    CASE(win_allocate, OWN_EPOCH, STORES, 0),
    CASE(win_create, OWN_EPOCH, STORES, 0),
};
static const pattern *current;

static const pattern *named(const char *name) {
    for (size_t i = 0; i < LENGTH(PATTERNS); i++)
        if (!strcmp(name, PATTERNS[i].name)) return &PATTERNS[i];
    refuse("unknown case", name);
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < n; i++) current->step();
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static double sum_of_own_window(void) {
    double sum = 0;
    begin_local_access();
    for (int i = 0; i < WORDS; i++) {
        int64_t count;
        memcpy(&count, &exposed[i], sizeof count);
        sum += current->effect == COUNTS ? count : exposed[i];
    }
    end_local_access();
    return sum;
}

static int has_arrived(long steps) {
    if (current->effect == LOADS) return all_equal(fetched, current->words, AT_TARGET);
    double sum = sum_of_own_window();
    if (current->effect == STORES) return sum == current->words;
    if (current->effect == STORES_TO_EACH) return sum == current->words * (ranks - 1);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum == (double)steps * ranks * current->words;
}

static void run(const char *name) {
    current = named(name);
    begin_local_access();
    fill(exposed, WORDS, current->effect == LOADS ? AT_TARGET : 0);
    fill(fetched, SCRATCH_BYTES / sizeof *fetched, 0);
    end_local_access();
    if (current->epoch == LOCK_ALL) MPI_Win_lock_all(0, win);
    if (current->epoch == FENCE) MPI_Win_fence(0, win);
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    if (current->epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (current->epoch == LOCK_ALL) MPI_Win_unlock_all(win);
    report(name, result.ns, has_arrived(result.steps));
}

int main(int argc, char **argv) {
    MPI_Group world;
    MPI_Init(&argc, &argv);
    begin(argc, TWO_OR_MORE);
    if (ranks > WORDS / BLOCK) refuse("too many ranks", "the window has no block for each");
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    seed = rank + 1;
    fill(ones = pages(TILE_WORDS * EDGE * sizeof *ones), TILE_WORDS * EDGE, 1);
    fetched = pages(SCRATCH_BYTES);
    MPI_Type_vector(EDGE, EDGE, PITCH, MPI_DOUBLE, &tile);
    MPI_Type_vector(TILE_WORDS, 1, EDGE, MPI_DOUBLE, &column);
    MPI_Type_commit(&tile);
    MPI_Type_commit(&column);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, left == right ? 1 : 2, (int[]){left, right}, &neighbours);
    exposed = open_window(argv[1], WORDS * sizeof *exposed);
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
