/* What the benchmark programs share: the timing method, the window and the output format.
 *
 * A program is run as "PROGRAM FLAVOR CASE...". Rank 0 prints "ready VERSION" once the window exists ("ready other"
 * if another component serves it), then "CASE NANOSECONDS" or "CASE wrong" for each case, in order. Only standard MPI
 * is used, so the same source measures every implementation. */
#ifndef HARNESS_H
#define HARNESS_H
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
enum { ORIGIN = 0, TARGET = 1, PAGE = 4096, FIRST_CASE = 2, TWO_OR_MORE = 0 };

static int rank, ranks, window_rank, any_wrong;
static MPI_Win win;
static MPI_Comm window_comm;
static void *window_base;
static MPI_Aint *start_of; /* by rank: the displacement of its first byte */
static int window_is_dynamic;

_Noreturn static inline void refuse(const char *problem, const char *detail) {
    fprintf(stderr, "%s: %s\n", problem, detail);
    MPI_Abort(MPI_COMM_WORLD, 2);
    exit(2);
}

static inline void *pages(size_t bytes) {
    void *memory = aligned_alloc(PAGE, (bytes + PAGE - 1) / PAGE * PAGE);
    if (!memory) refuse("cannot allocate", "out of memory");
    return memory;
}

/* Call in place of MPI_Init. */
static inline void init_with_threads(int *argc, char ***argv) {
    int provided;
    MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
    if (provided != MPI_THREAD_MULTIPLE) refuse("this MPI library lacks", "MPI_THREAD_MULTIPLE");
}

/* Jobs that are compared take turns, case by case. Where BENCH_TURNS names a pipe, rank 0 prints "waiting", and every
 * rank sleeps until it reads a byte from that. */
static inline void await_turn(void) {
    static int turns = -1;
    const char *path = getenv("BENCH_TURNS");
    if (!path) return;
    if (turns < 0) turns = open(path, O_RDONLY);
    if (rank == ORIGIN) puts("waiting");
    fflush(stdout);
    if (read(turns, &(char){0}, 1) < 0) refuse("cannot read", path);
}

/* Call after MPI_Init. */
static inline void begin(int argc, int wanted_ranks) {
    window_comm = MPI_COMM_WORLD;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc <= FIRST_CASE) refuse("usage", "PROGRAM allocate|create|dynamic|mpi-create|mpi-dynamic CASE...");
    if (ranks < 2) refuse("this program needs", "at least 2 ranks");
    if (wanted_ranks != TWO_OR_MORE && ranks != wanted_ranks) {
        fprintf(stderr, "this program needs %d ranks, not %d\n", wanted_ranks, ranks);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    await_turn();
}

static inline void announce_component(void) {
    char version[64];
    int found;
    MPI_Info info;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "osc_ucx_version", sizeof version - 1, version, &found);
    MPI_Info_free(&info);
    if (rank == ORIGIN) printf("ready %s\n", found ? version : "other");
    fflush(stdout);
}

/* NAME without PREFIX, or NAME itself if it does not start so. */
static inline const char *after(const char *prefix, const char *name) {
    return strncmp(name, prefix, strlen(prefix)) ? name : name + strlen(prefix);
}

/* Asks MPI_Alloc_mem for shared memory. The caller frees it. */
static inline MPI_Info shared_memory_hint(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpool_hints", "mpool=osc_ucx");
    return info;
}

/* Opens `win` on `window_comm`, with displacements in bytes, and returns this rank's memory. With mpi- before the
 * flavor, that memory is from MPI_Alloc_mem, which is asked for shared memory. */
