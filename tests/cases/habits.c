/* Calls that MPI forbids and Open MPI's own components accept. runner/habits.py starts these and reads the warnings;
 * errors.c shows that a program with an error handler of its own gets the errors instead. */
#include "observe.h"
#include "window.h"

#define HABIT .scripted = true, .flavors = CREATE | ALLOCATE | DYNAMIC

static const long gift = 41;

static struct window open_cell(const char *info)
{
    struct window w = OPEN_WINDOW(sizeof(long), .info = info);
    if (option("TEST_ERRORS_RETURN", 0)) MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    return w;
}

/* Only a barrier stands between each put and its load. */
TEST(access_outside_an_epoch, HABIT)
{
    struct window w = open_cell(NULL);
    for (long round = 1; round <= 3; round++) {
        long seen = 0;
        if (round == 2) MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
        if (round == 3) MPI_Win_lock(MPI_LOCK_SHARED, me, 0, w.win);
        put_long(&w, right, 0, &round);
        barrier();
        CHECK_EQ(longs(&w)[0], round);
        MPI_Get(&seen, 1, MPI_LONG, left, at(&w, left, 0), 1, MPI_LONG, w.win);
        CHECK_EQ(seen, round);
        barrier();
    }
    MPI_Win_unlock(me, w.win);
    close_window(&w);
}

/* Only the last rank has the habit, so the warning may have to come from another host. */
TEST(flush_outside_an_epoch, HABIT)
{
    struct window w = open_cell(NULL);
    if (me == ranks - 1) CHECK_EQ(MPI_Win_flush_local_all(w.win), MPI_SUCCESS);
    MPI_Win_fence(0, w.win);
    if (me == ranks - 1) store_long(&w, 0, 0, gift);
    barrier();
    if (me == 0) CHECK_EQ(longs(&w)[0], gift);
    MPI_Win_fence(0, w.win);
    close_window(&w);
}

TEST(fence_inside_an_epoch, HABIT)
{
    struct window w = open_cell(NULL);
    for (enum epoch kind = PSCW; kind < EPOCH_KINDS; kind++) {
        const long value = kind;
        begin_epoch(&w, kind, 1);
        put_long(&w, right, 0, &value);
        CHECK_EQ(MPI_Win_fence(0, w.win), MPI_SUCCESS);
        CHECK_EQ(longs(&w)[0], value);
        end_epoch(&w, kind, 1);
    }
    close_window(&w);
}

/* Each rank needs the lock that the one before it leaves to MPI_Win_free. */
TEST(free_inside_an_epoch, .scripted = true, .flavors = CREATE | DYNAMIC)
{
    for (enum epoch kind = PSCW; kind < EPOCH_KINDS; kind++) {
        long cell;
        struct window w = OPEN_WINDOW(sizeof cell, .memory = &cell);
        int target = kind == PSCW ? right : 0;
        if (kind == LOCK_EXCLUSIVE) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        else begin_epoch(&w, kind, kind == PSCW ? 1 : ranks - me);
        add_long(&w, target, 0, &gift);
        close_window(&w);
        CHECK_EQ(cell, kind == PSCW ? gift : me == 0 ? ranks * gift : 0);
    }
}

TEST(lock_despite_no_locks, HABIT)
{
    struct window w = open_cell("no_locks=true");
    for (enum epoch kind = LOCK_SHARED; kind < EPOCH_KINDS; kind++) {
        begin_epoch(&w, kind, 1);
        store_long(&w, right, 0, kind);
        end_epoch(&w, kind, 1);
        CHECK_EQ(longs(&w)[0], kind);
    }
    close_window(&w);
}

