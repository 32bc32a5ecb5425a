/* Notified access for osc-ucx: a put, get or accumulate that also adds one to a counter at its target.
 *
 * The calls follow a draft of the MPI Forum. Their MPIX_ names and arguments will stay, whatever the standard becomes.
 * Each finds the component at run time, so a program needs no library of osc-ucx, and starts without it too.
 * notified-access.md in the documentation has the rules. */
#ifndef OSC_UCX_NOTIFY_H
#define OSC_UCX_NOTIFY_H

#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

/* The class of an error in the number of a counter. */
#define MPIX_ERR_RMA_NOTIFICATION MPI_ERR_ARG

/* Counts are of type MPI_Count in every call, so the large-count forms are the same functions. */
#define MPIX_Put_notify_c MPIX_Put_notify
#define MPIX_Get_notify_c MPIX_Get_notify
#define MPIX_Accumulate_notify_c MPIX_Accumulate_notify
#define MPIX_Get_accumulate_notify_c MPIX_Get_accumulate_notify
#define MPIX_Rput_notify_c MPIX_Rput_notify
#define MPIX_Rget_notify_c MPIX_Rget_notify
#define MPIX_Raccumulate_notify_c MPIX_Raccumulate_notify
#define MPIX_Rget_accumulate_notify_c MPIX_Rget_accumulate_notify

/* ---- The way to the component. Programs do not use these names. ---- */

#ifdef __cplusplus
extern "C" {
#endif

struct osc_ucx_buffer {
    const void *address;
    int64_t count;
    MPI_Datatype datatype;
};

struct osc_ucx_transfer {
    struct osc_ucx_buffer origin, result;
    int rank;
    int64_t displacement, count;
    MPI_Datatype datatype;
    MPI_Op op;
    int counter, has_request;
    MPI_Request *request;
};

/* A function returns an MPI error class, or a negative number if the window is not one of osc-ucx. */
struct osc_ucx_notify_table {
    int (*serves)(MPI_Win);
    int (*put)(MPI_Win, const struct osc_ucx_transfer *);
    int (*get)(MPI_Win, const struct osc_ucx_transfer *);
    int (*accumulate)(MPI_Win, const struct osc_ucx_transfer *);
    int (*get_accumulate)(MPI_Win, const struct osc_ucx_transfer *);
    int (*set_num)(MPI_Win, int);
    int (*get_num)(MPI_Win, int, int *);
    int (*get_value)(MPI_Win, int, MPI_Count *);
    int (*reset_value)(MPI_Win, int, MPI_Count *);
    int (*wait_value)(MPI_Win, int, MPI_Count);
    int (*threshold)(MPI_Win, int, MPI_Count, MPI_Request *);
};

#ifdef __cplusplus
}
#endif

/* Null until MPI_Init has loaded the component, which then stays. It knows Open MPI's own handles only. */
static inline void *osc_ucx_find(const char *name, void **known)
{
    void *table = __atomic_load_n(known, __ATOMIC_ACQUIRE);
#if defined(OPEN_MPI) && !defined(MPI_ABI_VERSION)
    if (!table) {
        void *program = dlopen(NULL, RTLD_LAZY);
        table = dlsym(program, name);
        dlclose(program);
        __atomic_store_n(known, table, __ATOMIC_RELEASE);
    }
#endif
    return (void)name, table;
}

static inline const struct osc_ucx_notify_table *osc_ucx_table(void)
{
    static void *known;
    return (const struct osc_ucx_notify_table *)osc_ucx_find("osc_ucx_notify_1", &known);
}

static inline int osc_ucx_outcome_of(const char *feature, const char *call, MPI_Win win, int code)
{
    if (code >= 0) return code;
    if (!win || win == MPI_WIN_NULL) {
        fprintf(stderr, "osc-ucx: %s: the window is null\n", call);
        MPI_Comm_call_errhandler(MPI_VERSION < 4 ? MPI_COMM_WORLD : MPI_COMM_SELF, MPI_ERR_WIN);
        return MPI_ERR_WIN;
    }
    fprintf(stderr, "osc-ucx: %s: osc-ucx does not serve this window, so it has no %s\n", call, feature);
    MPI_Win_call_errhandler(win, MPI_ERR_UNSUPPORTED_OPERATION);
    return MPI_ERR_UNSUPPORTED_OPERATION;
}

static inline int osc_ucx_outcome(const char *call, MPI_Win win, int code)
{
    return osc_ucx_outcome_of("notified access", call, win, code);
}

#define OSC_UCX_CALL(function, ...) \
    osc_ucx_outcome(__func__, win, osc_ucx_table() ? osc_ucx_table()->function(win, __VA_ARGS__) : -1)

#define OSC_UCX_TRANSFER(function, result_addr, result_count, result_datatype, op, has_request, request) \
    struct osc_ucx_transfer transfer = {{origin_addr, origin_count, origin_datatype},                    \
                                        {result_addr, result_count, result_datatype},                    \
                                        target_rank, target_disp, target_count, target_datatype,         \
                                        op, notification_idx, has_request, request};                     \
    return OSC_UCX_CALL(function, &transfer)

/* ---- Counters ---- */

