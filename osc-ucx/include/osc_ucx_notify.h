/* Notified access for osc-ucx: a put, get or accumulate that also adds one to a counter at its target.
 *
 * The calls follow a draft of the MPI Forum. Their MPIX_ names and arguments will stay, whatever the standard becomes.
 * They are in libosc_ucx_mpix, which finds the component at run time, so a program starts without the component too.
 * notified-access.md in the documentation has the rules. */
#ifndef OSC_UCX_NOTIFY_H
#define OSC_UCX_NOTIFY_H

/* Programs may have come to rely on the three system headers. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

/* The class of an error in the number of a counter. */
#define MPIX_ERR_RMA_NOTIFICATION MPI_ERR_ARG

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Counters ---- */

/* Local. Sets *flag to whether the window has notified access. If so, it has on all of its ranks. */
int MPIX_Win_notify_supported(MPI_Win win, int *flag);

/* Collective, outside access epochs. Gives the caller so many counters, all zero. No info key has an effect. */
int MPIX_Win_set_num_notify(MPI_Win win, MPI_Info info, int num_notifications);

/* Local. How many counters a rank has. */
int MPIX_Win_get_num_notify(MPI_Win win, int target_rank, int *num_notifications);

/* Reads a counter of the caller. A loop of these makes progress. */
int MPIX_Win_get_notify_value(MPI_Win win, int notification_idx, MPI_Count *value);

/* Reads a counter of the caller and sets it to zero, in one atomic step. */
int MPIX_Win_reset_notify_value(MPI_Win win, int notification_idx, MPI_Count *value);

/* Waits until a counter of the caller is at least `value`. */
int MPIX_Win_wait_notify_value(MPI_Win win, int notification_idx, MPI_Count value);

/* The same with a request, which MPI_Cancel can end. */
int MPIX_Win_notify_threshold(MPI_Win win, int notification_idx, MPI_Count value, MPI_Request *request);

/* ---- Operations: those of MPI, in a passive-target epoch, with the number of a counter of the target ---- */

int MPIX_Put_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype, int target_rank,
                    MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, int notification_idx,
                    MPI_Win win);

int MPIX_Get_notify(void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype, int target_rank,
                    MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, int notification_idx,
                    MPI_Win win);

int MPIX_Accumulate_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                           int target_rank, MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype,
                           MPI_Op op, int notification_idx, MPI_Win win);

int MPIX_Get_accumulate_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                               void *result_addr, MPI_Count result_count, MPI_Datatype result_datatype, int target_rank,
                               MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, MPI_Op op,
                               int notification_idx, MPI_Win win);

int MPIX_Rput_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype, int target_rank,
                     MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, int notification_idx,
                     MPI_Win win, MPI_Request *request);

int MPIX_Rget_notify(void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype, int target_rank,
                     MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, int notification_idx,
                     MPI_Win win, MPI_Request *request);

int MPIX_Raccumulate_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                            int target_rank, MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype,
                            MPI_Op op, int notification_idx, MPI_Win win, MPI_Request *request);

int MPIX_Rget_accumulate_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                void *result_addr, MPI_Count result_count, MPI_Datatype result_datatype,
                                int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                MPI_Datatype target_datatype, MPI_Op op, int notification_idx, MPI_Win win,
                                MPI_Request *request);

/* ---- The large-count names, and the twins for profilers. Counts are of type MPI_Count under every name. ---- */

extern __typeof__(MPIX_Win_notify_supported) PMPIX_Win_notify_supported;
extern __typeof__(MPIX_Win_set_num_notify) PMPIX_Win_set_num_notify;
extern __typeof__(MPIX_Win_get_num_notify) PMPIX_Win_get_num_notify;
extern __typeof__(MPIX_Win_get_notify_value) PMPIX_Win_get_notify_value;
extern __typeof__(MPIX_Win_reset_notify_value) PMPIX_Win_reset_notify_value;
extern __typeof__(MPIX_Win_wait_notify_value) PMPIX_Win_wait_notify_value;
extern __typeof__(MPIX_Win_notify_threshold) PMPIX_Win_notify_threshold;
extern __typeof__(MPIX_Put_notify) MPIX_Put_notify_c, PMPIX_Put_notify, PMPIX_Put_notify_c;
extern __typeof__(MPIX_Get_notify) MPIX_Get_notify_c, PMPIX_Get_notify, PMPIX_Get_notify_c;
extern __typeof__(MPIX_Accumulate_notify) MPIX_Accumulate_notify_c, PMPIX_Accumulate_notify, PMPIX_Accumulate_notify_c;
extern __typeof__(MPIX_Get_accumulate_notify) MPIX_Get_accumulate_notify_c, PMPIX_Get_accumulate_notify,
    PMPIX_Get_accumulate_notify_c;
extern __typeof__(MPIX_Rput_notify) MPIX_Rput_notify_c, PMPIX_Rput_notify, PMPIX_Rput_notify_c;
extern __typeof__(MPIX_Rget_notify) MPIX_Rget_notify_c, PMPIX_Rget_notify, PMPIX_Rget_notify_c;
extern __typeof__(MPIX_Raccumulate_notify) MPIX_Raccumulate_notify_c, PMPIX_Raccumulate_notify,
    PMPIX_Raccumulate_notify_c;
extern __typeof__(MPIX_Rget_accumulate_notify) MPIX_Rget_accumulate_notify_c, PMPIX_Rget_accumulate_notify,
    PMPIX_Rget_accumulate_notify_c;

#ifdef __cplusplus
}
#endif

#endif
