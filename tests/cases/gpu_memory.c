/* Device memory from each of CUDA's allocators and from MPI, and how long neighbours keep it open. */
#include "data.h"
#include "device.h"
#include "observe.h"

#include <osc_ucx_gpu.h>

#define ON_ONE_HOST .ranks = 2, .settings = "gpu" AND_REAL
#define ON_THE_STAND_IN .ranks = 2, .settings = "gpu"

/* The window starts inside its allocation, and spans several chunks. */
static void put_to_sleeper(enum kind kind, bool is_shared)
{
    const size_t bytes = 5 * MIB, skipped = 3 * MIB + 8;
    struct memory source = new_memory(kind, bytes), whole = new_memory(kind, skipped + bytes);
    struct memory exposed = {kind, (char *)whole.address + skipped, whole.model, bytes};
    struct window w = window_over(&exposed, bytes);
    struct transfer t = plain_transfer(PUT, source.address, NULL, bytes, MPI_BYTE, 1, at(&w, 1, 0));
    doing("memory of kind %d", kind);
    reset_memory(&source, bytes, 1), reset_memory(&exposed, bytes, 2);
    struct driver_calls calls = while_target_sleeps(&w, &t);
    if (is_shared) CHECK_COUNT(calls.copies, ==, 1);
    CHECK_COUNT(calls.device_to_device, ==, is_shared);
    if (me == 1) fill_pattern(exposed.model, bytes, 1);
    verify_memory(&exposed, bytes);
    close_window(&w);
    free_memory(&whole), free_memory(&source);
}

TEST(one_copy_into_pools_and_chunks, .flavors = CREATE | DYNAMIC, ON_ONE_HOST, .env = WITHOUT_THREAD)
{
    put_to_sleeper(POOLED, true), put_to_sleeper(CHUNKED, true);
    const int descriptors = open_descriptors();
    put_to_sleeper(POOLED, true), put_to_sleeper(CHUNKED, true);
    CHECK_COUNT(open_descriptors(), ==, descriptors);
}

TEST(memory_that_was_not_made_for_export, .flavors = CREATE | DYNAMIC, ON_ONE_HOST)
{
    put_to_sleeper(POOLED_CLOSED, false), put_to_sleeper(CHUNKED_CLOSED, false);
}

/* Such memory refuses SYNC_MEMOPS. A fill that came after the put would erase it. */
TEST(a_fill_of_chunks_has_ended_when_it_returns, .flavors = CREATE, ON_THE_STAND_IN, .alone = true)
{
    struct memory exposed = new_memory(CHUNKED, 2 * MIB), source = new_memory(POOLED, 8);
    struct window w = window_over(&exposed, 2 * MIB);
    reset_memory(&source, 8, 1);
    CHECK_EQ(DRIVER(cuMemsetD8_v2)(exposed.address, 7, 2 * MIB), 0);
    memset(exposed.model, 7, 2 * MIB);
    begin_epoch(&w, FENCE, 1);
    take_calls();
    for (int i = 0; i < 10; i++) put_long(&w, right, i, source.address), exposed.model[i] = source.model[0];
    end_epoch(&w, FENCE, 1);
    CHECK_EQ(take_calls().waits, 1);
    DRIVER(cuStreamSynchronize)(NULL);
    verify_memory(&exposed, 2 * MIB);
    close_window_over(&w, &exposed);
    free_memory(&source);
}

