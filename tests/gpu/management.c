/* A stand-in for libnvidia-ml: one GPU, with no NVLink. */
#include <string.h>

enum { OK, UNSUPPORTED = 3 };
enum { FABRIC_INFO_BYTES = 28, FIELD_BYTES = 40 };

#define ANSWER(name, status) \
    int name(void) { return status; }

ANSWER(nvmlInit_v2, OK)
ANSWER(nvmlShutdown, OK)
ANSWER(nvmlDeviceGetHandleByIndex, OK)
ANSWER(nvmlDeviceGetHandleByIndex_v2, OK)
ANSWER(nvmlDeviceGetGpuFabricInfoV, UNSUPPORTED)
ANSWER(nvmlDeviceGetNvLinkRemotePciInfo, UNSUPPORTED)
ANSWER(nvmlDeviceGetNvLinkRemotePciInfo_v2, UNSUPPORTED)
ANSWER(nvmlDeviceGetPciInfo_v3, UNSUPPORTED)

/* All zeros say that there is no fabric, and no link. */
int nvmlDeviceGetGpuFabricInfo(void *device, void *info)
{
    return (void)device, memset(info, 0, FABRIC_INFO_BYTES), OK;
}
int nvmlDeviceGetFieldValues(void *device, int count, void *values)
{
    return (void)device, memset(values, 0, count * FIELD_BYTES), OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, OK; }
const char *nvmlErrorString(void) { return "error of the stand-in"; }
