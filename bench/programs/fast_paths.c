/* Repeats one call between callgrind's client requests, which leaves one profile for each round of each case.
 * It is run as "fast_paths FLAVOR single|multiple [CASE ROUNDS CALLS]...", where the second word is the thread level.
 * With flushed_ before a case, a flush follows each call. The case malloc shows that allocations are seen. */
#include "../../osc-ucx/include/osc_ucx_notify.h"
#include "harness.h"
#include <valgrind/callgrind.h>

enum { MOST_CALLS = 4096, LINE = 8, WORDS = 16 * MOST_CALLS, IDLE_CALLS = 100, FIRST_NAME = 3 };
static const int64_t STORED = 1000000, ONE = 1;

static int64_t *exposed, fetched[WORDS];
/* Each round fetches into new memory, about which the component has not asked a GPU's driver yet. */
static int64_t *into;
static int rounds, calls;

static MPI_Aint word(int i) { return start_of[TARGET] + 8 * i; }
static void put(int i) { MPI_Put(&ONE, 1, MPI_INT64_T, TARGET, word(i), 1, MPI_INT64_T, win); }
static void notified_put(int i) { MPIX_Put_notify(&ONE, 1, MPI_INT64_T, TARGET, word(i), 1, MPI_INT64_T, 0, win); }
static void get(int i) { MPI_Get(&into[i], 1, MPI_INT64_T, TARGET, word(i), 1, MPI_INT64_T, win); }
static void get_64(int i) { MPI_Get(&into[i * LINE], LINE, MPI_INT64_T, TARGET, word(i), LINE, MPI_INT64_T, win); }
static void accumulate(int i) { MPI_Accumulate(&ONE, 1, MPI_INT64_T, TARGET, word(i), 1, MPI_INT64_T, MPI_SUM, win); }
static void fetch_and_op(int i) { MPI_Fetch_and_op(&ONE, &into[i], MPI_INT64_T, TARGET, word(i), MPI_SUM, win); }
static void flush(int i) { (void)i; MPI_Win_flush(TARGET, win); }
static void allocate(int i) { void *volatile block = malloc(i + 1); free(block); }

static void compare_and_swap(int i) {
    MPI_Compare_and_swap(&ONE, &STORED, &into[i], MPI_INT64_T, TARGET, word(i), win);
}

static void lock_and_unlock(int type) { MPI_Win_lock(type, TARGET, 0, win); MPI_Win_unlock(TARGET, win); }
static void lock_unlock(int i) { (void)i; lock_and_unlock(MPI_LOCK_EXCLUSIVE); }
static void lock_shared(int i) { (void)i; lock_and_unlock(MPI_LOCK_SHARED); }
static void lock_all(int i) { (void)i; MPI_Win_lock_all(0, win); MPI_Win_unlock_all(win); }

static void allocate_and_free(MPI_Aint bytes) {
    MPI_Win scratch;
    void *base;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &scratch);
    MPI_Win_free(&scratch);
}

/* A small window reuses the memory of the last one, and a large one gets its own. */
static void win_allocate(int i) { (void)i; allocate_and_free(PAGE); }
static void win_allocate_1m(int i) { (void)i; allocate_and_free(1 << 20); }

static void win_create(int i) {
    static _Alignas(PAGE) char memory[PAGE];
    MPI_Win scratch;
    (void)i;
    MPI_Win_create(memory, PAGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &scratch);
    MPI_Win_free(&scratch);
}

/* An IN_EPOCH call runs inside MPI_Win_lock_all. The target makes a COLLECTIVE call too. */
typedef enum { IN_EPOCH, OWN_EPOCH, COLLECTIVE } call_kind;
typedef struct {
    const char *name;
    void (*call)(int);
    call_kind kind;
    int64_t at_origin, at_target; /* what the last round leaves in each word that it uses */
} counted_call;

/* Round 0 warms up and leaves no profile. The component polls after a number of calls that it sets by their pace, and
 * writing a profile is slow. So idle calls restore the pace, and their number varies so that some round has no poll. */
