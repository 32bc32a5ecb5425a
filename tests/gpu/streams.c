/* Streams, events and graph capture. Each stream has a thread, which starts work late unless somebody waits for it. */
#include "driver.h"

#include <signal.h>
#include <time.h>

enum { LATENESS_NS = 2000000, MAGIC = 0x57ea };
enum capture_mode { GLOBAL, THREAD_LOCAL, RELAXED };
enum capture { NO_CAPTURE, CAPTURING, INVALIDATED };

struct work {
    void (*run)(void *);
    void *argument;
    struct timespec due;
    struct work *next;
};

struct stream {
    int magic;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct work *first, *last;
    uint64_t enqueued, done;
    bool is_running, has_thread;
    enum capture capture;
};

struct event {
    struct stream *stream;
    uint64_t number;
};

#define NEW_STREAM {.magic = MAGIC, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

static struct stream default_stream = NEW_STREAM, *captured_globally;
static __thread enum capture_mode capture_mode;

/* The handles 0, 1 and 2 name default streams. */
static struct stream *stream_of(void *handle) { return (uintptr_t)handle <= 2 ? &default_stream : handle; }

/* The caller holds the stream's mutex, and nobody else runs its work. */
static void run_first(struct stream *s)
{
    struct work *work = s->first;
    s->first = work->next, s->is_running = true;
    pthread_mutex_unlock(&s->mutex);
    work->run(work->argument);
    free(work->argument), free(work);
    pthread_mutex_lock(&s->mutex);
    s->done++, s->is_running = false;
    pthread_cond_broadcast(&s->changed);
}

static void *run_late(void *stream)
{
    struct stream *s = stream;
    pthread_mutex_lock(&s->mutex);
    for (;;) {
        while (!s->first || s->is_running) pthread_cond_wait(&s->changed, &s->mutex);
        const uint64_t done = s->done;
        const struct timespec due = s->first->due;
        pthread_mutex_unlock(&s->mutex);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        pthread_mutex_lock(&s->mutex);
        if (s->done == done && !s->is_running) run_first(s);
    }
    return NULL;
}

static void start_thread(struct stream *s)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_late, s)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    s->has_thread = true;
}

/* Captured work belongs to a graph, which is never launched here. */
int enqueue(void *stream, void (*run)(void *), void *argument)
{
    struct stream *s = stream_of(stream);
    if (s->capture != NO_CAPTURE) return free(argument), OK;
    struct work *work = malloc(sizeof *work);
    *work = (struct work){.run = run, .argument = argument};
    clock_gettime(CLOCK_MONOTONIC, &work->due);
    if ((work->due.tv_nsec += LATENESS_NS) >= 1000000000) work->due.tv_sec++, work->due.tv_nsec -= 1000000000;
    pthread_mutex_lock(&s->mutex);
    if (!s->has_thread) start_thread(s);
    *(s->first ? &s->last->next : &s->first) = work;
    s->last = work, s->enqueued++;
    pthread_cond_broadcast(&s->changed);
    return pthread_mutex_unlock(&s->mutex);
}

static void finish(struct stream *s, uint64_t number)
{
    pthread_mutex_lock(&s->mutex);
    while (s->done < number) s->is_running ? (void)pthread_cond_wait(&s->changed, &s->mutex) : run_first(s);
    pthread_mutex_unlock(&s->mutex);
}

int cuStreamCreate(void **stream, unsigned flags)
{
    NEED_CONTEXT;
    *(struct stream *)(*stream = malloc(sizeof(struct stream))) = (struct stream)NEW_STREAM;
    return OK;
}

int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { return cuStreamCreate(stream, flags); }

/* Its work goes on. */
int cuStreamDestroy_v2(void *stream) { return OK; }

int cuStreamGetCtx(void *stream, void **context)
{
    if (stream_of(stream) == &default_stream) NEED_CONTEXT;
    return *context = &primary_context, stream_of(stream)->magic == MAGIC ? OK : BAD_HANDLE;
}

