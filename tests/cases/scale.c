/* What a window, a fence and a lock_all cost a rank, in a job of any size. The check named `scale` prints the table. */
#include "observe.h"
#include "window.h"

enum { REPEATS = 8, WINDOWS = 512 };

static long messages(void) { return counter("message_messages") + counter("ring_messages"); }

static long collectives(void)
{
    return host_counter("coll_monitoring_a2a_count") + host_counter("coll_monitoring_o2a_count") +
           host_counter("coll_monitoring_a2o_count");
}

/* The most messages that any rank sends for one epoch, replies included. */
static double cost_of_epoch(const struct window *w, enum epoch kind, bool touch)
{
    barrier();
    const long value = 1, before = messages();
    barrier();
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        if (kind == LOCK_ALL) MPI_Win_lock_all(0, w->win);
        if (touch) add_long(w, right, 0, &value);
        if (kind == LOCK_ALL) MPI_Win_flush_all(w->win);
        kind == LOCK_ALL ? MPI_Win_unlock_all(w->win) : MPI_Win_fence(0, w->win);
    }
    barrier();
    return (double)max_over_ranks(messages() - before) / REPEATS;
}

TEST(a_host_sends_once_for_all_its_ranks, .flavors = CREATE | ALLOCATE, .ranks = 4, .settings = "two-hosts",
     .env = WITHOUT_THREAD)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    CHECK_EQ(cost_of_epoch(&w, LOCK_ALL, false) * REPEATS, 0);
    long before = messages();
    for (int repeat = 0; repeat < REPEATS; repeat++) MPI_Win_fence(0, w.win);
    /* Two hosts need one round, in which each sends one message. */
    CHECK_EQ(sum_over_ranks(messages() - before), 2 * REPEATS);
    close_window(&w);
}

TEST(costs, .scripted = true, .seconds = 240)
{
    MPI_Win windows[WINDOWS];
    long cells[WINDOWS], steps = 0;
    while (1 << steps < ranks) steps++;
    long group = 1;
    while ((group + 1) * (group + 1) <= ranks) group++;
    long sent = messages();
    struct window w = OPEN_WINDOW(sizeof(long), .flavor = CREATE);
    CHECK_EQ(max_over_ranks(messages() - sent), 0);
    double lock_all = cost_of_epoch(&w, LOCK_ALL, true);
    long endpoints = max_over_ranks(counter("endpoints"));
    MPI_Win_fence(0, w.win);
    double empty_fence = cost_of_epoch(&w, FENCE, false), fence = cost_of_epoch(&w, FENCE, true);
    CHECK_EQ(longs(&w)[0], 2 * REPEATS);
    /* The leader of a group answers each member's lock_all and unlock_all. */
    CHECK_LE(endpoints, group + 2);
    CHECK_LE(lock_all, 2 * group + 2);
    CHECK_LE(fence, 2 * steps + 2);

    long before = collectives(), heap = heap_bytes() + status_bytes("RssShmem");
    for (int i = 0; i < WINDOWS; i++)
        MPI_Win_create(&cells[i], sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
    heap = heap_bytes() + status_bytes("RssShmem") - heap;
    double creation = (double)(collectives() - before) / WINDOWS;
    long bytes = sum_over_ranks(heap) / ranks / WINDOWS;
    for (int i = 0; i < WINDOWS; i++) {
        check_served(windows[i]);
        MPI_Win_free(&windows[i]);
    }
    if (me == 0) note("%.1f %.1f %.1f %.1f %ld %ld", creation, empty_fence, fence, lock_all, endpoints, bytes);
    close_window(&w);
}
