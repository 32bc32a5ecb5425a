/* What the component holds follows what is live: its file, its address space, its mappings, its buffers and its credit.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "observe.h"
#include "window.h"

static long largest_shared_file(void)
{
    long largest = 0;
    for (int fd = 0; fd < 1024; fd++) {
        char path[64], target[256] = "";
        struct stat file;
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "memfd:osc") || fstat(fd, &file)) continue;
        if (file.st_size > largest) largest = file.st_size;
    }
    CHECK_GE(largest, 1);
    return largest;
}

static struct window open_and_reach_all(size_t bytes)
{
    static const long one = 1;
    struct window w = OPEN_WINDOW(bytes, .untouched = true);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    for (int target = 0; me == 0 && target < ranks; target++) put_long(&w, target, 0, &one);
    MPI_Win_unlock_all(w.win);
    return w;
}

TEST(file_and_address_space_shrink, .flavors = ALLOCATE | SHARED, .ranks = 3, .alone = true, .settings = "shm")
{
    static struct window windows[300];
    struct window staying = open_and_reach_all(sizeof(long));
    long address_space = status_bytes("VmSize");
    CHECK_LE(largest_shared_file(), 2 * MIB);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < LENGTH(windows); i++) windows[i] = open_and_reach_all((1 + (i + round) % 7) * MIB);
        CHECK_GE(largest_shared_file(), GIB);
        CHECK_LE(largest_shared_file(), (flavor == SHARED ? ranks : 1) * 3 * GIB / 2);
        for (int i = 0; i < LENGTH(windows); i++) close_window(&windows[(7 * i + round) % LENGTH(windows)]);
        barrier();
        CHECK_LE(largest_shared_file(), 40 * MIB);
        barrier();
        CHECK_LE(status_bytes("VmSize") - address_space, 128 * MIB);
    }
    close_window(&staying);
}

/* At this rate for each rank, 128 of them take a quarter of the kernel's 65,530. runner/scale.py shows the slope. */
TEST(mappings_of_many_windows, .min_ranks = 2, .alone = true, .settings = "shm", .seconds = 240)
{
    static struct window windows[2000];
    struct window first = open_and_reach_all(sizeof(long));
    int before = memory_mappings();
    for (int i = 0; i < LENGTH(windows); i++) windows[i] = open_and_reach_all(4 * MIB);
    int added = memory_mappings() - before;
    if (me == 0) note("%d mappings", added);
    CHECK_LE(added, 128 * ranks);
    barrier();
    for (int i = 0; i < LENGTH(windows); i++) {
        CHECK_EQ(longs(&windows[i])[0], 1);
        close_window(&windows[i]);
    }
    close_window(&first);
}

enum burst { SMALL_GETS, SMALL_PUTS, STRIDED };

static void burst(const struct window *w, enum burst kind, long *values, int count)
{
    MPI_Datatype spaced;
    MPI_Type_vector(count / 2, 1, 2, MPI_LONG, &spaced);
    MPI_Type_commit(&spaced);
    if (me == 1) sleep_seconds(0.005);
    for (int i = 0; me == 0 && i < count && kind != STRIDED; i++) {
        if (kind == SMALL_GETS) MPI_Get(&values[i], 1, MPI_LONG, 1, i * sizeof(long), 1, MPI_LONG, w->win);
        else put_long(w, 1, i, &values[i]);
    }
    if (me == 0 && kind == STRIDED)
        MPI_Get_accumulate(values, 1, spaced, values + 1, 1, spaced, 1, 0, 1, spaced, MPI_SUM, w->win);
    MPI_Win_flush_all(w->win);
    MPI_Type_free(&spaced);
    barrier();
}

TEST(bursts_leave_no_buffers, .flavors = CREATE, .ranks = 2, .settings = "tcp")
{
    enum { COUNT = 50000, WINDOWS = 30 };
    static long memory[COUNT], values[COUNT];
    for (enum burst kind = SMALL_GETS; kind <= STRIDED; kind++) {
        struct window windows[WINDOWS];
        long before = 0;
        doing("burst %d", kind);
        for (int i = 0; i < WINDOWS; i++) {
            if (i == 2) before = heap_bytes();
            windows[i] = OPEN_WINDOW(sizeof memory, .memory = memory, .untouched = true);
            MPI_Win_lock_all(MPI_MODE_NOCHECK, windows[i].win);
            burst(&windows[i], kind, values, COUNT);
        }
        CHECK_LE((heap_bytes() - before) / (WINDOWS - 2), 48 * KIB);
        for (int i = 0; i < WINDOWS; i++) {
            MPI_Win_unlock_all(windows[i].win);
            close_window(&windows[i]);
        }
    }
}

/* Out of credit, a stream asks for an answer to every message, so the target sends many more. */
static long answers_to_a_large_put(const struct window *w)
{
    barrier();
    long before = counter("message_messages");
    begin_epoch(w, LOCK_SHARED, 1);
    if (me == 0) MPI_Put(w->base, w->bytes, MPI_BYTE, 1, 0, w->bytes, MPI_BYTE, w->win);
    MPI_Win_flush(right, w->win);
    end_epoch(w, LOCK_SHARED, 1);
    return counter("message_messages") - before;
}

TEST(idle_windows_hold_no_credit, .flavors = ALLOCATE, .ranks = 2, .settings = "tcp")
{
    enum { BYTES = 8000, PUTS = 200 };
    static const enum epoch kinds[] = {FENCE, PSCW, LOCK_ALL};
    struct window large = OPEN_WINDOW(8 * MIB), idle[24];
    long usual = answers_to_a_large_put(&large);
    for (int k = 0; k < LENGTH(kinds); k++) {
        doing("%s", epoch_names[kinds[k]]);
        for (int i = 0; i < LENGTH(idle); i++) {
            idle[i] = OPEN_WINDOW(BYTES * PUTS);
            begin_epoch(&idle[i], kinds[k], 1);
            for (int put = 0; me == 0 && put < PUTS; put++)
                MPI_Put(large.base, BYTES, MPI_BYTE, 1, put * BYTES, BYTES, MPI_BYTE, idle[i].win);
            if (kinds[k] != LOCK_ALL) end_epoch(&idle[i], kinds[k], 1);
        }
        long beside_idle = answers_to_a_large_put(&large);
        if (me == 1) CHECK_LE(beside_idle, usual + 8);
        for (int i = 0; i < LENGTH(idle); i++) {
            if (kinds[k] == LOCK_ALL) end_epoch(&idle[i], LOCK_ALL, 1);
            close_window(&idle[i]);
        }
    }
    close_window(&large);
}
