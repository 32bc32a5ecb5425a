/* A target that is outside MPI. It returns only once the origin has finished, so no timing decides these cases. */
#include "data.h"
#include "observe.h"
#include "window.h"

#include <sys/mman.h>
#include <unistd.h>

static void stay_away(void)
{
    raise_signal("away");
    if (!await_signal("done", 10 * option("TEST_PATIENCE", 1)))
        FAIL("the origin waited for a target that was outside MPI");
}

static double lock_add_unlock(const struct window *w, int lock)
{
    static const long one = 1;
    double start = now();
    MPI_Win_lock(lock, 1, 0, w->win);
    add_long(w, 1, 0, &one);
    MPI_Win_unlock(1, w->win);
    return (now() - start) * 1e3;
}

static void use_every_call(const struct window *w)
{
    enum { COUNT = 200000 };
    long *values = malloc(COUNT * sizeof(long)), *seen = malloc(COUNT * sizeof(long)), old;
    MPI_Aint array = at(w, 1, 2 * sizeof(long));
    MPI_Datatype spaced;
    MPI_Type_vector(1000, 1, 2, MPI_LONG, &spaced);
    MPI_Type_commit(&spaced);
    for (long i = 0; i < COUNT; i++) values[i] = i;
    MPI_Win_lock_all(0, w->win);
    MPI_Put(values, COUNT, MPI_LONG, 1, array, COUNT, MPI_LONG, w->win);
    MPI_Win_flush(1, w->win);
    MPI_Accumulate(values, COUNT, MPI_LONG, 1, array, COUNT, MPI_LONG, MPI_SUM, w->win);
    MPI_Accumulate(values, 1, spaced, 1, array, 1, spaced, MPI_SUM, w->win);
    for (int i = 0; i < 20000; i++) add_long(w, 1, 1, &values[1]); /* more than a ring holds */
    MPI_Compare_and_swap(&values[7], &values[20000], &old, MPI_LONG, 1, at(w, 1, sizeof(long)), w->win);
    CHECK_EQ(fetch_long(w, 1, 1, MPI_SUM, 1), 7);
    struct transfer t = plain_transfer(RGET, NULL, seen, COUNT, MPI_LONG, 1, array);
    perform(&t, w->win);
    for (long i = 0; i < COUNT; i++) CHECK_EQ(seen[i], (i < 2000 && i % 2 == 0 ? 3 : 2) * i);
    MPI_Win_unlock_all(w->win);
    MPI_Type_free(&spaced);
    free(values);
    free(seen);
}

static void operate_on_absent_target(const char *info)
{
    struct window w = OPEN_WINDOW(2 * MIB, .info = info);
    if (me == 0) {
        CHECK(await_signal("away", 60));
        double first = lock_add_unlock(&w, MPI_LOCK_EXCLUSIVE), second = lock_add_unlock(&w, MPI_LOCK_SHARED);
        note("lock, accumulate, unlock: %.3f ms, then %.3f ms", first, second);
        use_every_call(&w);
        raise_signal("done");
    } else {
        stay_away();
        CHECK_EQ(longs(&w)[0], 2);
        CHECK_EQ(longs(&w)[1], 8);
    }
    close_window(&w);
}

TEST(epochs_complete, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2) { operate_on_absent_target(NULL); }

TEST(shared_window_epochs_complete, .flavors = SHARED, .ranks = 2, .settings = "shm")
{
    operate_on_absent_target(NULL);
}

TEST(epochs_complete_without_threads, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "shm soft-nic",
     .env = WITHOUT_THREAD)
{
    operate_on_absent_target(NULL);
}

