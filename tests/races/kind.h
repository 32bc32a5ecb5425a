/* Kinds of race for the checker, each with its mended twin. A job runs all of them on three ranks.
 *
 * A comment "race NAME" marks each of the two lines that a finding must name. "twice" marks a line that races with
 * itself, and "plain" or "flags" one that counts only in a build without or with the checker's flags. */
#pragma once
#include <mpi.h>
#include <stdbool.h>

enum { CELLS = 64 };

extern int rank;
/* Each kind gets a new window, with a unit of one byte, and cells that are all zero. */
extern MPI_Win win;
extern long *cells;

#define AT(cell) ((MPI_Aint)((cell) * sizeof(long)))
#define PUT(from, target, cell) MPI_Put(from, 2, MPI_LONG, target, AT(cell), 2, MPI_LONG, win)
#define GET(to, target, cell) MPI_Get(to, 2, MPI_LONG, target, AT(cell), 2, MPI_LONG, win)
#define APPLY(from, op, target, cell) MPI_Accumulate(from, 1, MPI_LONG, target, AT(cell), 1, MPI_LONG, op, win)

extern const long ones[CELLS];

void add_kind(void (*run)(bool is_mended), bool is_passive);
void barrier(void);
/* Makes the ranks run in their order, by nothing that orders them for MPI. */
void stagger(void);
MPI_Group group_of(int one, int other);

#define KIND_IN(is_passive, name)                                                            \
    static void name(bool is_mended);                                                        \
    __attribute__((constructor)) static void add_##name(void) { add_kind(name, is_passive); } \
    static void name(bool is_mended)

/* A kind that opens its own epochs, and one that runs inside MPI_Win_lock_all. */
#define KIND(name) KIND_IN(false, name)
#define PASSIVE_KIND(name) KIND_IN(true, name)
