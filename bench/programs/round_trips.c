/* On the software adapter, with ranks 0 and 2 on one host and rank 1 on another, prints "CASE TRIPS/OPERATIONS":
 * the time of one step in round trips, and what passed through the origin's adapter for it.
 * "*" follows if the step waits for a target that is outside MPI, and "(TRIPS)" if it then takes a different time. */
#define _GNU_SOURCE
#include "fabric.h"
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { SELF = 0, FAR = 1, NEAR = 2, WORDS = 1 << 17, BURST = 64, STEPS = 3, TRIES = 3, LONG_TRIPS = 30 };
typedef enum { ALLOCATED, CREATED, DYNAMIC } flavor;
typedef enum { LOCK_ALL, OWN_LOCK, FENCE, BOTH } epoch;
typedef enum { STORES, LOADS, ADDS, COUNTS, NOTHING } effect;

static int rank, target;
static long steps;
static double trip_seconds, *exposed, source[WORDS], fetched[WORDS];
static unsigned long (*operations)(void);
static MPI_Comm comm;
static MPI_Win win;
static MPI_Aint at;
static MPI_Group other;
static MPI_Datatype every_other, tile;

static void flush(void) { MPI_Win_flush(target, win); }
static void put(int n) { MPI_Put(source, n, MPI_DOUBLE, target, at, n, MPI_DOUBLE, win); }
static void get(int n) { MPI_Get(fetched, n, MPI_DOUBLE, target, at, n, MPI_DOUBLE, win); }
static void acc(int n) { MPI_Accumulate(source, n, MPI_DOUBLE, target, at, n, MPI_DOUBLE, MPI_SUM, win); }
static void get_acc(int n)
{
    MPI_Get_accumulate(source, n, MPI_DOUBLE, fetched, n, MPI_DOUBLE, target, at, n, MPI_DOUBLE, MPI_SUM, win);
}
static void fetch_add(int n)
{
    static const int64_t one = 1;
    MPI_Fetch_and_op(&one, fetched, MPI_INT64_T, target, at + n, MPI_SUM, win);
}
static void cas(int n)
{
    static int64_t expected, next;
    expected = steps, next = steps + 1;
    MPI_Compare_and_swap(&next, &expected, fetched, MPI_INT64_T, target, at + n, win);
}
static void put_burst(int n)
{
    for (int i = 0; i < n; i++) MPI_Put(source, 1, MPI_DOUBLE, target, at + 8 * i, 1, MPI_DOUBLE, win);
}
static void acc_burst(int n)
{
    for (int i = 0; i < n; i++) MPI_Accumulate(source, 1, MPI_DOUBLE, target, at + 8 * i, 1, MPI_DOUBLE, MPI_SUM, win);
}
static void put_strided(int n) { MPI_Put(source, n, MPI_DOUBLE, target, at, 1, every_other, win); }
static void get_strided(int n) { MPI_Get(fetched, n, MPI_DOUBLE, target, at, 1, every_other, win); }
static void acc_tile(int n) { MPI_Accumulate(source, n, MPI_DOUBLE, target, at, 1, tile, MPI_SUM, win); }
static void rget(int n)
{
    MPI_Request request;
    MPI_Rget(fetched, n, MPI_DOUBLE, target, at, n, MPI_DOUBLE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void locked(int kind, void (*operation)(int), int n)
{
    MPI_Win_lock(kind, target, 0, win);
    operation(n);
    MPI_Win_unlock(target, win);
}
static void lock_put(int n) { locked(MPI_LOCK_EXCLUSIVE, put, n); }
static void lock_get(int n) { locked(MPI_LOCK_SHARED, get, n); }
static void lock_acc(int n) { locked(MPI_LOCK_EXCLUSIVE, acc, n); }
static void fence_put(int n)
{
    if (rank == SELF) put(n);
    MPI_Win_fence(0, win);
}
static void pscw_put(int n)
{
    if (rank == SELF) {
        MPI_Win_start(other, 0, win);
        put(n);
        MPI_Win_complete(win);
    } else {
        MPI_Win_post(other, 0, win);
        MPI_Win_wait(win);
    }
}
static void win_allocate(int bytes)
{
    MPI_Win scratch;
    void *base;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, &base, &scratch);
    MPI_Win_free(&scratch);
}

/* A step in a lock_all epoch ends with a flush. Cases on FAR use a window of two ranks, the others one of three. */
static const struct row {
    const char *name;
    void (*call)(int);
    int n;
    effect effect;
    epoch epoch;
    flavor flavor;
    int target;
} rows[] = {
    {"put_8", put, 1, STORES, LOCK_ALL, ALLOCATED, FAR},
    {"get_8", get, 1, LOADS, LOCK_ALL, ALLOCATED, FAR},
    {"rget_8", rget, 1, LOADS, LOCK_ALL, ALLOCATED, FAR},
    {"put_burst", put_burst, BURST, STORES, LOCK_ALL, ALLOCATED, FAR},
    {"put_8k", put, 1024, STORES, LOCK_ALL, ALLOCATED, FAR},
    {"get_8k", get, 1024, LOADS, LOCK_ALL, ALLOCATED, FAR},
    {"put_1m", put, WORDS, STORES, LOCK_ALL, ALLOCATED, FAR},
    {"get_1m", get, WORDS, LOADS, LOCK_ALL, ALLOCATED, FAR},
    {"acc_8", acc, 1, ADDS, LOCK_ALL, ALLOCATED, FAR},
    {"fetch_add", fetch_add, 0, COUNTS, LOCK_ALL, ALLOCATED, FAR},
    {"cas", cas, 0, COUNTS, LOCK_ALL, ALLOCATED, FAR},
    {"acc_burst", acc_burst, BURST, ADDS, LOCK_ALL, ALLOCATED, FAR},
    {"acc_8k", acc, 1024, ADDS, LOCK_ALL, ALLOCATED, FAR},
    {"get_acc_8k", get_acc, 1024, ADDS, LOCK_ALL, ALLOCATED, FAR},
    {"acc_1m", acc, WORDS, ADDS, LOCK_ALL, ALLOCATED, FAR},
    {"put_strided", put_strided, 1024, STORES, LOCK_ALL, ALLOCATED, FAR},
    {"get_strided", get_strided, 1024, LOADS, LOCK_ALL, ALLOCATED, FAR},
    {"acc_tile", acc_tile, 64 * 64, ADDS, LOCK_ALL, ALLOCATED, FAR},
    {"lock_put", lock_put, 1, STORES, OWN_LOCK, ALLOCATED, FAR},
    {"lock_get", lock_get, 1, LOADS, OWN_LOCK, ALLOCATED, FAR},
    {"lock_acc", lock_acc, 1, ADDS, OWN_LOCK, ALLOCATED, FAR},
    {"fence_put", fence_put, 1, STORES, FENCE, ALLOCATED, FAR},
    {"pscw_put", pscw_put, 1, STORES, BOTH, ALLOCATED, FAR},
    {"win_allocate", win_allocate, 4096, NOTHING, BOTH, ALLOCATED, FAR},
    {"dynamic_put_8", put, 1, STORES, LOCK_ALL, DYNAMIC, FAR},
    {"dynamic_put_burst", put_burst, BURST, STORES, LOCK_ALL, DYNAMIC, FAR},
    {"dynamic_acc_8", acc, 1, ADDS, LOCK_ALL, DYNAMIC, FAR},
    {"self_acc_8", acc, 1, ADDS, LOCK_ALL, ALLOCATED, SELF},
    {"self_lock_put", lock_put, 1, STORES, OWN_LOCK, ALLOCATED, SELF},
    {"near_acc_8", acc, 1, ADDS, LOCK_ALL, ALLOCATED, NEAR},
    {"near_created_acc_8", acc, 1, ADDS, LOCK_ALL, CREATED, NEAR},
};

/* Replaces the C library's. A rank that yields to a busy process loses milliseconds; one that sleeps is woken on time.
 */
int sched_yield(void) { return usleep(10); }

/* The round trips that `n` steps take. */
static double run(const struct row *row, int n)
{
    double start = MPI_Wtime();
    for (int i = 0; i < n; i++, steps++) {
        if (rank != SELF && row->epoch < FENCE) continue;
        row->call(row->n);
        if (row->epoch == LOCK_ALL && row->call != rget) flush();
    }
    return (MPI_Wtime() - start) / trip_seconds;
}
/* Rounds down more than up, since the CPU's time only ever adds. */
static double halves(double trips) { return trips > LONG_TRIPS ? floor(trips) : floor(2 * trips + 0.3) / 2; }
static double origins(double value) { return MPI_Bcast(&value, 1, MPI_DOUBLE, SELF, comm), value; }

static void measure(const struct row *row)
{
    run(row, 1);
    double first = origins(run(row, 1));
    int is_long = first > LONG_TRIPS, n = is_long ? 1 : STEPS;
    double best = is_long ? first : INFINITY, sent = INFINITY;
    for (int try = 0; try < (is_long ? 1 : TRIES); try++) {
        if (!is_long) run(row, 1); /* Reaches the steady state, in which a step may overlap the one before. */
        unsigned long before = operations();
        best = fmin(best, run(row, n) / n);
        sent = fmin(sent, (double)(operations() - before) / n);
        best = origins(best);
    }
    if (rank == SELF) printf("%s %g/%.0f", row->name, halves(best), sent);
    if (row->epoch < FENCE && target != SELF) {
        double slack = 1 + best / 10, away = best + slack + 16, alone = INFINITY;
        for (int try = 0; try < TRIES && fabs(alone - best) > slack; try++) {
            MPI_Barrier(comm);
            double back = MPI_Wtime() + away * trip_seconds;
            usleep((rank == target ? away + 2 : 2) * trip_seconds * 1e6);
            double trips = run(row, 1);
            alone = origins(MPI_Wtime() < back ? fmin(alone, trips) : alone);
        }
        if (rank == SELF && isinf(alone)) printf("*");
        else if (rank == SELF && fabs(alone - best) > slack) printf("(%g)", halves(alone));
    }
    if (rank == SELF) printf("\n"), fflush(stdout);
}

static void run_and_check(const struct row *row)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memset(exposed, 0, sizeof source);
    exposed[0] = row->effect == LOADS ? 7 : 0, fetched[0] = 0, steps = 0;
    MPI_Win_unlock(rank, win);
    MPI_Barrier(comm);
    if (row->epoch == LOCK_ALL && rank == SELF) MPI_Win_lock_all(0, win);
    if (row->epoch == FENCE) MPI_Win_fence(0, win);
    measure(row);
    if (row->epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (row->epoch == LOCK_ALL && rank == SELF) MPI_Win_unlock_all(win);
    MPI_Barrier(comm);

    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    int64_t counter;
    memcpy(&counter, exposed, sizeof counter);
    if (rank == SELF && row->effect == LOADS) CHECK_EQ(fetched[0], 7);
    if (rank == target && row->effect == STORES) CHECK_EQ(exposed[0], 1);
    if (rank == target && row->effect == ADDS) CHECK_EQ(exposed[0], steps);
    if (rank == target && row->effect == COUNTS) CHECK_EQ(counter, steps);
    MPI_Win_unlock(rank, win);
}

static void in_a_new_window(const struct row *row, int is_ours)
{
    static double own[WORDS];
    exposed = own, at = 0, target = row->target;
    if (row->flavor == ALLOCATED) MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &exposed, &win);
    if (row->flavor == CREATED) MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, comm, &win);
    if (row->flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
        MPI_Win_attach(win, own, sizeof own);
        MPI_Get_address(own, &at);
        MPI_Bcast(&at, 1, MPI_AINT, target, comm);
    }
    check_component(win, is_ours);
    run_and_check(row);
    if (row->flavor == DYNAMIC) MPI_Win_detach(win, own);
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    *(void **)&operations = dlsym(RTLD_DEFAULT, "soft_nic_operations");
    if (argc < 2 || size != 3 || !operations || !getenv("SOFT_NIC_TRIP_NS")) {
        fprintf(stderr, "usage: three ranks of round_trips ours|stock [CASE...], under soft_nic with SOFT_NIC_TRIP_NS set\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    prctl(PR_SET_TIMERSLACK, 1000);
    trip_seconds = atof(getenv("SOFT_NIC_TRIP_NS")) / 1e9;
    for (int i = 0; i < WORDS; i++) source[i] = 1;
    MPI_Type_vector(1024, 1, 2, MPI_DOUBLE, &every_other);
    MPI_Type_vector(64, 64, 256, MPI_DOUBLE, &tile);
    MPI_Type_commit(&every_other);
    MPI_Type_commit(&tile);
    MPI_Comm pair;
    MPI_Group group;
    MPI_Comm_split(MPI_COMM_WORLD, rank == NEAR, rank, &pair);
    MPI_Comm_group(MPI_COMM_WORLD, &group);
    MPI_Group_incl(group, 1, &(int){!rank}, &other);

    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        int is_wanted = argc == 2;
        for (int a = 2; a < argc; a++) is_wanted |= !strcmp(argv[a], row->name);
        if (!is_wanted || (row->target == FAR && rank == NEAR)) continue;
        sleepy_barrier(comm = row->target == FAR ? pair : MPI_COMM_WORLD);
        in_a_new_window(row, !strcmp(argv[1], "ours"));
    }
    MPI_Finalize();
    return 0;
}
