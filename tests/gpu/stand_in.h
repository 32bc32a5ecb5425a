/* What tests call in the stand-ins for CUDA. Only the names that start with `stand_in` are their own. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
int cuMemFreeHost(void *address);
int cuPointerGetAttribute(void *answer, int attribute, void *address);
int cuMemcpy(void *to, const void *from, size_t bytes);
int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);

/* The start of both CUmemAllocationProp and CUmemPoolProps, with room for the rest. */
struct memory_properties {
    int type, handle_types, location_type, device;
    uint64_t rest[9];
};
struct memory_access {
    int location_type, device, flags;
};
int cuMemPoolCreate(void **pool, const struct memory_properties *properties);
int cuMemAllocFromPoolAsync(void **address, size_t bytes, void *pool, void *stream);
int cuMemAllocAsync(void **address, size_t bytes, void *stream);
int cuMemCreate(void **handle, size_t bytes, const struct memory_properties *properties, uint64_t flags);
int cuMemRelease(void *handle);
int cuMemAddressReserve(void **address, size_t bytes, size_t alignment, void *wanted, uint64_t flags);
int cuMemAddressFree(void *address, size_t bytes);
int cuMemMap(void *address, size_t bytes, size_t offset, void *handle, uint64_t flags);
int cuMemSetAccess(void *address, size_t bytes, const struct memory_access *access, size_t count);
int cuMemUnmap(void *address, size_t bytes);

/* Calls since the last time that they were taken. A call that copies many rows is one copy. */
struct driver_calls {
    long copies, device_to_device, pageable_copies, copies_in_handlers, kernels;
    long host_bytes;     /* what copies and kernels have moved to or from host memory */
    long waits, queries; /* for a stream, on the host */
    long registrations, pinned_allocations, pointer_queries;
};
struct driver_calls stand_in_take_calls(void);

struct driver_settings {
    void *next_address; /* the next allocation goes here */
    bool fails_queries, refuses_sharing;
    bool has_failed;            /* as after a fault in a kernel, every wait and query says so */
    void (*before_close)(void); /* runs before another process's memory is closed */
    bool watches_handlers; /* count the copies that start inside ucp_worker_progress */
};
struct driver_settings *stand_in_settings(void);

/* memcpy for memory of any kind, which is not counted. */
void stand_in_copy(void *to, const void *from, size_t bytes);

#endif
