/* Access patterns of applications, between two ranks. Cases: random_update, many_gets, halo_3d, idle_flush,
 * idle_flush_all; and halo_sendrecv, which is halo_3d without one-sided calls. */
#include "harness.h"

enum { TABLE_WORDS = 1 << 23, UPDATES_PER_FLUSH = 1024, BATCHES = 5 };
enum { GETS = 500, LEAST_GET = 64 / 8, MOST_GET = 9216 / 8 }; /* in words */
enum { INNER = 48, EDGE = INNER + 2, CELLS = EDGE * EDGE * EDGE, FACES = 6 };
static const double BATCH_SECONDS = 0.01;
static const uint64_t SEED = 88172645463325252u;

static uint64_t *table;
static void (*step)(void);
static int both_ranks_step;

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (rank == ORIGIN || both_ranks_step)
        for (long i = 0; i < n; i++) step();
    return origin_seconds_since(start);
}

static timing measure_steps(void (*one_step)(void), int on_both_ranks) {
    step = one_step;
    both_ranks_step = on_both_ranks;
    return measure(timed, BATCHES, BATCH_SECONDS);
}

static uint64_t random_state;
static uint64_t next_random(void) {
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    return random_state ^= random_state << 17;
}

static void update_batch(void) {
    static uint64_t values[UPDATES_PER_FLUSH];
    for (int i = 0; i < UPDATES_PER_FLUSH; i++) {
        values[i] = next_random();
        MPI_Aint at = start_of[TARGET] + values[i] % TABLE_WORDS * sizeof *table;
        MPI_Accumulate(&values[i], 1, MPI_UINT64_T, TARGET, at, 1, MPI_UINT64_T, MPI_BXOR, win);
    }
    MPI_Win_flush(TARGET, win);
}

/* The target checks by making the same updates again, which must clear the table. */
static void random_update(const char *name) {
    clear_window(TABLE_WORDS * sizeof *table);
    random_state = SEED;
    MPI_Win_lock_all(0, win);
    timing result = measure_steps(update_batch, 0);
    MPI_Win_unlock_all(win);

    uint64_t left_over = 0;
    begin_local_access();
    if (rank == TARGET) {
        for (long i = 0; i < result.steps * UPDATES_PER_FLUSH; i++) {
            uint64_t value = next_random();
            table[value % TABLE_WORDS] ^= value;
        }
        for (long i = 0; i < TABLE_WORDS; i++) left_over |= table[i];
    }
    end_local_access();
    report(name, result.ns / UPDATES_PER_FLUSH, !left_over);
}

static struct { int first, words; uint64_t *into; } pieces[GETS];

static void get_pieces(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, win);
    for (int i = 0; i < GETS; i++) {
        MPI_Aint at = start_of[TARGET] + pieces[i].first * sizeof *table;
        MPI_Get(pieces[i].into, pieces[i].words, MPI_UINT64_T, TARGET, at, pieces[i].words, MPI_UINT64_T, win);
    }
    MPI_Win_unlock(TARGET, win);
}

static void many_gets(const char *name) {
    static uint64_t fetched[GETS * MOST_GET];
    begin_local_access();
    for (long i = 0; i < TABLE_WORDS; i++) table[i] = i + 1;
    end_local_access();
    random_state = SEED;
    for (int i = 0, used = 0; i < GETS; used += pieces[i++].words) {
        pieces[i].words = LEAST_GET + next_random() % (MOST_GET - LEAST_GET + 1);
        pieces[i].first = next_random() % (TABLE_WORDS - MOST_GET);
        pieces[i].into = fetched + used;
    }
    timing result = measure_steps(get_pieces, 0);
    int right = 1;
    for (int i = 0; rank == ORIGIN && i < GETS; i++)
        for (int w = 0; w < pieces[i].words; w++) right &= pieces[i].into[w] == pieces[i].first + w + 1u;
    report(name, result.ns, right);
}