int cuStreamSynchronize(void *stream)
{
    MAY_WAIT;
    struct stream *s = stream_of(stream);
    if (settings.has_failed) return ILLEGAL_ADDRESS;
    __atomic_fetch_add(&calls.waits, 1, __ATOMIC_RELAXED);
    if (s == &default_stream) finish_fills();
    return finish(s, __atomic_load_n(&s->enqueued, __ATOMIC_ACQUIRE)), OK;
}

int cuStreamQuery(void *stream)
{
    MAY_WAIT;
    struct stream *s = stream_of(stream);
    if (settings.has_failed) return ILLEGAL_ADDRESS;
    __atomic_fetch_add(&calls.queries, 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&s->mutex);
    const bool is_idle = s->done == s->enqueued;
    pthread_mutex_unlock(&s->mutex);
    return is_idle ? OK : NOT_READY;
}

/* Only UCX uses events, and only behind copies. They are not late, or its tests would take minutes. */

int cuEventCreate(void **event, unsigned flags)
{
    NEED_CONTEXT;
    return *event = calloc(1, sizeof(struct event)), OK;
}

int cuEventDestroy_v2(void *event) { return free(event), OK; }

int cuEventRecord(struct event *event, void *stream)
{
    return *event = (struct event){stream_of(stream), stream_of(stream)->enqueued}, OK;
}

int cuEventQuery(struct event *event)
{
    if (event->stream) finish(event->stream, event->number);
    return OK;
}

int cuStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *argument, unsigned flags)
{
    finish(stream_of(stream), stream_of(stream)->enqueued);
    return callback(stream, OK, argument), OK;
}

/* Words in memory */

struct word {
    uint64_t *address, value;
};

static void store(void *argument)
{
    struct word *word = argument;
    __atomic_store_n(word->address, word->value, __ATOMIC_SEQ_CST);
}

static void await(void *argument)
{
    struct word *word = argument;
    while ((int64_t)(__atomic_load_n(word->address, __ATOMIC_SEQ_CST) - word->value) < 0) usleep(20);
}

static int enqueue_on_word(void *stream, void (*run)(void *), void *address, uint64_t value)
{
    NEED_CONTEXT;
    if (getenv("STAND_IN_LACKS_STREAM_WORDS")) return UNSUPPORTED;
    {
        LOCK;
        if (!find(address) || (uintptr_t)address % 8) return BAD_VALUE;
    }
    struct word *word = malloc(sizeof *word);
    *word = (struct word){(uint64_t *)reach(address, &(size_t){8}), value};
    return enqueue(stream, run, word);
}

int cuStreamWriteValue64_v2(void *stream, void *address, uint64_t value, unsigned flags)
{
    return flags ? UNSUPPORTED : enqueue_on_word(stream, store, address, value);
}

int cuStreamWaitValue64_v2(void *stream, void *address, uint64_t value, unsigned flags)
{
    return flags ? UNSUPPORTED : enqueue_on_word(stream, await, address, value);
}

/* Graph capture */

bool breaks_capture(void)
{
    LOCK;
    if (!captured_globally || capture_mode != GLOBAL) return false;
    return captured_globally->capture = INVALIDATED, true;
}

int cuThreadExchangeStreamCaptureMode(enum capture_mode *mode)
{
    const enum capture_mode before = capture_mode;
    return capture_mode = *mode, *mode = before, OK;
}

int cuStreamBeginCapture_v2(void *stream, int mode)
{
    LOCK;
    stream_of(stream)->capture = CAPTURING;
    if (mode == GLOBAL) captured_globally = stream_of(stream);
    return OK;
}

int cuStreamIsCapturing(void *stream, int *capture) { return *capture = stream_of(stream)->capture, OK; }

int cuStreamEndCapture(void *stream, void **graph)
{
    LOCK;
    const enum capture capture = stream_of(stream)->capture;
    stream_of(stream)->capture = NO_CAPTURE, captured_globally = NULL, *graph = NULL;
    return capture == CAPTURING ? OK : CAPTURE_INVALIDATED;
}
