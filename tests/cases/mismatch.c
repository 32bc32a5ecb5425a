/* Ranks that disagree about a collective call get an error, and can go on. */
#include "observe.h"
#include "window.h"

static int make_window(enum flavor kind, MPI_Win *win)
{
    static long cell;
    void *base;
    switch (kind) {
    case CREATE: return MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, win);
    case ALLOCATE: return MPI_Win_allocate(sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, win);
    case SHARED: return MPI_Win_allocate_shared(sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, win);
    default: return MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win);
    }
}

static void check_fence_works(struct window *w, long value)
{
    begin_epoch(w, FENCE, 1);
    put_long(w, right, 0, &value);
    end_epoch(w, FENCE, 1);
    CHECK_EQ(longs(w)[0], value);
}

TEST(different_calls_make_no_window, .min_ranks = 2)
{
    MPI_Win win;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (enum flavor usual = CREATE; usual <= SHARED; usual *= 2) {
        for (enum flavor odd = CREATE; odd <= SHARED; odd *= 2) {
            if (odd == usual) continue;
            enum flavor mine = me == ranks - 1 ? odd : usual;
            doing("flavor %d beside %d", odd, usual);
            const char *line = REFUSED(mine == SHARED ? MPI_ERR_RMA_FLAVOR : MPI_ERR_WIN, make_window(mine, &win));
            CHECK_TEXT(line, "all must make the same call");
        }
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    struct window w = OPEN_WINDOW(sizeof(long));
    check_fence_works(&w, 3);
    close_window(&w);
}

/* In turn, every set of ranks but the whole has one or two fences too many. */
TEST(fence_that_meets_a_free, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    for (int fencers = 1; fencers < (1 << ranks) - 1; fencers++) {
        struct window w = OPEN_WINDOW(sizeof(long));
        doing("the ranks of mask %d", fencers);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        if (fencers % 3) check_fence_works(&w, fencers);
        for (int extra = 0; fencers >> me & 1 && extra <= me % 2; extra++) {
            const char *line = REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, w.win));
            check_error_line(line, "MPI_Win_fence");
            CHECK_TEXT(line, "MPI_Win_free");
        }
        close_window(&w);
    }
}

/* With the standard ABI, the component calls another library than the one that the shim stands in front of. */
#if MPI_ABI_VERSION <= 0
TEST(different_versions_make_no_window, .min_ranks = 2, .settings = "shm two-hosts",
     .env = "LD_PRELOAD=other_version.so")
{
    MPI_Win win;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_TEXT(REFUSED(MPI_ERR_WIN, make_window(ALLOCATE, &win)),
               me == 1 ? "rank 0 of the communicator runs" : "protocol X");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}
#endif
