/* One host works wherever Open MPI's own shared memory does: under limits, without UCX, with ranks closed to each
 * other. */
#include <sys/resource.h>

#include "data.h"
#include "observe.h"
#include "privileges.h"
#include "window.h"

static void exchange(const struct window *w, long value)
{
    long last = w->bytes / sizeof(long) - 1;
    begin_epoch(w, LOCK_EXCLUSIVE, 1);
    CHECK_EQ(fetch_long(w, right, last, MPI_SUM, value + me), 0);
    end_epoch(w, LOCK_EXCLUSIVE, 1);
    CHECK_EQ(longs(w)[last], value + left);
}

static void use_every_flavor(size_t bytes)
{
    for (enum flavor kind = CREATE; kind <= SHARED; kind *= 2) {
        doing("flavor %d", kind);
        struct window w = OPEN_WINDOW(bytes, .flavor = kind);
        exchange(&w, kind);
        close_window(&w);
    }
}

/* UCX logs why it does not start. The second choice of transports starts, and reaches nobody. */
TEST(ucx_does_not_start, .ranks = 2, .settings = "shm", .env = "UCX_TLS=no_such_transport UCX_LOG_LEVEL=fatal")
{
    use_every_flavor(MIB);
}

TEST(ucx_reaches_nobody, .ranks = 2, .settings = "shm", .env = "UCX_TLS=self UCX_LOG_LEVEL=fatal")
{
    use_every_flavor(MIB);
}

/* UCX's own shared memory would end the job here. */
TEST(messages_between_closed_ranks, .ranks = 2, .settings = "user-namespaces not-dumpable",
     .env = "OMPI_MCA_osc_ucx_shared_memory=false")
{
    use_every_flavor(MIB);
}

static void set_limit(int resource, size_t bytes) { CHECK_EQ(setrlimit(resource, &(struct rlimit){bytes, bytes}), 0); }

/* Left alone, malloc would reserve 64 MiB whenever a helper thread first calls it, and keep the test's freed buffers. */
TEST(little_address_space, .ranks = 2, .alone = true, .settings = "shm",
     .env = "MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072")
{
    use_every_flavor(sizeof(long));
    set_limit(RLIMIT_AS, status_bytes("VmSize") + 96 * MIB);
    for (int round = 0; round < 20; round++) use_every_flavor((round + 1) * MIB);
}

/* The windows are five times the limit together, and then many times that in turn. */
TEST(small_file_size_limit, .flavors = ALLOCATE | SHARED, .ranks = 3, .alone = true, .settings = "shm user-namespaces")
{
    struct window windows[16];
    set_limit(RLIMIT_FSIZE, 16 * MIB);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < LENGTH(windows); i++) windows[i] = OPEN_WINDOW(5 * MIB - i * 200 * KIB, .untouched = true);
        for (int i = 0; i < LENGTH(windows); i++) exchange(&windows[i], i);
        use_every_flavor(sizeof(long));
        for (int i = 0; i < LENGTH(windows); i++) close_window(&windows[i]);
    }
    long mapped = counter("mapped_operations");
    struct window w = OPEN_WINDOW(4 * MIB);
    exchange(&w, 1);
    CHECK_EQ(counter("mapped_operations") - mapped, 1);
    close_window(&w);
}

TEST(no_room_for_a_ring, .ranks = 2, .alone = true, .settings = "shm")
{
    set_limit(RLIMIT_FSIZE, 512 * KIB);
    use_every_flavor(sizeof(long));
}

static void add_everywhere(const struct window *w, const long *ones, int count)
{
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w->win);
    for (int i = 0; i < 100; i++) add_long(w, 1, i, ones);
    MPI_Accumulate(ones + 100, count - 100, MPI_LONG, 1, at(w, 1, 100 * sizeof(long)), count - 100, MPI_LONG, MPI_SUM,
                   w->win);
    MPI_Win_unlock(1, w->win);
}

/* The target opens and closes itself all the time, mostly outside MPI. No accumulate may be lost or applied twice. */
TEST(dumpable_changes_in_mid_run, .flavors = CREATE | DYNAMIC, .ranks = 2, .alone = true, .settings = "shm",
     .env = "OMPI_MCA_btl=tcp,self")
{
    enum { COUNT = 100000, ROUNDS = 300 };
    static long ones[COUNT];
    for (int i = 0; i < COUNT; i++) ones[i] = 1;
    set_dumpable(1);
    struct window w = OPEN_WINDOW(sizeof ones);
    if (me == 0) add_everywhere(&w, ones, COUNT);
    MPI_Request all_done;
    barrier();
    for (int round = 1; me == 0 && round < ROUNDS; round++) add_everywhere(&w, ones, COUNT);
    MPI_Ibarrier(MPI_COMM_WORLD, &all_done);
    for (int is_done = 0; !is_done; MPI_Test(&all_done, &is_done, MPI_STATUS_IGNORE)) {
        for (int turn = 0; turn < 8; turn++) {
            set_dumpable(turn % 2 == 0);
            sleep_seconds(20e-6);
        }
    }
    for (int i = 0; me == 1 && i < COUNT; i++) CHECK_EQ(longs(&w)[i], ROUNDS);
    /* All are closed now, and these need ranges of the files that nobody has mapped yet. */
    use_every_flavor(40 * MIB);
    close_window(&w);
}
