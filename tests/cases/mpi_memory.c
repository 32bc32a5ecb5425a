/* Memory that comes from MPI: MPI_Alloc_mem, windows that are made over it, and huge pages. */
#include "data.h"
#include "observe.h"
#include "window.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define ONE_HOST .ranks = 2, .settings = "shm"

__attribute__((noinline)) static void *alloc_mem(size_t bytes)
{
    void *memory;
    CHECK_EQ(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory), MPI_SUCCESS);
    return memory;
}

/* Adds to the right neighbour through a window over MEMORY, and says whether that was done by loads and stores. */
static bool is_mapped(void *memory, size_t bytes)
{
    struct window w = OPEN_WINDOW(bytes, .memory = memory);
    long last = bytes / sizeof(long) - 1, before = counter("mapped_operations");
    begin_epoch(&w, LOCK_SHARED, 1);
    fetch_long(&w, right, last, MPI_SUM, me + 1);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(longs(&w)[last], left + 1);
    close_window(&w);
    return counter("mapped_operations") - before == 1;
}

TEST(windows_over_it_are_mapped, .flavors = CREATE | DYNAMIC, .min_ranks = 2, .settings = "shm no-cma pml-ucx")
{
    for (size_t bytes = 16; bytes <= 4 * MIB; bytes *= 8) {
        doing("%zu bytes", bytes);
        char *block = alloc_mem(bytes);
        struct window allocated = OPEN_WINDOW(bytes, .flavor = ALLOCATE), shared = OPEN_WINDOW(bytes, .flavor = SHARED);
        CHECK(is_mapped(block, bytes) && is_mapped(block + 8, bytes - 8));
        CHECK(is_mapped((char *)allocated.base + 8, bytes - 8));
        CHECK(is_mapped((char *)shared.base + 8, bytes - 8));
        close_window(&shared);
        close_window(&allocated);
        MPI_Free_mem(block);
    }
}

TEST(each_rank_has_its_own_kind, .flavors = CREATE | DYNAMIC, ONE_HOST)
{
    void *memory = me == 0 ? malloc(64) : alloc_mem(64);
    CHECK_EQ(is_mapped(memory, 64), me == 0);
    if (me == 0) free(memory);
    else MPI_Free_mem(memory);
}

TEST(the_pool_can_be_turned_off, .flavors = CREATE, ONE_HOST, .env = "OMPI_MCA_osc_ucx_memory_pool=false")
{
    void *memory = alloc_mem(64);
    CHECK(!is_mapped(memory, 64));
    MPI_Free_mem(memory);
}

