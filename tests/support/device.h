/* Memory of every kind: from the stand-in for the CUDA driver in a gpu setting, and else from shims/fake_device.c. */
#ifndef DEVICE_H
#define DEVICE_H

#include "../gpu/stand_in.h"
#include "window.h"

#define GPU_SETTINGS "gpu gpu-no-cache gpu-two-hosts gpu-rdma gpu-soft-nic"
/* Append this to the settings of a case that also runs with NVIDIA's own driver. */
#define AND_REAL " real-gpu"

/* The settings for a window on the device. UCX's native put and get reach device memory from 1.16 on, so the setting
 * that forces them is left out for an older UCX. */
#if __has_include(<ucp/api/ucp_version.h>)
#include <ucp/api/ucp_version.h>
#endif
#if UCP_API_MAJOR == 1 && UCP_API_MINOR < 16
#define DEVICE_WINDOW_SETTINGS "gpu gpu-no-cache gpu-two-hosts gpu-soft-nic"
#else
#define DEVICE_WINDOW_SETTINGS GPU_SETTINGS
#define UCX_MAY_REACH_DEVICES
#endif

/* A function of stand_in.h. */
#define DRIVER(name) ((__typeof__(&name))driver_function(#name))
void *driver_function(const char *name);

/* The stand-in's counts since this was last called. With a real driver they are all zero. */
struct driver_calls take_calls(void);
/* A check of such a count, which only the stand-in can fail. */
#define CHECK_COUNT(count, RELATION, expected) \
    if (!in_setting("real-gpu")) CHECK_ORDER(count, RELATION, expected)
/* memcpy for memory of any kind. It is complete on return, and waits for no stream that new_stream has made. */
void copy_memory(void *to, const void *from, size_t bytes);
void *new_stream(void);

/* UNSEEN is device memory whose allocation UCX's hooks miss, as they can in a program that links CUDA statically.
 * CHUNKED is from several calls of cuMemCreate. The kinds with CLOSED were not made to be exported. */
enum kind { ON_HOST, ON_DEVICE, MANAGED, PINNED, UNSEEN, POOLED, CHUNKED, POOLED_CLOSED, CHUNKED_CLOSED };

/* Memory, with the values that it should hold. */
struct memory {
    enum kind kind;
    void *address;
    long *model;
    size_t bytes;
};

/* The first that is not ON_HOST gives this thread a context. */
struct memory new_memory(enum kind kind, size_t bytes);
void free_memory(struct memory *memory);
/* Fills the first BYTES, and the model, with a pattern. */
void reset_memory(struct memory *memory, size_t bytes, uint64_t seed);
void verify_memory(const struct memory *memory, size_t bytes);

/* Rank 1 stays outside MPI while rank 0 does the transfer. Returns the calls of both ranks' drivers. */
struct driver_calls while_target_sleeps(const struct window *w, struct transfer *t);

/* Whether UCX has its CUDA transports, and protocols that do not crash on device memory. A window must exist. */
bool ucx_moves_device_memory(void);
/* Collective. Skips the case, and returns true, where the setting forces a route that this UCX cannot give to it. */
bool skips_device_window(void);
/* Collective. A window over the memory; an allocated or shared one replaces it by its own. */
struct window window_over(struct memory *memory, size_t bytes);
/* Closes it, and frees the memory. */
void close_window_over(struct window *w, struct memory *memory);

#endif
