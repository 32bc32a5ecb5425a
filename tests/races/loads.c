/* Loads and stores that race with operations. */
#include "kind.h"
#include <string.h>

enum { FLAG = 10 };

static _Thread_local volatile long sink;

PASSIVE_KIND(a_result_is_read)
{
    long ticket;
    MPI_Fetch_and_op(ones, &ticket, MPI_LONG, 1, 0, MPI_SUM, win); // race ticket
    if (is_mended) MPI_Win_flush_local(1, win);
    sink = ticket; // race ticket flags
    MPI_Win_flush(1, win);
}

PASSIVE_KIND(a_window_is_read_after_a_local_flush)
{
    if (rank == 0) APPLY(ones, MPI_REPLACE, 2, 0); // race stale
    (is_mended ? MPI_Win_flush : MPI_Win_flush_local)(2, win);
    barrier();
    MPI_Win_sync(win);
    sink = cells[0]; // race stale flags
}

KIND(a_store_beside_a_get)
{
    long got[2];
    MPI_Win_fence(0, win);
    if (rank == 0) GET(got, 2, 4);                                        // race store
    for (int cell = CELLS - 1; cell > (is_mended ? 5 : 4); cell -= 2) cells[cell] = 1;  // race store flags
    MPI_Win_fence(0, win);
}

KIND(a_copy_before_the_wait)
{
    long copy[CELLS];
    volatile size_t bytes = sizeof copy;
    MPI_Group peer = group_of(2 - rank, 2 - rank);
    if (rank == 0) {
        MPI_Win_start(peer, 0, win);
        PUT(ones, 2, 0); // race before_wait
        MPI_Win_complete(win);
    }
    if (rank == 2) MPI_Win_post(peer, 0, win);
    barrier();
    if (rank == 2 && is_mended) MPI_Win_wait(win);
    memcpy(copy, cells, bytes); // race before_wait flags
    sink = copy[0];
    if (rank == 2 && !is_mended) MPI_Win_wait(win);
    MPI_Group_free(&peer);
}

KIND(a_store_outside_the_lock)
{
    if (rank == 0 || is_mended) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, win);
    if (rank == 0) PUT(ones, 2, 0); // race unlocked
    if (rank == 2) cells[1] = 2;    // race unlocked flags
    if (rank == 0 || is_mended) MPI_Win_unlock(2, win);
}

PASSIVE_KIND(a_flag_is_polled_by_loads)
{
    long got[2];
    if (rank == 0) {
        PUT(ones, 2, 0); // race polled
        if (is_mended) MPI_Win_flush(2, win);
        APPLY(ones, MPI_REPLACE, 2, FLAG);
        MPI_Win_flush(2, win);
    } else if (rank == 2) {
        while (!*(volatile long *)&cells[FLAG]) MPI_Win_sync(win);
        MPI_Win_sync(win);
        cells[FLAG] = 0;
        GET(got, 2, 0); // race polled
        MPI_Win_flush(2, win);
    }
}

KIND(a_neighbour_stores_into_a_shared_window)
{
    MPI_Comm host;
    MPI_Win shared;
    MPI_Aint size;
    int seat, unit;
    long *first;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &seat);
    MPI_Win_allocate_shared(AT(4), 8, MPI_INFO_NULL, host, &first, &shared);
    MPI_Win_shared_query(shared, 0, &size, &unit, &first);
    MPI_Win_fence(0, shared);
    if (seat == 0) MPI_Put(ones, 2, MPI_LONG, 0, 1, 2, MPI_LONG, shared); // race neighbour
    if (seat == 1) first[is_mended ? 3 : 2] = 1;                          // race neighbour flags
    MPI_Win_fence(0, shared);
    MPI_Win_free(&shared);
    MPI_Comm_free(&host);
}
