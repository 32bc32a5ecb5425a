/* What programs have compiled in that were built before the MPIX_ calls had a library. Never adapt this file. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

struct transfer {
    struct {
        const void *address;
        int64_t count;
        MPI_Datatype datatype;
    } origin, result;
    int rank;
    int64_t displacement, count;
    MPI_Datatype datatype;
    MPI_Op op;
    int counter, has_request;
    MPI_Request *request;
};

struct table {
    int (*serves)(MPI_Win);
    int (*put)(MPI_Win, const struct transfer *);
    void *get, *accumulate, *get_accumulate;
    int (*set_num)(MPI_Win, int);
    void *get_num, *get_value, *reset_value;
    int (*wait_value)(MPI_Win, int, MPI_Count);
};

int main(void)
{
    int me, *cells, value = 42;
    MPI_Win win;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
    const struct table *table = dlsym(dlopen(NULL, RTLD_LAZY), "osc_ucx_notify_1");
    if (!table || !table->serves(win)) return 1;
    struct transfer put = {{&value, 1, MPI_INT}, {NULL, 0, MPI_DATATYPE_NULL}, 1 - me, 1, 1, MPI_INT,
                           MPI_OP_NULL, 2, 0, NULL};
    table->set_num(win, 3);
    MPI_Win_lock_all(0, win);
    table->put(win, &put);
    table->wait_value(win, 2, 1);
    printf("got %d\n", cells[1]);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
