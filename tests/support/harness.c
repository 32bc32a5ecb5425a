/* The test program: `rma-tests --list`, or `mpirun rma-tests CASE...`. Rank 0 reports on lines that start with @. */
#include "harness.h"

#include "observe.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

enum { MAX_CASES = 1024, DEFAULT_SECONDS = 60, MAX_ROUNDS = 1000000 };

struct instance {
    const struct test_case *test;
    enum flavor flavor;
    char name[128];
};

int me, ranks, left, right;
enum flavor flavor;

static struct instance instances[MAX_CASES];
static int instance_count;
static const struct instance *running;
static _Thread_local char activity[512];
static int failure_fd = STDERR_FILENO; /* stays the real stderr while a case captures it */

static void add_instance(const struct test_case *test, enum flavor kind, const char *suffix)
{
    const char *slash = strrchr(test->file, '/'), *file = slash ? slash + 1 : test->file;
    CHECK(instance_count < MAX_CASES);
    struct instance *instance = &instances[instance_count++];
    *instance = (struct instance){.test = test, .flavor = kind};
    snprintf(instance->name, sizeof instance->name, "%.*s.%s%s", (int)strcspn(file, "."), file, test->name, suffix);
}

void register_case(const struct test_case *test)
{
    static const char *const suffixes[] = {"/create", "/allocate", "/dynamic", "/shared"};
    if (!test->flavors) add_instance(test, ALLOCATE, "");
    for (int bit = 0; bit < LENGTH(suffixes); bit++)
        if (test->flavors & 1 << bit) add_instance(test, 1 << bit, suffixes[bit]);
}

void fail_at(const char *file, int line, const char *format, ...)
{
    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    dprintf(failure_fd, "FAIL %s:%d rank %d: %s%s%s\n", file, line, me, message, *activity ? "; during " : "",
            activity);
    _exit(1);
}

void check_bytes_at(const char *file, int line, const char *what, const void *actual, const void *expected,
                    size_t bytes)
{
    const unsigned char *got = actual, *want = expected;
    if (bytes == 0 || memcmp(got, want, bytes) == 0) return;
    size_t first = 0;
    while (first < bytes - 1 && got[first] == want[first]) first++;
    fail_at(file, line, "byte %zu of %zu in %s is 0x%02x, expected 0x%02x", first, bytes, what, got[first],
            want[first]);
}

void doing(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(activity, sizeof activity, format, args);
    va_end(args);
}

static void report(const char *word, const char *text)
{
    printf("@%s %s %s\n", word, running->name, text);
    fflush(stdout);
}

void note(const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    report("note", text);
}

void skip(const char *reason)
{
    if (me == 0) report("skip", reason);
}

long option(const char *name, long otherwise)
{
    const char *value = getenv(name);
    return value ? atol(value) : otherwise;
}

long scaled(long count)
{
    long result = count * option("TEST_EFFORT", 100) / 100;
    return result > 0 ? result : 1;
}

bool contending(long round)
{
    static _Thread_local double end;
    if (round == 0) end = now() + scaled(20000) * 1e-6;
    return round < 12 || (round < MAX_ROUNDS && now() < end);
}

bool in_setting(const char *names)
{
    char list[256], word[64];
    const char *setting = getenv("TEST_SETTING");
    snprintf(list, sizeof list, " %s ", names);
    snprintf(word, sizeof word, " %s ", setting ? setting : "shm");
    return strstr(list, word) != NULL;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void sleep_seconds(double seconds)
{
    struct timespec rest = {.tv_sec = (time_t)seconds, .tv_nsec = (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&rest, &rest) != 0) {}
}

void barrier(void)
{
    __sync_synchronize();
    MPI_Barrier(MPI_COMM_WORLD);
    __sync_synchronize();
}

static long reduce_over_ranks(long value, MPI_Op op)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG, op, MPI_COMM_WORLD);
    return value;
}

long sum_over_ranks(long value) { return reduce_over_ranks(value, MPI_SUM); }
long max_over_ranks(long value) { return reduce_over_ranks(value, MPI_MAX); }

static const char *signal_path(const char *name)
{
    static _Thread_local char path[4096];
    const char *directory = getenv("TEST_SCRATCH");
    if (!directory) FAIL("TEST_SCRATCH must name an empty directory that all ranks see");
    snprintf(path, sizeof path, "%s/%d.%s", directory, (int)(running - instances), name);
    return path;
}

void raise_signal(const char *name)
{
    int fd = creat(signal_path(name), 0600);
    CHECK(fd >= 0);
    close(fd);
}

bool await_signal(const char *name, double seconds)
{
    for (double end = now() + seconds; access(signal_path(name), F_OK) != 0; sleep_seconds(0.001))
        if (now() > end) return false;
    return true;
}

void start_mpi(void)
{
    int wanted = running->test->threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, level;
    MPI_Init_thread(NULL, NULL, wanted, &level);
    CHECK_GE(level, wanted);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (me + ranks - 1) % ranks;
    right = (me + 1) % ranks;
}

static int time_limit(const struct test_case *test)
{
    return (test->seconds ? test->seconds : DEFAULT_SECONDS) * option("TEST_PATIENCE", 1) +
           option("TEST_SOAK_SECONDS", 0);
}

static void list_cases(void)
{
    for (const struct instance *instance = instances; instance < instances + instance_count; instance++) {
        const struct test_case *test = instance->test;
        printf("{\"name\": \"%s\", \"ranks\": %d, \"min_ranks\": %d, \"seconds\": %d, \"settings\": \"%s\", "
               "\"env\": \"%s\", \"threads\": %d, \"alone\": %d, \"scripted\": %d, \"slow\": %d}\n",
               instance->name, test->ranks, test->min_ranks, time_limit(test), test->settings ? test->settings : "",
               test->env ? test->env : "", test->threads, test->alone || test->own_init, test->scripted, test->slow);
    }
}

static const struct instance *find_case(const char *name)
{
    for (int i = 0; i < instance_count; i++)
        if (strcmp(instances[i].name, name) == 0) return &instances[i];
    FAIL("no case is named %s", name);
}

static void time_out(int signal)
{
    (void)signal;
    FAIL("%s timed out", running->name);
}

static void run_case(const struct instance *instance)
{
    char seconds[32];
    double start = now();
    running = instance;
    flavor = instance->flavor;
    activity[0] = '\0';
    alarm(time_limit(instance->test));
    instance->test->run();
    if (!instance->test->own_init) barrier();
    snprintf(seconds, sizeof seconds, "%.2f", now() - start);
    if (me == 0) report("ok", seconds);
}

int main(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "--list") == 0) {
        list_cases();
        return 0;
    }
    failure_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    signal(SIGALRM, time_out);
    running = find_case(argv[1]);
    if (running->test->own_init) {
        run_case(running);
        return 0;
    }
    start_mpi();
    for (int i = 1; i < argc; i++) run_case(find_case(argv[i]));
    doing("MPI_Finalize");
    end_counters();
    MPI_Finalize();
    return 0;
}
