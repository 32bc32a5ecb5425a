/* Runs every kind, with its race or, given the argument "mended", without. */
#include "kind.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int rank;
MPI_Win win;
long *cells;
const long ones[CELLS] = {1, 1, 1, 1};

static struct {
    void (*run)(bool);
    bool is_passive;
} kinds[100];
static int kind_count;

void add_kind(void (*run)(bool), bool is_passive)
{
    kinds[kind_count].run = run;
    kinds[kind_count++].is_passive = is_passive;
}

void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

void stagger(void) { usleep(rank * 10000); }

MPI_Group group_of(int one, int other)
{
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, one == other ? 1 : 2, (int[]){one, other}, &group);
    MPI_Group_free(&world);
    return group;
}

int main(int argc, char **argv)
{
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int kind = 0; kind < kind_count; kind++) {
        MPI_Win_allocate(AT(CELLS), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
        memset(cells, 0, AT(CELLS));
        barrier();
        if (kinds[kind].is_passive) MPI_Win_lock_all(0, win);
        kinds[kind].run(argc > 1 && !strcmp(argv[1], "mended"));
        if (kinds[kind].is_passive) MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
    }
    MPI_Finalize();
}
