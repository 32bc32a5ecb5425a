/* For LD_PRELOAD under programs from elsewhere: ends the job if another component serves any of its windows.
 * It creates the file that REQUIRE_COMPONENT_MARK names at a checked window, to show that it has taken effect. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int require_component(int code, const MPI_Win *win)
{
    MPI_Info info;
    int length, found;
    if (code != MPI_SUCCESS) return code;
    PMPI_Win_get_info(*win, &info);
    PMPI_Info_get_valuelen(info, "osc_ucx_version", &length, &found);
    PMPI_Info_free(&info);
    if (!found) {
        fputs("another component serves the window: it has no osc_ucx_version\n", stderr);
        abort();
    }
    const char *mark = getenv("REQUIRE_COMPONENT_MARK");
    if (mark && access(mark, F_OK) != 0) close(creat(mark, 0600));
    return code;
}

int MPI_Win_create(void *base, MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return require_component(PMPI_Win_create(base, size, unit, info, comm, win), win);
}

int MPI_Win_allocate(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    return require_component(PMPI_Win_allocate(size, unit, info, comm, base, win), win);
}

int MPI_Win_allocate_shared(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    return require_component(PMPI_Win_allocate_shared(size, unit, info, comm, base, win), win);
}

int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return require_component(PMPI_Win_create_dynamic(info, comm, win), win);
}