/* Local. Sets *flag to whether the window has notified access. If so, it has on all of its ranks. */
static inline int MPIX_Win_notify_supported(MPI_Win win, int *flag)
{
    if (flag) *flag = osc_ucx_table() && osc_ucx_table()->serves(win);
    if (!win || win == MPI_WIN_NULL) return osc_ucx_outcome(__func__, win, -1);
    if (flag) return MPI_SUCCESS;
    fprintf(stderr, "osc-ucx: %s: the flag is null\n", __func__);
    MPI_Win_call_errhandler(win, MPI_ERR_ARG);
    return MPI_ERR_ARG;
}

/* Collective, outside access epochs. Gives the caller so many counters, all zero. No info key has an effect. */
static inline int MPIX_Win_set_num_notify(MPI_Win win, MPI_Info info, int num_notifications)
{
    (void)info;
    return OSC_UCX_CALL(set_num, num_notifications);
}

/* Local. How many counters a rank has. */
static inline int MPIX_Win_get_num_notify(MPI_Win win, int target_rank, int *num_notifications)
{
    return OSC_UCX_CALL(get_num, target_rank, num_notifications);
}

/* Reads a counter of the caller. A loop of these makes progress. */
static inline int MPIX_Win_get_notify_value(MPI_Win win, int notification_idx, MPI_Count *value)
{
    return OSC_UCX_CALL(get_value, notification_idx, value);
}

/* Reads a counter of the caller and sets it to zero, in one atomic step. */
static inline int MPIX_Win_reset_notify_value(MPI_Win win, int notification_idx, MPI_Count *value)
{
    return OSC_UCX_CALL(reset_value, notification_idx, value);
}

/* Waits until a counter of the caller is at least `value`. */
static inline int MPIX_Win_wait_notify_value(MPI_Win win, int notification_idx, MPI_Count value)
{
    return OSC_UCX_CALL(wait_value, notification_idx, value);
}

/* The same with a request, which MPI_Cancel can end. */
static inline int MPIX_Win_notify_threshold(MPI_Win win, int notification_idx, MPI_Count value, MPI_Request *request)
{
    return OSC_UCX_CALL(threshold, notification_idx, value, request);
}

/* ---- Operations: those of MPI, in a passive-target epoch, with the number of a counter of the target ---- */

static inline int MPIX_Put_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                  int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                  MPI_Datatype target_datatype, int notification_idx, MPI_Win win)
{
    OSC_UCX_TRANSFER(put, NULL, 0, MPI_DATATYPE_NULL, MPI_OP_NULL, 0, NULL);
}

static inline int MPIX_Get_notify(void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                  int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                  MPI_Datatype target_datatype, int notification_idx, MPI_Win win)
{
    OSC_UCX_TRANSFER(get, NULL, 0, MPI_DATATYPE_NULL, MPI_OP_NULL, 0, NULL);
}

static inline int MPIX_Accumulate_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                         int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                         MPI_Datatype target_datatype, MPI_Op op, int notification_idx, MPI_Win win)
{
    OSC_UCX_TRANSFER(accumulate, NULL, 0, MPI_DATATYPE_NULL, op, 0, NULL);
}

static inline int MPIX_Get_accumulate_notify(const void *origin_addr, MPI_Count origin_count,
                                             MPI_Datatype origin_datatype, void *result_addr, MPI_Count result_count,
                                             MPI_Datatype result_datatype, int target_rank, MPI_Aint target_disp,
                                             MPI_Count target_count, MPI_Datatype target_datatype, MPI_Op op,
                                             int notification_idx, MPI_Win win)
{
    OSC_UCX_TRANSFER(get_accumulate, result_addr, result_count, result_datatype, op, 0, NULL);
}

static inline int MPIX_Rput_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                   int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                   MPI_Datatype target_datatype, int notification_idx, MPI_Win win,
                                   MPI_Request *request)
{
    OSC_UCX_TRANSFER(put, NULL, 0, MPI_DATATYPE_NULL, MPI_OP_NULL, 1, request);
}

static inline int MPIX_Rget_notify(void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                   int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                   MPI_Datatype target_datatype, int notification_idx, MPI_Win win,
                                   MPI_Request *request)
{
    OSC_UCX_TRANSFER(get, NULL, 0, MPI_DATATYPE_NULL, MPI_OP_NULL, 1, request);
}

static inline int MPIX_Raccumulate_notify(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                          int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                          MPI_Datatype target_datatype, MPI_Op op, int notification_idx, MPI_Win win,
                                          MPI_Request *request)
{
    OSC_UCX_TRANSFER(accumulate, NULL, 0, MPI_DATATYPE_NULL, op, 1, request);
}

static inline int MPIX_Rget_accumulate_notify(const void *origin_addr, MPI_Count origin_count,
                                              MPI_Datatype origin_datatype, void *result_addr, MPI_Count result_count,
                                              MPI_Datatype result_datatype, int target_rank, MPI_Aint target_disp,
                                              MPI_Count target_count, MPI_Datatype target_datatype, MPI_Op op,
                                              int notification_idx, MPI_Win win, MPI_Request *request)
{
    OSC_UCX_TRANSFER(get_accumulate, result_addr, result_count, result_datatype, op, 1, request);
}

#undef OSC_UCX_TRANSFER
#undef OSC_UCX_CALL

#endif