static void repeat(const counted_call *counted, int is_flushed) {
    void (*idle)(int) = counted->kind == OWN_EPOCH ? counted->call : flush;
    for (int round = 0; round <= rounds; round++) {
        if (counted->kind == COLLECTIVE) MPI_Barrier(MPI_COMM_WORLD);
        else for (int i = 0; i < IDLE_CALLS + 7 * round; i++) idle(i);
        into = fetched + round * calls;
        CALLGRIND_ZERO_STATS;
        for (int i = 0; i < calls; i++) {
            counted->call(i);
            if (is_flushed) flush(i);
        }
        if (round) CALLGRIND_DUMP_STATS_AT(counted->name);
    }
}

static counted_call named(const char *name) {
    const counted_call known[] = {
        {"put", put, IN_EPOCH, 0, ONE},
        {"notified_put", notified_put, IN_EPOCH, 0, ONE},
        {"get", get, IN_EPOCH, STORED, STORED},
        {"get_64", get_64, IN_EPOCH, STORED, STORED},
        {"accumulate", accumulate, IN_EPOCH, 0, STORED + rounds + 1},
        {"fetch_and_op", fetch_and_op, IN_EPOCH, STORED + rounds, STORED + rounds + 1},
        {"compare_and_swap", compare_and_swap, IN_EPOCH, ONE, ONE},
        {"flush", flush, IN_EPOCH, 0, STORED},
        {"malloc", allocate, IN_EPOCH, 0, STORED},
        {"lock_unlock", lock_unlock, OWN_EPOCH, 0, STORED},
        {"lock_shared", lock_shared, OWN_EPOCH, 0, STORED},
        {"lock_all", lock_all, OWN_EPOCH, 0, STORED},
        {"win_allocate", win_allocate, COLLECTIVE, 0, STORED},
        {"win_allocate_1m", win_allocate_1m, COLLECTIVE, 0, STORED},
        {"win_create", win_create, COLLECTIVE, 0, STORED},
    };
    for (size_t i = 0; i < LENGTH(known); i++)
        if (!strcmp(name, known[i].name)) return known[i];
    refuse("unknown case", name);
}

static void run(const char *name) {
    const char *plain = after("flushed_", name);
    const counted_call counted = named(plain);
    begin_local_access();
    for (int i = 0; i < (rounds + LINE) * calls; i++) { exposed[i] = STORED; fetched[i] = 0; }
    end_local_access();
    if (counted.call == notified_put) MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1);
    if (counted.kind == IN_EPOCH) MPI_Win_lock_all(0, win);
    if (rank == ORIGIN || counted.kind == COLLECTIVE) repeat(&counted, plain != name);
    if (counted.kind == IN_EPOCH) MPI_Win_unlock_all(win);
    int right = 1;
    begin_local_access();
    for (int i = 0; i < calls; i++)
        right &= rank == ORIGIN ? into[i] == counted.at_origin : exposed[i] == counted.at_target;
    end_local_access();
    report(name, calls, right);
}

int main(int argc, char **argv) {
    if (argc > FIRST_NAME && !strcmp(argv[2], "multiple")) init_with_threads(&argc, &argv);
    else MPI_Init(&argc, &argv);
    begin(argc, 2);
    if ((argc - FIRST_NAME) % 3) refuse("usage", "fast_paths FLAVOR single|multiple [CASE ROUNDS CALLS]...");
    exposed = open_window(argv[1], sizeof fetched);
    /* Each start makes valgrind translate all code again, so there is only one. */
    CALLGRIND_START_INSTRUMENTATION;
    for (int a = FIRST_NAME; a < argc; a += 3) {
        rounds = number_after("", argv[a + 1], WORDS);
        calls = number_after("", argv[a + 2], MOST_CALLS);
        if ((rounds + LINE) * calls > WORDS) refuse("too many calls", argv[a]);
        run(argv[a]);
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    return finish();
}
