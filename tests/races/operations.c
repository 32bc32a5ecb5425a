/* Operations that conflict at their target. */
#include "kind.h"

KIND(two_puts_between_fences)
{
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(ones, 1, 0); // race fence
    if (is_mended) MPI_Win_fence(0, win);
    if (rank == 2) PUT(ones, 1, 1); // race fence
    MPI_Win_fence(0, win);
}

PASSIVE_KIND(every_rank_puts_from_one_line)
{
    PUT(ones, 0, is_mended ? 2 * rank : 0); // race line twice
}

PASSIVE_KIND(a_local_flush_between_put_and_get)
{
    long got[2];
    if (rank != 0) return;
    PUT(ones, 2, 0); // race local_flush
    (is_mended ? MPI_Win_flush : MPI_Win_flush_local)(2, win);
    GET(got, 2, 0); // race local_flush
    MPI_Win_flush_local(2, win);
}

PASSIVE_KIND(a_request_between_two_puts)
{
    MPI_Request request;
    if (rank != 0) return;
    MPI_Rput(ones, 2, MPI_LONG, 2, 0, 2, MPI_LONG, win, &request); // race request
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(is_mended ? 2 : 1, win);
    PUT(ones, 2, 0); // race request
}

PASSIVE_KIND(columns_that_interleave_or_meet)
{
    MPI_Datatype column;
    MPI_Type_vector(4, 1, 3 + (rank == 2 && !is_mended), MPI_LONG, &column);
    MPI_Type_commit(&column);
    if (rank == 0) MPI_Put(ones, 4, MPI_LONG, 1, AT(0), 1, column, win); // race columns
    if (rank == 2) MPI_Put(ones, 4, MPI_LONG, 1, AT(1), 1, column, win); // race columns
    MPI_Type_free(&column);
}

PASSIVE_KIND(a_put_beside_an_accumulate)
{
    if (rank == 0) APPLY(ones, MPI_REPLACE, 1, 0); // race put_accumulate
    if (rank == 2 && is_mended) APPLY(ones, MPI_REPLACE, 1, 0);
    if (rank == 2 && !is_mended) PUT(ones, 1, 0); // race put_accumulate
}

PASSIVE_KIND(accumulates_of_two_types)
{
    MPI_Datatype type = is_mended ? MPI_LONG : MPI_DOUBLE;
    if (rank == 0) APPLY(ones, MPI_SUM, 1, 0);                                 // race types
    if (rank == 2) MPI_Accumulate(ones, 1, type, 1, 0, 1, type, MPI_SUM, win); // race types
}

PASSIVE_KIND(accumulates_with_two_operations)
{
    if (rank == 0) APPLY(ones, MPI_SUM, 1, 0);                 // race operations
    if (rank == (is_mended ? 0 : 2)) APPLY(ones, MPI_MAX, 1, 0); // race operations
}

PASSIVE_KIND(accumulates_that_are_misaligned)
{
    if (rank == 0) MPI_Accumulate(ones, 2, MPI_INT, 1, 0, 2, MPI_INT, MPI_SUM, win);                 // race misaligned
    if (rank == 2) MPI_Accumulate(ones, 2, MPI_INT, 1, is_mended ? 4 : 2, 2, MPI_INT, MPI_SUM, win); // race misaligned
}

KIND(two_origins_in_one_exposure)
{
    MPI_Group group = rank == 1 ? group_of(0, is_mended ? 0 : 2) : group_of(1, 1), second = group_of(2, 2);
    long got[2];
    if (rank == 1) {
        MPI_Win_post(group, 0, win);
        MPI_Win_wait(win);
        if (is_mended) MPI_Win_post(second, 0, win), MPI_Win_wait(win);
    } else {
        MPI_Win_start(group, 0, win);
        if (rank == 0) PUT(ones, 1, 0); // race exposure
        if (rank == 2) GET(got, 1, 0);  // race exposure
        MPI_Win_complete(win);
    }
    MPI_Group_free(&group);
    MPI_Group_free(&second);
}

KIND(two_windows_over_one_memory)
{
    MPI_Win dynamic;
    MPI_Aint address = (MPI_Aint)cells;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, cells, AT(CELLS));
    MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, rank == 0 ? win : dynamic);
    if (rank == 0) PUT(ones, 1, is_mended ? 2 : 1);                           // race two_windows
    if (rank == 2) MPI_Put(ones, 2, MPI_LONG, 1, address, 2, MPI_LONG, dynamic); // race two_windows
    MPI_Win_unlock(1, rank == 0 ? win : dynamic);
    barrier();
    MPI_Win_detach(dynamic, cells);
    MPI_Win_free(&dynamic);
}

/* The histories are thinned out several times before the race, and after it. */
PASSIVE_KIND(one_race_in_a_long_run)
{
    for (int step = 0; step < 200; step++) {
        for (int cell = 0; cell < CELLS && rank == 0; cell += 2) PUT(ones, 1, cell); // race long_run
        MPI_Win_flush_all(win);
        if (is_mended || step != 150) barrier();
        if (rank == 2) PUT(ones, 1, 0); // race long_run
        MPI_Win_flush_all(win);
        barrier();
    }
}
