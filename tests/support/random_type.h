/* Random derived datatypes, and memory to lay them over. */
#ifndef RANDOM_TYPE_H
#define RANDOM_TYPE_H

#include "window.h"

/* COUNT of a committed type, over a span of memory whose first byte is LOWEST bytes from the buffer address. */
struct layout {
    int count;
    MPI_Datatype type;
    MPI_Aint lowest, span;
};

struct layout layout_of(int count, MPI_Datatype type);
/* Exactly LENGTH elements of BASE, no two in the same place, over at most 4 times their extent and 4 KiB. */
struct layout random_layout(uint64_t *state, MPI_Datatype base, int length);
/* Frees TYPE unless it is predefined. */
void release_type(MPI_Datatype *type);

static inline struct buffer lay_over(void *span, struct layout layout)
{
    return (struct buffer){(void *)((uintptr_t)span - layout.lowest), layout.count, layout.type};
}

/* Copies between two layouts of the same elements, by MPI_Pack and MPI_Unpack. */
void model_copy(struct buffer from, struct buffer to);

#endif
