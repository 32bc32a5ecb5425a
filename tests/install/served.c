/* Adds to a counter from every rank, and prints who served the window: "ours", "stock" or "other".
 * Given /proc/self/maps, it first prints that. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, found, length;
    long *counter, one = 1, total = 0;
    char version[64], name[MPI_MAX_OBJECT_NAME];
    MPI_Win win;
    MPI_Info info;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_allocate(sizeof *counter, sizeof *counter, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &win);
    *counter = 0;
    MPI_Win_fence(0, win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get(&total, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_get_info(win, &info);
#if MPI_VERSION >= 4
    MPI_Info_get_string(info, "osc_ucx_version", &(int){sizeof version}, version, &found);
#else
    MPI_Info_get(info, "osc_ucx_version", sizeof version - 1, version, &found);
#endif
    MPI_Info_free(&info);
    MPI_Win_get_name(win, name, &length);
    FILE *maps = argc == 2 ? fopen(argv[1], "r") : NULL;
    for (int c; maps && (c = getc(maps)) != EOF;) putchar(c);
    if (rank == 0) puts(found ? "ours" : strncmp(name, "ucx", 3) == 0 ? "stock" : "other");
    MPI_Win_free(&win);
    MPI_Finalize();
    return total != size;
}
