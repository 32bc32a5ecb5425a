#include "observe.h"

#include <dirent.h>
#include <malloc.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int real_stderr;

void begin_capture(void)
{
    int file = memfd_create("captured-stderr", 0);
    real_stderr = dup(STDERR_FILENO);
    CHECK(file >= 0 && real_stderr >= 0);
    dup2(file, STDERR_FILENO);
    close(file);
}

const char *end_capture(void)
{
    static char text[16384];
    ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    CHECK(length >= 0);
    text[length] = '\0';
    return text;
}

int count_lines(const char *text)
{
    int lines = 0;
    for (; *text; text++) lines += *text == '\n';
    return lines;
}

int class_of(int code)
{
    int class;
    MPI_Error_class(code, &class);
    return class;
}

void check_error_line(const char *text, const char *call)
{
    char start[128];
    int length = snprintf(start, sizeof start, "osc-ucx: rank %d: %s", me, call);
    if (strncmp(text, start, length) != 0 || count_lines(text) != 1)
        FAIL("expected one line \"%s...\", got \"%s\"", start, text);
    CHECK_TEXT(text, "on window 'under test'");
}

static int find_variable(const char *wanted)
{
    int total;
    MPI_T_pvar_get_num(&total);
    for (int index = 0; index < total; index++) {
        char name[128] = "";
        int length = sizeof name, none = 0, unused;
        MPI_Datatype type;
        MPI_T_enum values;
        int code = MPI_T_pvar_get_info(index, name, &length, &unused, &unused, &type, &values, NULL, &none, &unused,
                                       &unused, &unused, &unused);
        if (code == MPI_SUCCESS && strcmp(name, wanted) == 0) return index;
    }
    FAIL("no performance variable is named %s", wanted);
}

static struct variable {
    char name[64];
    MPI_T_pvar_handle handle;
    int length;
} known[32];
static int known_count;
static MPI_T_pvar_session session;

void end_counters(void)
{
    if (known_count == 0) return;
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
    known_count = 0;
}

/* MPI_T counts from a handle's allocation, so handles are kept: compare two readings. */
static const struct variable *open_variable(const char *name, MPI_Comm *comm)
{
    int level;
    for (int i = 0; i < known_count; i++)
        if (strcmp(known[i].name, name) == 0) return &known[i];
    if (known_count == 0) {
        MPI_Query_thread(&level);
        MPI_T_init_thread(level, &level);
        MPI_T_pvar_session_create(&session);
    }
    CHECK(known_count < LENGTH(known));
    struct variable *variable = &known[known_count++];
    snprintf(variable->name, sizeof variable->name, "%s", name);
    CHECK_EQ(MPI_T_pvar_handle_alloc(session, find_variable(name), comm, &variable->handle, &variable->length), 0);
    if (comm) CHECK_EQ(MPI_T_pvar_start(session, variable->handle), MPI_SUCCESS);
    return variable;
}

static long read_total(const struct variable *variable)
{
    unsigned long long values[variable->length], total = 0;
    CHECK_EQ(MPI_T_pvar_read(session, variable->handle, values), MPI_SUCCESS);
    for (int i = 0; i < variable->length; i++) total += values[i];
    return total;
}

long counter(const char *name)
{
    char full_name[64];
    snprintf(full_name, sizeof full_name, "osc_ucx_%s", name);
    return read_total(open_variable(full_name, NULL));
}

long host_counter(const char *name) { return read_total(open_variable(name, &(MPI_Comm){MPI_COMM_WORLD})); }

long status_bytes(const char *field)
{
    char line[256];
    long value = -1;
    size_t length = strlen(field);
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, length) == 0 && line[length] == ':') value = atol(line + length + 1);
    fclose(status);
    CHECK_GE(value, 0);
    return value * KIB;
}

long reset_peak_memory(void)
{
    FILE *control = fopen("/proc/self/clear_refs", "w");
    CHECK(control != NULL);
    fputs("5", control);
    CHECK_EQ(fclose(control), 0);
    return status_bytes("VmHWM");
}

long heap_bytes(void)
{
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return heap.uordblks + heap.hblkhd;
}

int open_descriptors(void)
{
    int entries = 0;
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory != NULL);
    while (readdir(directory)) entries++;
    closedir(directory);
    return entries;
}

int memory_mappings(void)
{
    int lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    for (int c; (c = getc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}
