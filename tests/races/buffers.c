/* Buffers that are used before their operation is complete. */
#include "kind.h"
#include <stdlib.h>

PASSIVE_KIND(a_source_is_changed)
{
    long source[2] = {1, 2};
    PUT(source, 0, 2 * rank); // race source
    if (is_mended) MPI_Win_flush_local(0, win);
    source[1] = 3;         // race source flags
    MPI_Win_flush(0, win); // race source plain
}

KIND(a_result_is_changed)
{
    long result[2];
    MPI_Win_fence(0, win);
    GET(result, 0, 0); // race result
    if (is_mended) MPI_Win_fence(0, win);
    result[0] = 7;         // race result flags
    MPI_Win_fence(0, win); // race result plain
}

PASSIVE_KIND(only_the_gap_of_a_source_may_change)
{
    long source[3] = {0};
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &ends);
    MPI_Type_commit(&ends);
    MPI_Put(source, 1, ends, 0, AT(2 * rank), 2, MPI_LONG, win); // race gap
    MPI_Type_free(&ends);
    source[is_mended ? 1 : 2] = 5; // race gap flags
    MPI_Win_flush_all(win);        // race gap plain
}

PASSIVE_KIND(a_wait_for_the_other_request)
{
    long sources[2][2] = {{0}};
    MPI_Request requests[2];
    MPI_Rput(sources[0], 2, MPI_LONG, 0, AT(4 * rank), 2, MPI_LONG, win, &requests[0]);
    MPI_Rput(sources[1], 2, MPI_LONG, 0, AT(4 * rank + 2), 2, MPI_LONG, win, &requests[1]); // race other_request
    MPI_Wait(&requests[is_mended], MPI_STATUS_IGNORE);
    sources[1][0] = 1;                             // race other_request flags
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); // race other_request plain
}

PASSIVE_KIND(a_source_is_freed)
{
    long *source = calloc(2, sizeof *source);
    PUT(source, 0, 2 * rank); // race freed
    if (is_mended) MPI_Win_flush_local_all(win);
    free(source); // race freed
    MPI_Win_flush_all(win);
}

PASSIVE_KIND(a_result_is_given_back_to_mpi)
{
    long *result;
    MPI_Alloc_mem(AT(2), MPI_INFO_NULL, &result);
    GET(result, 0, 0); // race free_mem
    if (is_mended) MPI_Win_flush_local_all(win);
    MPI_Free_mem(result); // race free_mem
    MPI_Win_flush_all(win);
}

PASSIVE_KIND(a_result_is_the_source_of_a_put)
{
    long relay[2];
    GET(relay, 0, 0); // race relay
    MPI_Win_flush_local(is_mended ? 0 : 1, win);
    PUT(relay, 1, 2 * rank); // race relay
    MPI_Win_flush_all(win);
}

PASSIVE_KIND(a_result_is_reduced)
{
    long result[2], sum;
    GET(result, 0, 0); // race reduced
    if (is_mended) MPI_Win_flush_local(0, win);
    MPI_Allreduce(&result[1], &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD); // race reduced
    MPI_Win_flush_all(win);
}

PASSIVE_KIND(a_source_is_received_into)
{
    long buffer[2] = {0};
    if (rank == 0) MPI_Send(ones, 2, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    if (rank != 1) return;
    PUT(buffer, 2, 0); // race received
    if (is_mended) MPI_Win_flush_local(2, win);
    MPI_Recv(buffer, 2, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // race received
    MPI_Win_flush_all(win);
}

PASSIVE_KIND(a_window_is_sent_while_it_is_put_into)
{
    long copy[2];
    if (rank == 0) PUT(ones, 1, 0); // race sent
    MPI_Win_flush_all(win);
    if (is_mended) barrier();
    if (rank == 1) MPI_Send(cells, 2, MPI_LONG, 2, 0, MPI_COMM_WORLD); // race sent
    if (rank == 2) MPI_Recv(copy, 2, MPI_LONG, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

PASSIVE_KIND(a_receive_is_still_open_during_a_put)
{
    long buffer[2] = {0};
    MPI_Request request;
    MPI_Irecv(buffer, 2, MPI_LONG, rank, 0, MPI_COMM_WORLD, &request); // race open_receive
    MPI_Send(ones, 2, MPI_LONG, rank, 0, MPI_COMM_WORLD);
    if (is_mended) MPI_Wait(&request, MPI_STATUS_IGNORE);
    PUT(buffer, 0, 2 * rank); // race open_receive
    MPI_Win_flush(0, win);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
