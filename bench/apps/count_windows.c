/* Preloaded into an unmodified application. At MPI_Finalize each rank prints "windows: N made, M served by osc-ucx". */
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>

static atomic_int made, served;

static int count(int status, const MPI_Win *win) {
    char version[64];
    int found;
    MPI_Info info;
    if (status != MPI_SUCCESS) return status;
    PMPI_Win_get_info(*win, &info);
    PMPI_Info_get(info, "osc_ucx_version", sizeof version - 1, version, &found);
    PMPI_Info_free(&info);
    made++;
    served += found != 0;
    return status;
}

int MPI_Win_create(void *base, MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *win) {
    return count(PMPI_Win_create(base, size, unit, info, comm, win), win);
}

int MPI_Win_allocate(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win) {
    return count(PMPI_Win_allocate(size, unit, info, comm, base, win), win);
}

int MPI_Win_allocate_shared(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win) {
    return count(PMPI_Win_allocate_shared(size, unit, info, comm, base, win), win);
}

int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win) {
    return count(PMPI_Win_create_dynamic(info, comm, win), win);
}

int MPI_Finalize(void) {
    fprintf(stderr, "windows: %d made, %d served by osc-ucx\n", made, served);
    return PMPI_Finalize();
}
