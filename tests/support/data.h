/* Test data: seeded random numbers, byte patterns, and values of every predefined datatype. */
#ifndef DATA_H
#define DATA_H

#include "harness.h"

uint64_t next_random(uint64_t *state);
static inline long random_below(uint64_t *state, long limit) { return next_random(state) % limit; }

void fill_pattern(void *buffer, size_t bytes, uint64_t seed);
/* Fresh memory that holds the pattern. */
void *new_pattern(size_t bytes, uint64_t seed);

#define CHECK_PATTERN(buffer, bytes, seed)         \
    do {                                           \
        void *pattern_ = new_pattern(bytes, seed); \
        CHECK_BYTES(buffer, pattern_, bytes);      \
        free(pattern_);                            \
    } while (0)

/* MPI's groups of datatypes, which decide the operations allowed. */
enum family {
    C_INTEGER = 1,
    OTHER_INTEGER = 2,
    FLOATING = 4,
    LOGICAL = 8,
    COMPLEX = 16,
    BYTE = 32,
    PAIR = 64,
    TEXT = 128
};

struct field {
    enum { NO_FIELD, BITS, SMALL, TRUTH, REAL } kind;
    int bytes, offset;
};

struct element {
    const char *name;
    MPI_Datatype type;
    enum family family;
    struct field fields[2];
    MPI_Datatype model; /* what MPI_Reduce_local is given, where the host reduces `type` with the wrong sign */
};

struct operation {
    const char *name;
    MPI_Op op;
    int families;
};

extern const struct element elements[];
extern const struct operation operations[];
extern const int element_count, operation_count;

const struct element *element_of(MPI_Datatype type);
MPI_Aint extent_of(MPI_Datatype type);
void store_number(void *address, struct field field, long value);
/* Random values whose sums and products are exact. Padding is left alone. */
void fill_elements(void *buffer, const struct element *element, long count, uint64_t seed);
/* target = target OP origin, by the host's own reductions. */
void model_reduce(const void *origin, void *target, const struct element *element, int count, MPI_Op op);
/* Zeroes the bytes of each long double that hold no value, so that arrays can be compared as bytes. */
void clear_unused_bytes(void *buffer, const struct element *element, long count);

#endif
