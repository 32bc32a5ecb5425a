/* For LD_PRELOAD: makes rank 1 greet the others as another version of the component would. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

int PMPI_Allgather(const void *mine, int count, MPI_Datatype type, void *all, int each, MPI_Datatype all_type,
                   MPI_Comm comm)
{
    static const char label[] = "protocol ";
    __typeof__(&PMPI_Allgather) real = dlsym(RTLD_NEXT, "PMPI_Allgather");
    int rank;
    PMPI_Comm_rank(comm, &rank);
    char *version = rank == 1 && type == MPI_BYTE ? memmem(mine, count, label, strlen(label)) : NULL;
    if (version) version[strlen(label)] = 'X';
    return real(mine, count, type, all, each, all_type, comm);
}
