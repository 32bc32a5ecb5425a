/* One-sided calls that a GPU's stream carries out, and device memory from MPI_Alloc_mem, for osc-ucx.
 *
 * The calls for epochs have the names and arguments of HPE Cray MPI. A stream is a cudaStream_t or a CUstream. The
 * calls are in libosc_ucx_mpix, which finds the component at run time. gpu.md in the documentation has the rules.
 *
 * Open MPI shows a component neither an assertion nor an info key that it does not know itself. So this header also
 * wraps MPI_Win_start and MPI_Alloc_mem. Without MPIX_MODE_STREAM or a request for device memory, they do as ever. */
#ifndef OSC_UCX_GPU_H
#define OSC_UCX_GPU_H

#include "osc_ucx_notify.h"

/* For MPI_Win_start: the epoch's operations wait for MPIX_Win_complete_stream. */
#define MPIX_MODE_STREAM (1 << 20)

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Epochs. Both sides of an epoch use these calls, or neither does. ---- */

/* Exposes the window to the group when the stream gets here. */
int MPIX_Win_post_stream(MPI_Group group, MPI_Win win, void *stream);

/* MPI_Win_start with MPIX_MODE_STREAM. */
int MPIX_Win_start_stream(MPI_Group group, MPI_Win win);

/* The stream waits for the targets' posts, does the operations since the start, and tells the targets. */
int MPIX_Win_complete_stream(MPI_Win win, void *stream);

/* The stream waits until all origins have completed. */
int MPIX_Win_wait_stream(MPI_Win win, void *stream);

/* ---- Notified access ---- */

/* The stream does an MPIX_Put_notify. Its later work may change the origin buffer. */
int MPIX_Put_notify_stream(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                           int target_rank, MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype,
                           int notification_idx, MPI_Win win, void *stream);

/* The stream waits until a counter of the caller is at least `value`. */
int MPIX_Win_wait_notify_stream(MPI_Win win, int notification_idx, MPI_Count value, void *stream);

/* ---- Memory ---- */

/* MPI_Alloc_mem, which gives device memory if the key mpi_memory_alloc_kinds asks for that. It returns -1, and
 * does nothing, in a program whose MPI is linked statically. */
int MPIX_Alloc_mem(MPI_Aint size, MPI_Info info, void *baseptr);

/* ---- The twins for profilers ---- */

extern __typeof__(MPIX_Win_post_stream) PMPIX_Win_post_stream;
extern __typeof__(MPIX_Win_start_stream) PMPIX_Win_start_stream;
extern __typeof__(MPIX_Win_complete_stream) PMPIX_Win_complete_stream;
extern __typeof__(MPIX_Win_wait_stream) PMPIX_Win_wait_stream;
extern __typeof__(MPIX_Put_notify_stream) PMPIX_Put_notify_stream;
extern __typeof__(MPIX_Win_wait_notify_stream) PMPIX_Win_wait_notify_stream;
extern __typeof__(MPIX_Alloc_mem) PMPIX_Alloc_mem;

#ifdef __cplusplus
}
#endif

static inline int osc_ucx_win_start(MPI_Group group, int assertions, MPI_Win win)
{
    return assertions & MPIX_MODE_STREAM ? MPIX_Win_start_stream(group, win) : MPI_Win_start(group, assertions, win);
}

static inline int osc_ucx_alloc_mem(MPI_Aint size, MPI_Info info, void *baseptr)
{
    int code = MPIX_Alloc_mem(size, info, baseptr);
    return code < 0 ? MPI_Alloc_mem(size, info, baseptr) : code;
}

#define MPI_Win_start(...) osc_ucx_win_start(__VA_ARGS__)
#define MPI_Alloc_mem(...) osc_ucx_alloc_mem(__VA_ARGS__)

#endif