TEST(lock_inside_lock_all, HABIT)
{
    struct window w = open_cell(NULL);
    begin_epoch(&w, LOCK_ALL, 0);
    begin_epoch(&w, LOCK_SHARED, 1);
    put_long(&w, right, 0, &gift);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(longs(&w)[0], gift);
    CHECK_EQ(load_long(&w, right, 0), gift);
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

/* PATTERN has an x for each cell of the right neighbour that can be reached. */
static void check_attached(const struct window *w, const char *pattern)
{
    doing("%s", pattern);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    begin_epoch(w, LOCK_SHARED, 1);
    begin_capture();
    for (int i = 0; pattern[i]; i++) {
        long seen = -1;
        int code = MPI_Get(&seen, 1, MPI_LONG, right, at(w, right, i * sizeof seen), 1, MPI_LONG, w->win);
        int flushed = MPI_Win_flush(right, w->win);
        CHECK_EQ(class_of(code ? code : flushed), pattern[i] == 'x' ? MPI_SUCCESS : MPI_ERR_RMA_RANGE);
        CHECK_EQ(seen, pattern[i] == 'x' ? i : -1);
    }
    end_capture();
    end_epoch(w, LOCK_SHARED, 1);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_ARE_FATAL);
}

TEST(overlapping_attach, .scripted = true, .flavors = DYNAMIC)
{
    /* The first cell, the cells to attach or 0 to detach, and what can be reached afterwards. */
    static const struct {
        int first, cells;
        const char *pattern;
    } steps[] = {
        {1, 2, ".xx....."}, {1, 2, ".xx....."}, {1, 0, ".xx....."}, {2, 3, ".xxxx..."}, {6, 1, ".xxxx.x."},
        {0, 8, "xxxxxxxx"}, {2, 0, "xxxxxxxx"}, {0, 0, ".xx...x."}, {1, 4, ".xxxx.x."}, {1, 0, ".xxxx.x."},
        {3, 1, ".xxxx.x."}, {1, 0, "...x..x."}, {6, 0, "...x...."}, {3, 0, "........"},
    };
    long pool[] = {0, 1, 2, 3, 4, 5, 6, 7};
    struct window w = OPEN_WINDOW(0, .memory = pool);
    for (int i = 0; i < LENGTH(steps); i++) {
        if (steps[i].cells) MPI_Win_attach(w.win, &pool[steps[i].first], steps[i].cells * sizeof(long));
        else MPI_Win_detach(w.win, &pool[steps[i].first]);
        check_attached(&w, steps[i].pattern);
    }
    close_window(&w);
}

/* Zero and minus zero are equal numbers with different bits. */
TEST(swap_of_a_floating_type, HABIT)
{
    struct window w = open_cell(NULL);
    const double expected[] = {-0.0, 0.0, 2.5}, new[] = {1.5, 2.5, 3.5};
    double old[3];
    begin_epoch(&w, LOCK_SHARED, 1);
    for (int i = 0; i < 3; i++)
        MPI_Compare_and_swap(&new[i], &expected[i], &old[i], MPI_DOUBLE, right, at(&w, right, 0), w.win);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_BYTES(old, ((double[]){0, 0, 2.5}), sizeof old);
    CHECK_EQ(*(double *)w.base, 3.5);
    close_window(&w);
}

TEST(derived_type_in_an_atomic, HABIT)
{
    struct window w = open_cell(NULL);
    long old[2];
    MPI_Datatype copy;
    MPI_Type_dup(MPI_LONG, &copy);
    begin_epoch(&w, LOCK_SHARED, 1);
    MPI_Fetch_and_op(&gift, &old[0], copy, right, at(&w, right, 0), MPI_SUM, w.win);
    MPI_Compare_and_swap(&(long){7}, &gift, &old[1], copy, right, at(&w, right, 0), w.win);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_BYTES(old, ((long[]){0, gift}), sizeof old);
    CHECK_EQ(longs(&w)[0], 7);
    MPI_Type_free(&copy);
    close_window(&w);
}

TEST(unit_of_zero, .scripted = true, .flavors = SHARED)
{
    MPI_Win win;
    MPI_Aint bytes;
    int unit;
    long *cell;
    MPI_Win_allocate_shared(me == 0 ? sizeof *cell : 0, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &win);
    check_served(win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &cell);
    CHECK_EQ(unit, 0);
    if (me == ranks - 1) *cell = gift;
    MPI_Win_fence(0, win);
    CHECK_EQ(*cell, gift);
    MPI_Win_free(&win);
}

/* No habit: the window ends before this. */
TEST(stray_put_out_of_range, .scripted = true)
{
    struct window w = open_cell(NULL);
    put_long(&w, right, 1, &gift);
    close_window(&w);
}
