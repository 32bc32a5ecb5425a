/* What tests call in the stand-ins for CUDA. All but the first group is their own. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include <stdbool.h>
#include <stddef.h>

int cudaMalloc(void **address, size_t bytes);
int cudaFree(void *address);
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxGetCurrent(void **context);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemAllocManaged(void **address, size_t bytes, unsigned flags);
int cuMemAllocHost_v2(void **address, size_t bytes);
int cuMemsetD8_v2(void *address, unsigned char value, size_t bytes);
int cuMemFree_v2(void *address);
int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream);

/* Calls since the last time that they were taken. A call that copies many rows is one copy. */
struct driver_calls {
    long copies, device_to_device, copies_in_handlers, registrations, pointer_queries;
};
struct driver_calls stand_in_take_calls(void);

struct driver_settings {
    void *next_address; /* the next allocation goes here */
    bool fails_queries, refuses_sharing;
    void (*before_close)(void); /* runs before another process's memory is closed */
    bool watches_handlers; /* count the copies that start inside ucp_worker_progress */
};
struct driver_settings *stand_in_settings(void);

/* memcpy for memory of any kind, which is not counted. */
void stand_in_copy(void *to, const void *from, size_t bytes);

#endif
