/* Freed window memory must leave no stale entry in a registration cache.
 *
 * An RDMA adapter keeps using the pages that it pinned, and its cache finds them by address until Open MPI's memory
 * hooks report the range released. These cases keep such a cache themselves, so they need no adapter: vmsplice pins a
 * page in a pipe, and reading the pipe shows what the adapter would see. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "window.h"

/* Together more than the component keeps for reuse. */
enum { WINDOWS = 24, ROUNDS = 3 };

static struct pin {
    long *volatile address; /* null once the hooks have reported it */
    int pipe[2];
} pins[WINDOWS];

typedef void release_hook(void *start, size_t bytes, void *data, bool from_allocator);

static void forget_released(void *start, size_t bytes, void *data, bool from_allocator)
{
    (void)data, (void)from_allocator;
    for (int i = 0; i < WINDOWS; i++)
        if ((uintptr_t)pins[i].address - (uintptr_t)start < bytes) pins[i].address = NULL;
}

static void pin(struct pin *p, long *address)
{
    p->address = address;
    CHECK_EQ(pipe(p->pipe), 0);
    CHECK_EQ(vmsplice(p->pipe[1], &(struct iovec){address, sizeof *address}, 1, 0), sizeof *address);
}

static long read_and_unpin(struct pin *p)
{
    long seen;
    CHECK_EQ(read(p->pipe[0], &seen, sizeof seen), sizeof seen);
    close(p->pipe[0]);
    close(p->pipe[1]);
    return seen;
}

/* In a shared window, the part of a neighbour: this process may have sent from it or received into it. */
static char *memory_of(const struct window *w)
{
    MPI_Aint bytes;
    int unit;
    char *base = w->base;
    if (flavor == SHARED) MPI_Win_shared_query(w->win, right, &bytes, &unit, &base);
    return base;
}

static void check_pins(const struct window *windows, long round)
{
    for (int i = 0; i < WINDOWS; i++) {
        bool is_cached = false;
        for (int j = 0; j < WINDOWS && pins[i].address; j++)
            is_cached |= (uintptr_t)pins[i].address - (uintptr_t)memory_of(&windows[j]) < windows[j].bytes;
        if (is_cached) *pins[i].address = 100 * round + i;
        long seen_by_adapter = read_and_unpin(&pins[i]);
        if (is_cached) CHECK_EQ(seen_by_adapter, 100 * round + i);
    }
}

TEST(reused_addresses_have_the_same_pages, .flavors = ALLOCATE | SHARED, .ranks = 2, .settings = "shm pml-ucx")
{
    int (*watch)(release_hook *, void *) = dlsym(RTLD_DEFAULT, "opal_mem_hooks_register_release");
    int (*unwatch)(release_hook *) = dlsym(RTLD_DEFAULT, "opal_mem_hooks_unregister_release");
    const size_t bytes = flavor == SHARED ? 3 * MIB / 2 : 3 * MIB;
    struct window windows[WINDOWS];
    for (long round = 0; round <= ROUNDS; round++) {
        for (int i = 0; i < WINDOWS; i++) windows[i] = OPEN_WINDOW(bytes);
        if (round == 0) CHECK_EQ(watch(forget_released, NULL), 0);
        else check_pins(windows, round);
        for (int i = 0; i < WINDOWS && round < ROUNDS; i++) pin(&pins[i], (long *)(memory_of(&windows[i]) + bytes / 2));
        for (int i = 0; i < WINDOWS; i++) close_window(&windows[i]);
    }
    unwatch(forget_released);
}

/* With a verbs device, the caches are the real ones. */
TEST(puts_reach_reused_memory, .flavors = ALLOCATE, .ranks = 2, .settings = "soft-roce rdma-shm")
{
    const long middle = 3 * MIB / 2 / sizeof(long);
    struct window windows[WINDOWS];
    for (long round = 1; round <= 2; round++) {
        for (int i = 0; i < WINDOWS; i++) windows[i] = OPEN_WINDOW(3 * MIB, .untouched = true);
        for (int i = 0; i < WINDOWS; i++) {
            const long value = 100 * round + i;
            longs(&windows[i])[middle] = -1;
            begin_epoch(&windows[i], FENCE, 1);
            put_long(&windows[i], right, middle, &value);
            end_epoch(&windows[i], FENCE, 1);
            CHECK_EQ(longs(&windows[i])[middle], value);
        }
        for (int i = 0; i < WINDOWS; i++) close_window(&windows[i]);
    }
}