/* A helper thread of rank 1 serves its window meanwhile. */
TEST(a_target_may_capture_a_graph, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts" AND_REAL)
{
    struct memory exposed = new_memory(POOLED_CLOSED, 64);
    struct window w = window_over(&exposed, 64);
    struct transfer t = plain_transfer(ACCUMULATE, &(long){1}, NULL, 1, MPI_LONG, 1, 0);
    void *stream = new_stream(), *graph;
    reset_memory(&exposed, 64, 1);
    if (me == 1) CHECK_EQ(DRIVER(cuStreamBeginCapture_v2)(stream, 0), 0);
    while_target_sleeps(&w, &t);
    if (me == 1) CHECK_EQ(DRIVER(cuStreamEndCapture)(stream, &graph), 0);
    exposed.model[0] += me;
    verify_memory(&exposed, 64);
    close_window_over(&w, &exposed);
}

/* The stand-in ends the job if memory is freed while it is open. Rank 0 is outside MPI then. */
TEST(a_detach_waits_until_neighbours_have_closed, .flavors = DYNAMIC, ON_ONE_HOST)
{
    struct window w = OPEN_WINDOW(8);
    for (int round = 0; round < 2; round++) {
        const char *freed = round ? "pooled memory is freed" : "memory is freed";
        struct memory region = new_memory(round ? POOLED : ON_DEVICE, 8);
        MPI_Aint address = (MPI_Aint)region.address;
        MPI_Win_attach(w.win, region.address, 8);
        MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
        begin_epoch(&w, LOCK_SHARED, 1);
        if (me == 0) MPI_Put(&(long){5}, 1, MPI_LONG, 1, address, 1, MPI_LONG, w.win);
        end_epoch(&w, LOCK_SHARED, 1);
        if (me == 0) CHECK(await_signal(freed, 20));
        MPI_Win_detach(w.win, region.address);
        free_memory(&region);
        if (me == 1) raise_signal(freed);
    }
    close_window(&w);
}

TEST(a_window_that_was_never_used_is_not_open_after_its_free, .flavors = CREATE, ON_ONE_HOST)
{
    for (int round = 0; round < 20; round++) {
        struct memory exposed = new_memory(ON_DEVICE, 8);
        struct window w = window_over(&exposed, 8);
        close_window_over(&w, &exposed);
    }
}

static bool is_device_memory(void *address)
{
    enum { MEMORY_TYPE = 2, DEVICE = 2 };
    int type = 0;
    DRIVER(cuPointerGetAttribute)(&type, MEMORY_TYPE, address);
    return type == DEVICE;
}

static void exchange_in(const struct window *w, void *base, size_t bytes)
{
    struct memory exposed = {ON_DEVICE, base, malloc(bytes), bytes};
    CHECK(is_device_memory(base));
    memset(exposed.model, 0, bytes);
    verify_memory(&exposed, bytes);
    reset_memory(&exposed, bytes, 1);
    begin_epoch(w, FENCE, 1);
    add_long(w, right, 1, &(long){3}), exposed.model[1] += 3;
    end_epoch(w, FENCE, 1);
    verify_memory(&exposed, bytes);
    free(exposed.model);
}

TEST(a_window_is_allocated_on_the_device, .ranks = 2, .settings = "gpu gpu-no-cache gpu-two-hosts" AND_REAL)
{
    new_stream();
    const char *info = "mpi_memory_alloc_kinds=cuda:device mpi_minimum_memory_alignment=1048576";
    struct window w = OPEN_WINDOW(64, .info = info, .untouched = true);
    CHECK_EQ((uintptr_t)w.base % MIB, 0);
    exchange_in(&w, w.base, 64);
    void *base = w.base;
    close_window(&w);
    CHECK(!is_device_memory(base));
    /* This is what MPI_Win_get_info shows, and a program may pass it on. */
    w = OPEN_WINDOW(64, .info = "mpi_memory_alloc_kinds=mpi,system,cuda");
    CHECK(!is_device_memory(w.base));
    close_window(&w);
}

TEST(no_gpu_gives_no_device_memory, .ranks = 2, .settings = "shm")
{
    if (dlopen("libcuda.so.1", RTLD_LAZY)) return skip("this host has a GPU's driver");
    MPI_Info info = make_info("mpi_memory_alloc_kinds=cuda:device");
    MPI_Comm comm;
    MPI_Win win;
    void *base;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_TEXT(REFUSED(MPI_ERR_WIN, MPI_Win_allocate(8, 1, info, comm, &base, &win)), "driver is not installed");
    MPI_Comm_free(&comm), MPI_Info_free(&info);
}

TEST(alloc_mem_gives_device_memory, .flavors = CREATE, ON_ONE_HOST, .alone = true)
{
    const char *requests[] = {"mpi_memory_alloc_kinds=cuda:device", "mpool_hints=mpool=osc_ucx_cuda"};
    void *base;
    new_stream();
    for (int i = 0; i < LENGTH(requests); i++) {
        MPI_Info info = make_info(requests[i]);
        MPI_Alloc_mem(64, info, &base);
        struct window w = OPEN_WINDOW(64, .memory = base, .untouched = true);
        exchange_in(&w, base, 64);
        close_window(&w);
        MPI_Free_mem(base), MPI_Info_free(&info);
        CHECK(!is_device_memory(base));
    }
    MPI_Info info = make_info(requests[0]);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_TEXT(REFUSED(MPI_ERR_NO_MEM, MPI_Alloc_mem(1024 * GIB, info, &base)), "cuMemAlloc failed");
    MPI_Info_free(&info);
}
