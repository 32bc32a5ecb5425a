/* Rank 0 puts and rank 2 gets the same cells of rank 1, and something in between orders them or does not. */
#include "kind.h"
#include <osc_ucx_notify.h>

enum { FLAG = 10, OTHER_FLAG };

static long got[2];

static void await_flag(int cell)
{
    for (long flag = 0; !flag; MPI_Win_flush_local(1, win)) MPI_Fetch_and_op(NULL, &flag, MPI_LONG, 1, AT(cell), MPI_NO_OP, win);
}

static void tell(int to, int tag, MPI_Comm comm) { MPI_Send(NULL, 0, MPI_INT, to, tag, comm); }

static void hear(int from, int tag, MPI_Comm comm) { MPI_Recv(NULL, 0, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE); }

PASSIVE_KIND(a_barrier_before_the_flush)
{
    if (rank == 0) PUT(ones, 1, 0); // race barrier
    if (is_mended) MPI_Win_flush_all(win);
    barrier();
    if (rank == 2) GET(got, 1, 0); // race barrier
}

PASSIVE_KIND(a_broadcast_from_the_wrong_root)
{
    int word = 0;
    if (rank == 0) PUT(ones, 1, 0); // race broadcast
    MPI_Win_flush_all(win);
    MPI_Bcast(&word, 1, MPI_INT, is_mended ? 0 : 1, MPI_COMM_WORLD);
    if (rank == 2) GET(got, 1, 0); // race broadcast
}

PASSIVE_KIND(a_reduction_to_the_wrong_root)
{
    long sum;
    if (rank == 0) PUT(ones, 1, 0); // race reduction
    MPI_Win_flush_all(win);
    MPI_Reduce(ones, &sum, 1, MPI_LONG, MPI_SUM, is_mended ? 2 : 1, MPI_COMM_WORLD);
    if (rank == 2) GET(got, 1, 0); // race reduction
}

PASSIVE_KIND(an_exchange_with_other_neighbours)
{
    MPI_Comm line;
    long heard[2];
    MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){3}, (int[]){is_mended}, 0, &line);
    if (rank == 0) PUT(ones, 1, 0); // race neighbours
    MPI_Win_flush_all(win);
    MPI_Neighbor_allgather(ones, 1, MPI_LONG, heard, 1, MPI_LONG, line);
    if (rank == 2) GET(got, 1, 0); // race neighbours
    MPI_Comm_free(&line);
}

PASSIVE_KIND(a_nonblocking_barrier_that_is_not_over)
{
    MPI_Request request;
    if (rank == 0) PUT(ones, 1, 0); // race ibarrier
    MPI_Win_flush_all(win);
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int is_over = !is_mended; !is_over;) MPI_Test(&request, &is_over, MPI_STATUS_IGNORE);
    if (rank == 2) GET(got, 1, 0); // race ibarrier
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

