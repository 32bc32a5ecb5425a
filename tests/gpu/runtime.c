/* A stand-in for libcudart, which UCX 1.15 copies with. UCX's hooks see what is allocated through it. */
#include "stand_in.h"

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags);

#define SUCCEEDS(name) \
    int name(void) { return 0; }

SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaGetSymbolSize)
SUCCEEDS(cudaHostUnregister)
SUCCEEDS(cudaStreamDestroy)

int cudaMalloc(void **address, size_t bytes) { return cuMemAlloc_v2(address, bytes); }
int cudaFree(void *address) { return cuMemFree_v2(address); }

int cudaGetDeviceCount(int *count) { return *count = 1, cuInit(0); }
const char *cudaGetErrorString(void) { return "error of the stand-in"; }
/* Unlike the driver, the runtime needs no context from its caller. */
int cudaHostRegister(void *address, size_t bytes, unsigned flags)
{
    void *context;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent_v2(context);
    int status = cuMemHostRegister_v2(address, bytes, flags);
    return cuCtxPopCurrent_v2(&context), status;
}
int cudaEventCreateWithFlags(void **event) { return *event = event, 0; }
int cudaStreamCreateWithFlags(void **stream) { return *stream = stream, 0; }
int cudaEventQuery(void *event) { return (void)event, cuStreamSynchronize(NULL); }
int cudaStreamSynchronize(void *stream) { return (void)stream, cuStreamSynchronize(NULL); }
int cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return cuMemcpyAsync(to, from, bytes, NULL); }