/* One datatype reaches a mapped region and a private one. Its accumulates must keep order with those on either. */
TEST(regions_of_both_kinds_are_atomic_against_each_other, .flavors = DYNAMIC, .min_ranks = 2,
     .settings = "shm no-cma two-hosts soft-nic")
{
    static long private;
    long *pooled = alloc_mem(sizeof(long)), rounds = 0, seen[2], last[2] = {-1, -1}, single;
    struct window w = OPEN_WINDOW(0);
    MPI_Aint places[2] = {(MPI_Aint)pooled, (MPI_Aint)&private};
    MPI_Datatype both;
    *pooled = private = 0;
    MPI_Win_attach(w.win, pooled, sizeof(long));
    MPI_Win_attach(w.win, &private, sizeof(long));
    MPI_Bcast(places, 2, MPI_AINT, 0, MPI_COMM_WORLD);
    MPI_Type_create_hindexed_block(2, 1, places, MPI_LONG, &both);
    MPI_Type_commit(&both);
    begin_epoch(&w, LOCK_ALL, 0);
    for (; contending(rounds); rounds++) {
        static const long ones[2] = {1, 1};
        int which = rounds % 2;
        MPI_Get_accumulate(ones, 2, MPI_LONG, seen, 2, MPI_LONG, 0, 0, 1, both, MPI_SUM, w.win);
        MPI_Fetch_and_op(ones, &single, MPI_LONG, 0, places[which], MPI_SUM, w.win);
        MPI_Accumulate(ones, 1, MPI_LONG, 0, places[!which], 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        CHECK(last[which] < seen[which] && seen[which] < single);
        last[which] = single;
    }
    end_epoch(&w, LOCK_ALL, 0);
    long total = 2 * sum_over_ranks(rounds);
    if (me == 0) CHECK(*pooled == total && private == total);
    MPI_Type_free(&both);
    close_window(&w);
    MPI_Free_mem(pooled);
}

TEST(an_operation_on_two_mapped_regions_needs_no_target, .flavors = DYNAMIC, .ranks = 2, .settings = "no-cma",
     .alone = true)
{
    long *memory = alloc_mem(2 * sizeof(long));
    struct window w = OPEN_WINDOW(sizeof(long), .memory = memory);
    MPI_Win_attach(w.win, memory + 1, sizeof(long));
    begin_epoch(&w, LOCK_ALL, 0);
    if (me == 0) {
        CHECK(await_signal("away", 60));
        MPI_Put((long[]){3, 4}, 2, MPI_LONG, 1, at(&w, 1, 0), 2, MPI_LONG, w.win);
        MPI_Win_flush(1, w.win);
        raise_signal("done");
    } else {
        raise_signal("away");
        CHECK(await_signal("done", 10) && memory[0] == 3 && memory[1] == 4);
    }
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
    MPI_Free_mem(memory);
}

TEST(a_sites_own_pool_comes_first, .flavors = CREATE, ONE_HOST, .env = "OMPI_MCA_mpool_base_default_hints=page_size=2M")
{
    void *memory = alloc_mem(64);
    CHECK(!is_mapped(memory, 64));
    MPI_Free_mem(memory);
}

/* No window is made, since another component would serve it. */
TEST(a_job_on_another_component_is_untouched, .scripted = true)
{
    long before = status_bytes("RssShmem");
    char *memory = alloc_mem(4 * MIB);
    memset(memory, 1, 4 * MIB);
    CHECK_LE(status_bytes("RssShmem") - before, MIB);
    MPI_Free_mem(memory);
}

TEST(a_mapped_region_ends_with_its_detach, .flavors = DYNAMIC, ONE_HOST)
{
    long *memory = alloc_mem(64), value = 1;
    struct window w = OPEN_WINDOW(32, .memory = memory);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    begin_epoch(&w, LOCK_ALL, 0);
    store_long(&w, right, 3, 5);
    CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, &value, 1, MPI_LONG, right, at(&w, right, 25), 1, MPI_LONG, w.win);
    barrier();
    MPI_Win_detach(w.win, memory);
    barrier();
    CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, &value, 1, MPI_LONG, right, at(&w, right, 24), 1, MPI_LONG, w.win);
    end_epoch(&w, LOCK_ALL, 0);
    CHECK_EQ(memory[3], 5);
    close_window(&w);
    MPI_Free_mem(memory);
}

TEST(blocks_are_apart_and_are_given_back, ONE_HOST, .alone = true)
{
    enum { BLOCKS = 400 };
    static struct {
        char *memory;
        size_t bytes;
    } blocks[BLOCKS];
    uint64_t random = 1 + me;
    for (int step = 0; step < 6 * BLOCKS; step++) {
        int i = step < 5 * BLOCKS ? random_below(&random, BLOCKS) : step % BLOCKS;
        if (blocks[i].memory) {
            CHECK_PATTERN(blocks[i].memory, blocks[i].bytes, i);
            MPI_Free_mem(blocks[i].memory);
        }
        if (step >= 5 * BLOCKS) continue;
        blocks[i].memory = alloc_mem(blocks[i].bytes = 1 + random_below(&random, 1 << random_below(&random, 20)));
        CHECK_EQ((uintptr_t)blocks[i].memory % 16, 0);
        fill_pattern(blocks[i].memory, blocks[i].bytes, i);
    }
    long before = status_bytes("RssShmem");
    char *large = alloc_mem(48 * MIB);
    memset(large, 1, 48 * MIB);
    CHECK_GE(status_bytes("RssShmem"), before + 40 * MIB);
    MPI_Free_mem(large);
    CHECK_LE(status_bytes("RssShmem"), before);
}

