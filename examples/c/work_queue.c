/* Dynamic load balancing: ranks draw tasks from a counter on rank 0 and add their results to a total there.
 * The tasks are slices of an integral whose value is pi.
 *
 *     mpicc work_queue.c -o work_queue -lm && scripts/mpirun -n 2 ./work_queue */
#include <math.h>
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { OWNER = 0, TASKS = 1000, POINTS_PER_TASK = 1000 };

typedef struct {
    int64_t next_task, tasks_done;
    double total;
} ledger;

static double integrate_slice(int64_t task) {
    const double width = 1.0 / TASKS / POINTS_PER_TASK;
    double area = 0;
    for (int i = 0; i < POINTS_PER_TASK; i++) {
        double x = (task * POINTS_PER_TASK + i + 0.5) * width;
        area += 4 / (1 + x * x) * width;
    }
    return area;
}

static void work(MPI_Win win) {
    const int64_t one = 1;
    MPI_Win_lock_all(0, win);
    for (;;) {
        int64_t task;
        MPI_Fetch_and_op(&one, &task, MPI_INT64_T, OWNER, offsetof(ledger, next_task), MPI_SUM, win);
        MPI_Win_flush(OWNER, win);
        if (task >= TASKS) break;
        double area = integrate_slice(task);
        MPI_Accumulate(&area, 1, MPI_DOUBLE, OWNER, offsetof(ledger, total), 1, MPI_DOUBLE, MPI_SUM, win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, OWNER, offsetof(ledger, tasks_done), 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_flush_local(OWNER, win); /* `area` is about to go out of scope */
    }
    MPI_Win_unlock_all(win);
}

static int served_by_osc_ucx(MPI_Win win) {
    char version[64];
    int found;
    MPI_Info info;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "osc_ucx_version", sizeof version - 1, version, &found);
    MPI_Info_free(&info);
    if (!found) fprintf(stderr, "another component serves the window\n");
    return found;
}

int main(int argc, char **argv) {
    int rank;
    ledger *mine, result;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(sizeof *mine, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    *mine = (ledger){0};
    MPI_Win_unlock(rank, win);
    MPI_Barrier(MPI_COMM_WORLD);

    work(win);

    MPI_Win_fence(0, win);
    MPI_Get(&result, sizeof result, MPI_BYTE, OWNER, 0, sizeof result, MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    int right = served_by_osc_ucx(win) && result.tasks_done == TASKS && fabs(result.total - M_PI) < 1e-10;
    if (rank == OWNER) printf("%ld tasks give pi = %.12f\n", (long)result.tasks_done, result.total);
    MPI_Win_free(&win);
    MPI_Finalize();
    return !right;
}
