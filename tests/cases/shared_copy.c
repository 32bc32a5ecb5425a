/* Large puts and gets on one host, of which a waiting target copies a share. */
#include "data.h"
#include "observe.h"
#include "window.h"
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MARGIN = 4099, MOST_ROUNDS = 2000, FEWEST_ROUNDS = 12 };
#define ROOM (3 * MIB)

/* Rank 0 puts a new pattern and gets it back, at odd places, while rank 1 waits in a barrier. */
static void put_and_get(const struct window *w, char *source, size_t bytes, int round)
{
    char *expected = calloc(ROOM, 1), *result = calloc(ROOM, 1), *pattern = new_pattern(bytes, round);
    memcpy(expected + MARGIN, pattern, bytes);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, me, 0, w->win);
    memset(w->base, 0, ROOM);
    MPI_Win_unlock(me, w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (me == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w->win);
        MPI_Put(source ? source : pattern, bytes, MPI_BYTE, 1, at(w, 1, MARGIN), bytes, MPI_BYTE, w->win);
        MPI_Win_flush(1, w->win);
        MPI_Get(result + MARGIN, bytes, MPI_BYTE, 1, at(w, 1, MARGIN), bytes, MPI_BYTE, w->win);
        MPI_Win_unlock(1, w->win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, w->win);
    CHECK_BYTES(me == 0 ? result : w->base, expected, ROOM);
    MPI_Win_unlock(me, w->win);
    free(expected);
    free(result);
    free(pattern);
}

TEST(a_waiting_target_copies_a_share, .flavors = ALLOCATE | SHARED, .ranks = 2, .settings = "shm")
{
    struct window w = OPEN_WINDOW(ROOM);
    long before = counter("cross_memory_calls"), shares = 0;
    bool has_core = sysconf(_SC_NPROCESSORS_ONLN) >= ranks;
    for (int round = 0; round < FEWEST_ROUNDS || (has_core && !shares && round < MOST_ROUNDS); round++) {
        put_and_get(&w, NULL, 256 * KIB + round % FEWEST_ROUNDS * 200003, round);
        shares = sum_over_ranks(me == 1 ? counter("cross_memory_calls") - before : 0);
    }
    CHECK_EQ(shares > 0, has_core);
    close_window(&w);
}

static char *guarded_page;

static void open_page(int number)
{
    (void)number;
    mprotect(guarded_page, sysconf(_SC_PAGESIZE), PROT_READ | PROT_WRITE);
}

/* The target's share starts at the end. The kernel refuses it a page that only the origin's handler can open. */
TEST(the_origin_copies_what_the_target_cannot, .ranks = 2, .settings = "shm", .alone = true)
{
    struct window w = OPEN_WINDOW(ROOM);
    size_t bytes = 2 * MIB, page = sysconf(_SC_PAGESIZE);
    char *source = aligned_alloc(page, bytes);
    guarded_page = source + bytes - page;
    signal(SIGSEGV, open_page);
    for (int round = 0; round < FEWEST_ROUNDS; round++) {
        char *pattern = new_pattern(bytes, round);
        memcpy(source, pattern, bytes);
        free(pattern);
        mprotect(guarded_page, page, PROT_NONE);
        put_and_get(&w, source, bytes, round);
    }
    open_page(0);
    free(source);
    close_window(&w);
}

/* MPI forbids this, but Open MPI's own components move the bytes as memmove does. */
TEST(overlapping_sides_keep_their_bytes, .flavors = SHARED, .ranks = 2, .settings = "shm")
{
    struct window w = OPEN_WINDOW(ROOM);
    char *pattern = new_pattern(2 * MIB, 0), *theirs;
    MPI_Win_shared_query(w.win, 1, &(MPI_Aint){0}, &(int){0}, &theirs);
    for (int shift = 0; me == 0 && shift <= 2 * MARGIN; shift += MARGIN) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        memcpy(theirs + MARGIN, pattern, 2 * MIB);
        MPI_Get(theirs + shift, 2 * MIB, MPI_BYTE, 1, at(&w, 1, MARGIN), 2 * MIB, MPI_BYTE, w.win);
        MPI_Win_unlock(1, w.win);
        CHECK_BYTES(theirs + shift, pattern, 2 * MIB);
    }
    free(pattern);
    close_window(&w);
}