/* The child finds what was there at the fork, although its parent has gone on; and its own writes stay its own. */
TEST(a_forked_child_has_its_own_copy, .flavors = CREATE, .ranks = 2, .settings = "shm pml-ucx")
{
    const size_t sizes[2] = {100, 3 * MIB + 1};
    char *blocks[2], *kept[2], go = 0;
    int ends[2], status;
    for (int i = 0; i < 2; i++) {
        fill_pattern(blocks[i] = alloc_mem(sizes[i]), sizes[i], i);
        kept[i] = new_pattern(sizes[i], i);
    }
    CHECK_EQ(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        bool is_same = read(ends[0], &go, 1) == 1;
        for (int i = 0; i < 2; i++) is_same &= !memcmp(blocks[i], kept[i], sizes[i]), memset(blocks[i], 0, sizes[i]);
        _exit(!is_same);
    }
    for (int i = 0; i < 2; i++) fill_pattern(blocks[i], sizes[i], 7);
    CHECK(write(ends[1], &go, 1) == 1 && waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
    for (int i = 0; i < 2; i++) {
        CHECK_PATTERN(blocks[i], sizes[i], 7);
        CHECK(is_mapped(blocks[i], 64));
        MPI_Free_mem(blocks[i]), free(kept[i]), close(ends[i]);
    }
}

static long proc_bytes(const char *path, const char *field)
{
    char line[256];
    long kib = 0;
    FILE *file = fopen(path, "r");
    CHECK(file != NULL);
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, field, strlen(field))) kib = atol(line + strlen(field));
    fclose(file);
    return kib * KIB;
}

static long huge_shared_bytes(void) { return proc_bytes("/proc/self/smaps_rollup", "ShmemPmdMapped:"); }

static bool kernel_has_huge_shared_pages(void)
{
    enum { COLLAPSE = 25 };
    char *room = mmap(NULL, 4 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *page = room + -(uintptr_t)room % (2 * MIB);
    CHECK(mmap(page, 2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
    *page = 1;
    bool has = madvise(page, 2 * MIB, COLLAPSE) == 0;
    munmap(room, 4 * MIB);
    return has && proc_bytes("/proc/meminfo", "MemAvailable:") > 0.6 * proc_bytes("/proc/meminfo", "MemTotal:");
}

TEST(large_windows_get_huge_pages, .flavors = EVERY_FLAVOR, ONE_HOST)
{
    if (sum_over_ranks(!kernel_has_huge_shared_pages())) return skip("the host gives no huge pages to shared memory");
    long before = huge_shared_bytes();
    void *memory = flavor & (CREATE | DYNAMIC) ? alloc_mem(40 * MIB) : NULL;
    struct window w = OPEN_WINDOW(40 * MIB, .memory = memory);
    CHECK_GE(huge_shared_bytes() - before, 2 * MIB);
    close_window(&w);
    if (memory) MPI_Free_mem(memory);
}

/* NWChem takes hundreds of such blocks in turn, and hardly touches them. */
TEST(a_block_outside_windows_is_taken_on_first_touch, ONE_HOST)
{
    long before = status_bytes("VmRSS");
    char *memory = alloc_mem(40 * MIB);
    memory[20 * MIB] = 1;
    CHECK_LE(status_bytes("VmRSS") - before, 4 * MIB);
    MPI_Free_mem(memory);
}

static void check_untouched(size_t bytes)
{
    long before = status_bytes("VmRSS");
    void *memory = flavor == CREATE ? alloc_mem(bytes) : NULL;
    struct window w = OPEN_WINDOW(bytes, .memory = memory, .untouched = true);
    for (int i = 0; i < 16; i++) ((char *)w.base)[i * (bytes / 16)] = 1;
    CHECK_LE(status_bytes("VmRSS") - before, 16 * MIB);
    close_window(&w);
    if (memory) MPI_Free_mem(memory);
}

TEST(a_window_that_is_large_for_the_host_is_taken_on_first_touch, .flavors = CREATE | ALLOCATE | SHARED, ONE_HOST)
{
    check_untouched(max_over_ranks(proc_bytes("/proc/meminfo", "MemAvailable:")) / 6);
}

TEST(first_touch_by_parameter, .flavors = CREATE | ALLOCATE | SHARED, ONE_HOST,
     .env = "OMPI_MCA_osc_ucx_huge_pages=false")
{
    check_untouched(64 * MIB);
}
