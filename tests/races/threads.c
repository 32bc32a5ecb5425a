/* One thread completes an operation, and another is ordered after that or is not. Only the flags show a thread's order. */
#include "kind.h"
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static _Thread_local volatile long sink;
static long got[2];

#define GET_NOW() (GET(got, 0, 0), MPI_Win_flush_local(0, win))

PASSIVE_KIND(a_team_reads_before_its_barrier)
{
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 0) usleep(5000), GET_NOW(); // race team
        if (is_mended) {
#pragma omp barrier
        }
        sink = got[0]; // race team flags
    }
}

PASSIVE_KIND(two_sections)
{
#pragma omp parallel sections num_threads(2)
    {
#pragma omp section
        GET_NOW(); // race sections
#pragma omp section
        sink = is_mended ? 0 : got[1]; // race sections flags
    }
    sink = got[1];
}

PASSIVE_KIND(a_task_that_is_not_waited_for)
{
    atomic_int has_begun = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp task shared(has_begun)
        atomic_fetch_add(&has_begun, 1), GET_NOW(); // race task
        while (!has_begun) usleep(100);
        if (is_mended) {
#pragma omp taskwait
        }
        sink = got[0]; // race task flags
    }
}

PASSIVE_KIND(a_read_outside_the_critical_section)
{
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
#pragma omp critical
        GET_NOW(); // race critical
    } else if (is_mended) {
#pragma omp critical
        sink = got[0];
    } else {
        sink = got[0]; // race critical flags
    }
}

PASSIVE_KIND(a_barrier_by_a_thread_that_has_not_put)
{
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 1 && rank == 0) PUT(ones, 2, 0), MPI_Win_flush(2, win); // race other_thread
        if (is_mended) {
#pragma omp barrier
        }
        if (omp_get_thread_num() == 0) usleep(5000), barrier();
    }
    if (rank == 1) GET(got, 2, 0), MPI_Win_flush(2, win); // race other_thread flags
}

static void *get_and_end(void *unused)
{
    GET_NOW(); // race join
    return unused;
}

PASSIVE_KIND(a_read_before_the_join)
{
    pthread_t thread;
    pthread_create(&thread, NULL, get_and_end, NULL);
    if (is_mended) pthread_join(thread, NULL);
    sink = got[0]; // race join flags
    if (!is_mended) pthread_join(thread, NULL);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static bool is_there;

static void *get_and_signal(void *is_mended)
{
    GET(got, 0, 0); // race condition
    if (is_mended) MPI_Win_flush_local(0, win);
    pthread_mutex_lock(&mutex);
    is_there = true;
    pthread_cond_signal(&condition);
    pthread_mutex_unlock(&mutex);
    MPI_Win_flush_local(0, win);
    return NULL;
}

PASSIVE_KIND(a_signal_before_the_flush)
{
    pthread_t thread;
    pthread_create(&thread, NULL, get_and_signal, is_mended ? &thread : NULL);
    pthread_mutex_lock(&mutex);
    while (!is_there) pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    sink = got[0]; // race condition flags
    pthread_join(thread, NULL);
}

PASSIVE_KIND(an_atomic_flag_before_the_flush)
{
    atomic_int is_ready = 0;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
        GET(got, 0, 0); // race atomic
        if (is_mended) MPI_Win_flush_local(0, win);
        is_ready = 1;
        MPI_Win_flush_local(0, win);
    } else {
        while (!is_ready) usleep(100);
        sink = got[0]; // race atomic flags
    }
}

/* Each thread has its own buffer and cells, and any of their flushes may complete another's put. */
PASSIVE_KIND(threads_flush_side_by_side)
{
#pragma omp parallel num_threads(2)
    for (long step = 0, source[2]; step < 500; step++) {
        source[0] = source[1] = step;
        PUT(source, 0, 4 * rank + (is_mended ? 2 * omp_get_thread_num() : 0)); // race side_by_side twice
        MPI_Win_flush(0, win);
    }
}
