/* What the programs for the software adapter share. Their first argument is "ours" or "stock". */
#ifndef FABRIC_H
#define FABRIC_H
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define CHECK_EQ(actual, expected) check_equal(#actual, actual, expected)

static inline void check_equal(const char *what, double actual, double expected) {
    if (actual == expected) return;
    fprintf(stderr, "%s is %g, not %g\n", what, actual, expected);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static inline void check_component(MPI_Win win, int is_ours) {
    MPI_Info info;
    char version[64];
    int has_version;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "osc_ucx_version", sizeof version - 1, version, &has_version);
    MPI_Info_free(&info);
    CHECK_EQ(!!has_version, is_ours);
}

/* A rank that has nothing to do leaves the cores to the others. */
static inline void sleepy_barrier(MPI_Comm comm) {
    MPI_Request request;
    MPI_Ibarrier(comm, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) usleep(1000);
}
#endif
