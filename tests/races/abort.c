/* A program that gives up over the result of its race. */
#include "kind.h"

PASSIVE_KIND(an_abort_after_a_race)
{
    (void)is_mended;
    if (rank != 1) PUT(ones, 1, 0); // race abort twice
    if (rank == 2) MPI_Win_flush(1, win);
    barrier();
    if (rank == 0) MPI_Abort(MPI_COMM_WORLD, 3);
}