PASSIVE_KIND(a_wait_for_the_earlier_of_two_messages)
{
    MPI_Request requests[2];
    if (rank == 0) {
        tell(2, 0, MPI_COMM_WORLD);
        PUT(ones, 1, 0); // race earlier_message
        MPI_Win_flush(1, win);
        tell(2, 0, MPI_COMM_WORLD);
    }
    if (rank != 2) return;
    stagger();
    for (int i = 0; i < 2; i++) MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Wait(&requests[is_mended], MPI_STATUS_IGNORE);
    GET(got, 1, 0); // race earlier_message
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

PASSIVE_KIND(a_message_on_the_other_communicator)
{
    MPI_Comm comms[2] = {MPI_COMM_WORLD};
    MPI_Request request;
    MPI_Comm_idup(MPI_COMM_WORLD, &comms[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    /* A receive that was given up must not put the later ones out of step. */
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, comms[1], &request);
    MPI_Cancel(&request);
    MPI_Request_free(&request);
    barrier();
    if (rank == 0) {
        MPI_Isend(NULL, 0, MPI_INT, 2, 0, comms[0], &request);
        PUT(ones, 1, 0); // race communicator
        MPI_Win_flush(1, win);
        tell(2, 0, comms[1]);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 2) {
        hear(MPI_ANY_SOURCE, MPI_ANY_TAG, comms[is_mended]);
        GET(got, 1, 0); // race communicator
        hear(0, 0, comms[!is_mended]);
    }
    MPI_Comm_free(&comms[1]);
}

PASSIVE_KIND(a_persistent_message_through_a_third_rank)
{
    MPI_Request request;
    if (rank == 0) MPI_Send_init(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    if (rank == 0) PUT(ones, 1, 0); // race third_rank
    MPI_Win_flush_all(win);
    if (rank == 1 && !is_mended) tell(2, 0, MPI_COMM_WORLD);
    if (rank < 2) MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request);
    if (rank == 1 && is_mended) tell(2, 0, MPI_COMM_WORLD);
    if (rank != 2) return;
    MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    GET(got, 1, 0); // race third_rank
    hear(1, 0, MPI_COMM_WORLD);
}

PASSIVE_KIND(only_a_synchronous_send_waits_for_its_receiver)
{
    if (rank == 0) PUT(ones, 1, 0); // race synchronous
    MPI_Win_flush_all(win);
    if (rank == 0) hear(2, 0, MPI_COMM_WORLD);
    if (rank == 2) (is_mended ? MPI_Ssend : MPI_Send)(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (rank == 2) GET(got, 1, 0); // race synchronous
}

KIND(shared_locks_that_happen_to_follow_each_other)
{
    stagger();
    MPI_Win_lock(is_mended && rank == 0 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 1, 0, win);
    if (rank == 0) PUT(ones, 1, 0); // race shared_locks
    if (rank == 2) GET(got, 1, 0);  // race shared_locks
    MPI_Win_unlock(1, win);
}

/* The lock goes from rank 0 to rank 2 in this run, but only a flag under it tells rank 2 so. */
KIND(an_exclusive_lock_that_happens_to_be_handed_on)
{
    long flag[2] = {0};
    stagger();
    if (rank == 1) return;
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    if (rank == 0) PUT(ones, 1, 0); // race handed_on
    MPI_Win_unlock(1, win);
    do {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        if (is_mended) rank == 0 ? PUT(ones, 1, FLAG) : GET(flag, 1, FLAG);
        MPI_Win_unlock(1, win);
    } while (is_mended && rank == 2 && !flag[0]);
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    if (rank == 2) GET(got, 1, 0); // race handed_on
    MPI_Win_unlock(1, win);
}

PASSIVE_KIND(a_flag_before_the_flush)
{
    if (rank == 0) PUT(ones, 1, 0); // race early_flag
    if (is_mended) MPI_Win_flush(1, win);
    if (rank == 0) APPLY(ones, MPI_REPLACE, 1, FLAG), MPI_Win_flush(1, win);
    if (rank == 2) await_flag(FLAG);
    if (rank == 2) GET(got, 1, 0); // race early_flag
}

PASSIVE_KIND(a_wait_for_the_other_flag)
{
    stagger();
    if (rank == 0) {
        APPLY(ones, MPI_SUM, 1, OTHER_FLAG);
        PUT(ones, 1, 0); // race other_flag
        MPI_Win_flush(1, win);
        APPLY(ones, MPI_SUM, 1, FLAG);
        MPI_Win_flush(1, win);
    } else if (rank == 2) {
        await_flag(is_mended ? FLAG : OTHER_FLAG);
        /* Whoever has seen a flag may set it back. */
        if (is_mended) APPLY(&ones[CELLS - 1], MPI_REPLACE, 1, FLAG);
        GET(got, 1, 0); // race other_flag
    }
}

PASSIVE_KIND(a_lock_of_atomics_that_is_given_up_early)
{
    const long zero = 0;
    stagger();
    for (long old = 1; old; MPI_Win_flush(1, win)) MPI_Compare_and_swap(ones, &zero, &old, MPI_LONG, 1, AT(FLAG), win);
    PUT(ones, 2, 0); // race own_lock twice
    if (is_mended) MPI_Win_flush(2, win);
    APPLY(&zero, MPI_REPLACE, 1, FLAG);
    MPI_Win_flush(1, win);
}

PASSIVE_KIND(a_wait_for_too_few_notifications)
{
    MPI_Win_unlock_all(win);
    MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1);
    MPI_Win_lock_all(0, win);
    stagger();
    if (rank == 0) {
        MPIX_Put_notify(ones, 2, MPI_LONG, 1, AT(4), 2, MPI_LONG, 0, win);
        PUT(ones, 1, 0); // race notifications
        MPIX_Put_notify(ones, 2, MPI_LONG, 1, AT(2), 2, MPI_LONG, 0, win);
    } else if (rank == 1) {
        MPIX_Win_wait_notify_value(win, 0, is_mended ? 2 : 1);
        MPI_Get(&cells[FLAG], 2, MPI_LONG, 1, AT(4), 2, MPI_LONG, win);
        GET(got, 1, 0); // race notifications
    }
}
