/* What the parts of the stand-in for the CUDA driver, libcuda.so.1, share. UCX's own CUDA modules run on it too.
 *
 * It is as unkind as cuda.h allows a GPU to be, and counts its calls. It says nothing of speed. */
#ifndef DRIVER_H
#define DRIVER_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stand_in.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum status {
    OK,
    BAD_VALUE,
    NO_MEMORY,
    NOT_STARTED,
    BAD_CONTEXT = 201,
    BAD_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    UNSUPPORTED = 801,
    FORBIDDEN_IN_CAPTURE = 900,
    CAPTURE_INVALIDATED = 901,
    UNKNOWN = 999
};

#pragma GCC visibility push(hidden)

/* It guards the allocations and the counts. No call waits while it holds this. */
extern pthread_mutex_t mutex;
extern struct driver_calls calls;
extern struct driver_settings settings;
extern bool is_started, are_all_fills_synchronous;
extern char primary_context;
extern __thread int context_depth;

static inline void unlock(int *held) { pthread_mutex_unlock(&mutex); }
#define LOCK __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&mutex)
#define NEED_CONTEXT \
    if (!context_depth) return BAD_CONTEXT

/* True if some thread's capture forbids this one a call that may wait. That ends the capture. */
bool breaks_capture(void);
#define MAY_WAIT \
    if (breaks_capture()) return FORBIDDEN_IN_CAPTURE

/* From DEVICE to MAPPED, the memory is the device's: the CPU reaches it only at its alias. */
enum kind { FREE, DEVICE, OPENED, POOLED, IMPORTED, MAPPED, MANAGED, PINNED, REGISTERED };
enum { GRAIN = 65536 };

struct allocation {
    enum kind kind;
    char *start, *alias;
    size_t bytes;
    int file, opens;
    uint64_t id;
    void *owner;         /* its pool, or the handle that it maps */
    uint64_t exporter;   /* the process and the id of what is OPENED */
    bool lacks_access;   /* it is MAPPED, and cuMemSetAccess has not come */
    bool is_synchronous; /* SYNC_MEMOPS */
    bool has_fill;       /* a cuMemsetD8 has returned, but is not done */
    char fill;
};

struct allocation *find(const void *address);
struct allocation *find_opened(uint64_t exporter);
static inline bool is_on_device(const struct allocation *a) { return a && a->kind >= DEVICE && a->kind <= MAPPED; }
/* A FILE of -1 asks for new memory. START is null unless the address is reserved already. */
struct allocation *allocate(char *start, size_t bytes, enum kind kind, int file);
void release(struct allocation *a);
char *map_pages(void *address, size_t bytes, int access, int file);
/* Where the CPU finds the first of these bytes. BYTES becomes how many of them follow there. */
char *reach(const void *address, size_t *bytes);
void finish_fills(void);

/* RUN gets ARGUMENT, which is then freed, some time after all earlier work of the stream. */
int enqueue(void *stream, void (*run)(void *), void *argument);

#pragma GCC visibility pop

#endif