static MPI_Datatype boundary[FACES], ghost[FACES];

static MPI_Datatype plane(int axis, int position) {
    int sizes[] = {EDGE, EDGE, EDGE}, extents[] = {INNER, INNER, INNER}, starts[] = {1, 1, 1};
    MPI_Datatype type;
    extents[axis] = 1;
    starts[axis] = position;
    MPI_Type_create_subarray(3, sizes, extents, starts, MPI_ORDER_C, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    return type;
}

/* All six neighbours are the other rank, as on a chequered grid. */
static void exchange_faces(void) {
    for (int f = 0; f < FACES; f++) MPI_Put(table, 1, boundary[f], !rank, start_of[!rank], 1, ghost[f], win);
    MPI_Win_fence(0, win);
}

static void send_faces(void) {
    for (int f = 0; f < FACES; f++)
        MPI_Sendrecv(table, 1, boundary[f], !rank, f, table, 1, ghost[f], !rank, f, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static uint64_t initial_cell(int owner, int index) { return (uint64_t)(owner + 1) << 32 | index; }

/* A ghost cell of a face holds the other rank's opposite boundary cell; every other cell is unchanged. */
static uint64_t exchanged_cell(int index) {
    int outside = 0, mirrored = index;
    for (int stride = 1; stride < CELLS; stride *= EDGE) {
        int position = index / stride % EDGE;
        if (position != 0 && position != EDGE - 1) continue;
        outside++;
        mirrored += (position ? -INNER : INNER) * stride;
    }
    return outside == 1 ? initial_cell(!rank, mirrored) : initial_cell(rank, index);
}

static void halo_3d(const char *name, void (*exchange)(void)) {
    for (int f = 0; f < FACES; f++) {
        boundary[f] = plane(f / 2, f % 2 ? INNER : 1);
        ghost[f] = plane(f / 2, f % 2 ? 0 : EDGE - 1);
    }
    begin_local_access();
    for (int i = 0; i < CELLS; i++) table[i] = initial_cell(rank, i);
    end_local_access();
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    timing result = measure_steps(exchange, 1);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    int right = 1;
    for (int i = 0; i < CELLS; i++) right &= table[i] == exchanged_cell(i);
    report(name, result.ns, right);
}

static void flush_one(void) { MPI_Win_flush(TARGET, win); }
static void flush_all(void) { MPI_Win_flush_all(win); }

/* The target has been used before, and a flush must still complete a get after all the idle ones. */
static void idle(const char *name, void (*flush)(void)) {
    uint64_t fetched = 0;
    clear_window(sizeof *table);
    MPI_Win_lock_all(0, win);
    if (rank == ORIGIN) MPI_Put(&SEED, 1, MPI_UINT64_T, TARGET, start_of[TARGET], 1, MPI_UINT64_T, win);
    timing result = measure_steps(flush, 0);
    if (rank == ORIGIN) MPI_Get(&fetched, 1, MPI_UINT64_T, TARGET, start_of[TARGET], 1, MPI_UINT64_T, win);
    flush();
    int right = rank != ORIGIN || fetched == SEED;
    MPI_Win_unlock_all(win);
    report(name, result.ns, right);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    table = open_window(argv[1], TABLE_WORDS * sizeof *table);
    for (int a = FIRST_CASE; a < argc; a++) {
        const char *name = argv[a];
        if (!strcmp(name, "random_update")) random_update(name);
        else if (!strcmp(name, "many_gets")) many_gets(name);
        else if (!strcmp(name, "halo_3d")) halo_3d(name, exchange_faces);
        else if (!strcmp(name, "halo_sendrecv")) halo_3d(name, send_faces);
        else if (!strcmp(name, "idle_flush")) idle(name, flush_one);
        else if (!strcmp(name, "idle_flush_all")) idle(name, flush_all);
        else refuse("unknown case", name);
    }
    return finish();
}