static inline void *open_window(const char *name, MPI_Aint bytes) {
    MPI_Aint start = 0;
    const char *flavor = after("mpi-", name);
    window_is_dynamic = !strcmp(flavor, "dynamic");
    if (flavor != name) {
        MPI_Info hint = shared_memory_hint();
        MPI_Alloc_mem(bytes, hint, &window_base);
        MPI_Info_free(&hint);
    } else if (strcmp(flavor, "allocate")) {
        window_base = pages(bytes);
    }
    if (!strcmp(flavor, "allocate")) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, window_comm, &window_base, &win);
    } else if (!strcmp(flavor, "create")) {
        MPI_Win_create(window_base, bytes, 1, MPI_INFO_NULL, window_comm, &win);
    } else if (window_is_dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, window_comm, &win);
        MPI_Win_attach(win, window_base, bytes);
        MPI_Get_address(window_base, &start);
    } else {
        refuse("unknown window flavor", flavor);
    }
    start_of = pages(ranks * sizeof start);
    MPI_Allgather(&start, 1, MPI_AINT, start_of, 1, MPI_AINT, window_comm);
    MPI_Comm_rank(window_comm, &window_rank);
    announce_component();
    return window_base;
}

/* A rank loads and stores its own window memory between these two. Both are collective. */
static inline void begin_local_access(void) {
    MPI_Barrier(window_comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, window_rank, 0, win);
}

static inline void end_local_access(void) {
    MPI_Win_unlock(window_rank, win);
    MPI_Barrier(window_comm);
}

static inline void clear_window(size_t bytes) {
    begin_local_access();
    memset(window_base, 0, bytes);
    end_local_access();
}

static inline void close_window(void) {
    if (window_is_dynamic) MPI_Win_detach(win, window_base);
    MPI_Win_free(&win);
}

/* Returns the program's exit status. */
static inline int finish(void) {
    close_window();
    MPI_Finalize();
    return any_wrong;
}

/* Gives every rank the origin's time. A rank with no steps of its own waits here, inside MPI. */
static inline double origin_seconds_since(double start) {
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
    return seconds;
}

/* Keeps the core busy outside MPI. */
static inline void compute(double seconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while (now.tv_sec - start.tv_sec + (now.tv_nsec - start.tv_nsec) * 1e-9 < seconds);
}

static inline int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

typedef struct {
    double ns;  /* the median batch's time for one step */
    long steps; /* all steps made, timed or not */
} timing;

/* Times `batches` batches of about `batch_seconds` each. `timed` makes n steps and returns the same time on every rank.
 * A batch under half that length starts the count again with more steps, so one slow early step cannot fix their number.
 * Steps that are much longer than a batch get fewer batches, but at least two. */
static inline timing measure(double (*timed)(long n), int batches, double batch_seconds) {
    enum { MOST_GROWTH = 32, MOST_OVERRUN = 3 };
    long n = 1, steps = 1;
    int count = 0;
    double ns[batches], spent = 0;
    timed(1); /* connects and faults pages in */
    while (count < batches && (count < 2 || spent < MOST_OVERRUN * batches * batch_seconds)) {
        double seconds = timed(n);
        steps += n;
        if (seconds >= batch_seconds / 2) {
            ns[count++] = seconds / n * 1e9;
            spent += seconds;
        } else {
            n *= seconds * MOST_GROWTH < batch_seconds ? MOST_GROWTH : batch_seconds / seconds;
            spent = count = 0;
        }
    }
    qsort(ns, count, sizeof *ns, by_value);
    return (timing){ns[(count - 1) / 2], steps};
}

/* A case is right if every rank says so. */
static inline void report(const char *name, double ns, int right) {
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (rank == ORIGIN && right) printf("%s %.2f\n", name, ns);
    if (rank == ORIGIN && !right) printf("%s wrong\n", name);
    fflush(stdout);
    any_wrong |= !right;
    await_turn();
}

/* The N of a case named PREFIX followed by N, from 1 to `most`; 0 for a case with another prefix. */
static inline long number_after(const char *prefix, const char *name, long most) {
    if (strncmp(name, prefix, strlen(prefix))) return 0;
    char *end;
    long number = strtol(name + strlen(prefix), &end, 10);
    if (*end || number < 1 || number > most) refuse("bad number in the name of a case", name);
    return number;
}

static inline int all_equal(const double *values, size_t count, double expected) {
    for (size_t i = 0; i < count; i++)
        if (values[i] != expected) return 0;
    return 1;
}

static inline void fill(double *values, size_t count, double value) {
    for (size_t i = 0; i < count; i++) values[i] = value;
}
#endif
