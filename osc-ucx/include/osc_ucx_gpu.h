/* One-sided calls that a GPU's stream carries out, and device memory from MPI_Alloc_mem, for osc-ucx.
 *
 * The calls for epochs have the names and arguments of HPE Cray MPI. A stream is a cudaStream_t or a CUstream. Each call
 * finds the component at run time, so a program needs no library of osc-ucx. gpu.md in the documentation has the rules.
 *
 * Open MPI shows a component neither an assertion nor an info key that it does not know itself. So this header also
 * wraps MPI_Win_start and MPI_Alloc_mem. Without MPIX_MODE_STREAM or a request for device memory, they do as ever. */
#ifndef OSC_UCX_GPU_H
#define OSC_UCX_GPU_H

#include "osc_ucx_notify.h"

/* For MPI_Win_start: the epoch's operations wait for MPIX_Win_complete_stream. */
#define MPIX_MODE_STREAM (1 << 20)

/* ---- The way to the component. Programs do not use these names. ---- */

#ifdef __cplusplus
extern "C" {
#endif

struct osc_ucx_gpu_table {
    int (*post)(MPI_Win, MPI_Group, void *);
    int (*start)(MPI_Win, MPI_Group);
    int (*complete)(MPI_Win, void *);
    int (*wait)(MPI_Win, void *);
    int (*put)(MPI_Win, const struct osc_ucx_transfer *, void *);
    int (*wait_value)(MPI_Win, int, MPI_Count, void *);
    const char *(*pool_hint)(MPI_Info);
    int (*is_from_pool)(const void *);
};

#ifdef __cplusplus
}
#endif

static inline const struct osc_ucx_gpu_table *osc_ucx_gpu_table_or_null(void)
{
    static void *known;
    return (const struct osc_ucx_gpu_table *)osc_ucx_find("osc_ucx_gpu_1", &known);
}

#define OSC_UCX_CALL(call, function, ...)        \
    osc_ucx_outcome_of("stream calls", call, win, \
                       osc_ucx_gpu_table_or_null() ? osc_ucx_gpu_table_or_null()->function(win, __VA_ARGS__) : -1)

static inline int osc_ucx_win_start(MPI_Group group, int assertions, MPI_Win win)
{
    if (assertions & MPIX_MODE_STREAM) return OSC_UCX_CALL("MPI_Win_start", start, group);
    return MPI_Win_start(group, assertions, win);
}

static inline int osc_ucx_alloc_mem(MPI_Aint size, MPI_Info info, void *baseptr)
{
    const struct osc_ucx_gpu_table *table = osc_ucx_gpu_table_or_null();
    const char *hint = table && size > 0 && info && info != MPI_INFO_NULL ? table->pool_hint(info) : NULL;
    if (!hint) return MPI_Alloc_mem(size, info, baseptr);
    MPI_Info_dup(info, &info);
    MPI_Info_set(info, "mpool_hints", hint);
    int code = MPI_Alloc_mem(size, info, baseptr);
    MPI_Info_free(&info);
    if (code != MPI_SUCCESS || table->is_from_pool(*(void **)baseptr)) return code;
    /* The component has said why it has no device memory, and Open MPI has fallen back on the host's. */
    MPI_Free_mem(*(void **)baseptr);
    *(void **)baseptr = NULL;
    MPI_Comm_call_errhandler(MPI_VERSION < 4 ? MPI_COMM_WORLD : MPI_COMM_SELF, MPI_ERR_NO_MEM);
    return MPI_ERR_NO_MEM;
}

#define MPI_Win_start(...) osc_ucx_win_start(__VA_ARGS__)
#define MPI_Alloc_mem(...) osc_ucx_alloc_mem(__VA_ARGS__)

/* ---- Epochs. Both sides of an epoch use these calls, or neither does. ---- */

/* Exposes the window to the group when the stream gets here. */
static inline int MPIX_Win_post_stream(MPI_Group group, MPI_Win win, void *stream)
{
    return OSC_UCX_CALL(__func__, post, group, stream);
}

/* The stream waits for the targets' posts, does the operations since MPI_Win_start, and tells the targets. */
static inline int MPIX_Win_complete_stream(MPI_Win win, void *stream) { return OSC_UCX_CALL(__func__, complete, stream); }

/* The stream waits until all origins have completed. */
static inline int MPIX_Win_wait_stream(MPI_Win win, void *stream) { return OSC_UCX_CALL(__func__, wait, stream); }

/* ---- Notified access ---- */

/* The stream does an MPIX_Put_notify. Its later work may change the origin buffer. */
static inline int MPIX_Put_notify_stream(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                                         int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                                         MPI_Datatype target_datatype, int notification_idx, MPI_Win win, void *stream)
{
    struct osc_ucx_transfer transfer = {{origin_addr, origin_count, origin_datatype},
                                        {NULL, 0, MPI_DATATYPE_NULL},
                                        target_rank, target_disp, target_count, target_datatype,
                                        MPI_OP_NULL, notification_idx, 0, NULL};
    return OSC_UCX_CALL(__func__, put, &transfer, stream);
}

/* The stream waits until a counter of the caller is at least `value`. */
static inline int MPIX_Win_wait_notify_stream(MPI_Win win, int notification_idx, MPI_Count value, void *stream)
{
    return OSC_UCX_CALL(__func__, wait_value, notification_idx, value, stream);
}

#undef OSC_UCX_CALL

#endif