/* The CPU can read write-only pages, but cross-memory attach cannot, as with a driver's mapping. */
static void operate_on_hidden_memory(size_t readable_bytes, bool has_thread)
{
    void *memory = mmap(NULL, 2 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_EQ(mprotect(memory, readable_bytes, PROT_READ | PROT_WRITE), 0);
    struct window w = OPEN_WINDOW(2 * MIB, .memory = memory);
    const char *done = readable_bytes ? "partly" : "wholly";
    if (me == 0) use_every_call(&w), raise_signal(done);
    else if (has_thread) CHECK(await_signal(done, 10 * option("TEST_PATIENCE", 1)));
    else usleep(100000);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(longs(&w)[1], me == 1 ? 8 : 0);
    close_window(&w);
    munmap(memory, 2 * MIB);
}

TEST(memory_hidden_from_cross_memory_attach, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "shm")
{
    operate_on_hidden_memory(0, true);
    operate_on_hidden_memory(MIB, true);
}

TEST(hidden_memory_without_threads, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "shm", .env = WITHOUT_THREAD)
{
    operate_on_hidden_memory(0, false);
    operate_on_hidden_memory(MIB, false);
}

/* Memory that is gone is not left to the target, which would crash. */
TEST(unmapped_window_memory, .flavors = CREATE, .ranks = 2, .settings = "shm")
{
    char *memory = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct window w = OPEN_WINDOW(2 * MIB, .memory = memory);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    if (me == 1) {
        munmap(memory + MIB, 64 * KIB);
        stay_away();
    } else {
        CHECK(await_signal("away", 60));
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        put_long(&w, 1, MIB / sizeof(long), &(long){1});
        CHECK_ERROR(MPI_ERR_OTHER, MPI_Win_unlock, 1, w.win);
        raise_signal("done");
    }
    close_window(&w);
    munmap(memory, MIB);
    munmap(memory + MIB + 64 * KIB, MIB - 64 * KIB);
}

TEST(progress_thread_by_info_key, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2,
     .settings = "tcp two-hosts no-cma", .env = WITHOUT_THREAD)
{
    operate_on_absent_target("osc_ucx_async_progress=true");
}

TEST(progress_thread_by_set_info, .flavors = CREATE, .ranks = 2, .settings = "tcp no-cma", .env = WITHOUT_THREAD)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    MPI_Info info = make_info("osc_ucx_async_progress=true");
    MPI_Win_set_info(w.win, info);
    MPI_Info_free(&info);
    if (me == 0) CHECK(await_signal("away", 60)), lock_add_unlock(&w, MPI_LOCK_SHARED), raise_signal("done");
    else stay_away();
    close_window(&w);
}

/* Several origins then apply their own operations to the same memory. */
TEST(origins_contend, .flavors = CREATE | DYNAMIC, .min_ranks = 3, .settings = "shm")
{
    struct window w = OPEN_WINDOW(2 * sizeof(long));
    MPI_Comm origins;
    long round = 0;
    MPI_Comm_split(MPI_COMM_WORLD, me == 1, 0, &origins);
    if (me == 1) {
        stay_away();
    } else {
        CHECK(await_signal("away", 60));
        for (; contending(round); round++) {
            lock_add_unlock(&w, MPI_LOCK_SHARED);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
            store_long(&w, 1, 1, load_long(&w, 1, 1) + 1);
            MPI_Win_unlock(1, w.win);
        }
        MPI_Barrier(origins);
        raise_signal("done");
    }
    long total = sum_over_ranks(round);
    for (int i = 0; me == 1 && i < 2; i++) CHECK_EQ(longs(&w)[i], total);
    MPI_Comm_free(&origins);
    close_window(&w);
}

TEST(native_get, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, .settings = "soft-roce", .env = WITHOUT_THREAD)
{
    struct window w = OPEN_WINDOW(64 * KIB);
    char *seen = malloc(w.bytes);
    fill_pattern((char *)w.base + sizeof(long), w.bytes - sizeof(long), me);
    begin_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(load_long(&w, right, 0), 0);
    barrier();
    if (me == 0) {
        CHECK(await_signal("away", 60));
        double start = now();
        MPI_Get(seen, w.bytes, MPI_BYTE, 1, at(&w, 1, 0), w.bytes, MPI_BYTE, w.win);
        MPI_Win_flush(1, w.win);
        note("get and flush: %.3f ms", (now() - start) * 1e3);
        CHECK_PATTERN(seen + sizeof(long), w.bytes - sizeof(long), 1);
        raise_signal("done");
    } else {
        stay_away();
    }
    end_epoch(&w, LOCK_SHARED, 1);
    free(seen);
    close_window(&w);
}
