/* A profiler to preload, which hands each MPIX_Put_notify on, and tells of the first. */
#include <osc_ucx_notify.h>

int MPIX_Put_notify(const void *origin, MPI_Count origin_count, MPI_Datatype origin_type, int rank,
                    MPI_Aint displacement, MPI_Count count, MPI_Datatype type, int counter, MPI_Win win)
{
    static int has_told;
    int code = PMPIX_Put_notify(origin, origin_count, origin_type, rank, displacement, count, type, counter, win);
    if (!has_told++) printf("the profiler saw a put, with the code %d\n", code), fflush(stdout);
    return code;
}
