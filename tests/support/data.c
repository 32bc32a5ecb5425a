#include "data.h"

#include <float.h>

/* clang-format off */
#define INTEGER(TYPE, FAMILY, C) {#TYPE, TYPE, FAMILY, {{BITS, sizeof(C), 0}}}
#define MODELLED(TYPE, FAMILY, MODEL) {#TYPE, TYPE, FAMILY, {{BITS, 8, 0}}, MODEL}
#define FLOAT(TYPE, C) {#TYPE, TYPE, FLOATING, {{REAL, sizeof(C), 0}}}
#define BOOLEAN(TYPE, C) {#TYPE, TYPE, LOGICAL, {{TRUTH, sizeof(C), 0}}}
#define TWO_REALS(TYPE, FAMILY, C) {#TYPE, TYPE, FAMILY, {{REAL, sizeof(C), 0}, {REAL, sizeof(C), sizeof(C)}}}
#define LOCATED(TYPE, KIND, C) {#TYPE, TYPE, PAIR, {{KIND, sizeof(C), 0}, {SMALL, sizeof(int), (sizeof(C) + 3) / 4 * 4}}}
#define OPERATION(OP, FAMILIES) {#OP, OP, FAMILIES}
/* clang-format on */

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

const struct element elements[] = {
    INTEGER(MPI_SIGNED_CHAR, C_INTEGER, char),
    INTEGER(MPI_UNSIGNED_CHAR, C_INTEGER, char),
    INTEGER(MPI_SHORT, C_INTEGER, short),
    INTEGER(MPI_UNSIGNED_SHORT, C_INTEGER, short),
    INTEGER(MPI_INT, C_INTEGER, int),
    INTEGER(MPI_UNSIGNED, C_INTEGER, int),
    INTEGER(MPI_LONG, C_INTEGER, long),
    MODELLED(MPI_UNSIGNED_LONG, C_INTEGER, MPI_UINT64_T),
    INTEGER(MPI_LONG_LONG, C_INTEGER, long long),
    INTEGER(MPI_UNSIGNED_LONG_LONG, C_INTEGER, long long),
    INTEGER(MPI_INT8_T, C_INTEGER, int8_t),
    INTEGER(MPI_UINT8_T, C_INTEGER, int8_t),
    INTEGER(MPI_INT16_T, C_INTEGER, int16_t),
    INTEGER(MPI_UINT16_T, C_INTEGER, int16_t),
    INTEGER(MPI_INT32_T, C_INTEGER, int32_t),
    INTEGER(MPI_UINT32_T, C_INTEGER, int32_t),
    INTEGER(MPI_INT64_T, C_INTEGER, int64_t),
    INTEGER(MPI_UINT64_T, C_INTEGER, int64_t),
    INTEGER(MPI_AINT, OTHER_INTEGER, MPI_Aint),
    INTEGER(MPI_COUNT, OTHER_INTEGER, MPI_Count),
    MODELLED(MPI_OFFSET, OTHER_INTEGER, MPI_INT64_T),
    INTEGER(MPI_BYTE, BYTE, char),
    INTEGER(MPI_CHAR, TEXT, char),
    INTEGER(MPI_WCHAR, TEXT, wchar_t),
    FLOAT(MPI_FLOAT, float),
    FLOAT(MPI_DOUBLE, double),
    FLOAT(MPI_LONG_DOUBLE, long double),
    BOOLEAN(MPI_C_BOOL, bool),
    BOOLEAN(MPI_CXX_BOOL, bool),
    TWO_REALS(MPI_C_FLOAT_COMPLEX, COMPLEX, float),
    TWO_REALS(MPI_C_DOUBLE_COMPLEX, COMPLEX, double),
    TWO_REALS(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, long double),
    TWO_REALS(MPI_CXX_FLOAT_COMPLEX, COMPLEX, float),
    TWO_REALS(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, double),
    TWO_REALS(MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, long double),
    LOCATED(MPI_FLOAT_INT, REAL, float),
    LOCATED(MPI_DOUBLE_INT, REAL, double),
    LOCATED(MPI_LONG_DOUBLE_INT, REAL, long double),
    LOCATED(MPI_SHORT_INT, SMALL, short),
    LOCATED(MPI_2INT, SMALL, int),
    LOCATED(MPI_LONG_INT, SMALL, long),
#ifdef MPI_INTEGER8 /* In an Open MPI without Fortran, these are missing or have no size. */
    INTEGER(MPI_INTEGER, OTHER_INTEGER, int),
    INTEGER(MPI_INTEGER1, OTHER_INTEGER, int8_t),
    INTEGER(MPI_INTEGER2, OTHER_INTEGER, int16_t),
    INTEGER(MPI_INTEGER4, OTHER_INTEGER, int32_t),
    INTEGER(MPI_INTEGER8, OTHER_INTEGER, int64_t),
    INTEGER(MPI_CHARACTER, TEXT, char),
    FLOAT(MPI_REAL, float),
    FLOAT(MPI_DOUBLE_PRECISION, double),
    FLOAT(MPI_REAL4, float),
    FLOAT(MPI_REAL8, double),
    BOOLEAN(MPI_LOGICAL, int),
    TWO_REALS(MPI_COMPLEX, COMPLEX, float),
    TWO_REALS(MPI_DOUBLE_COMPLEX, COMPLEX, double),
    TWO_REALS(MPI_COMPLEX8, COMPLEX, float),
    TWO_REALS(MPI_COMPLEX16, COMPLEX, double),
    LOCATED(MPI_2INTEGER, SMALL, int),
    TWO_REALS(MPI_2REAL, PAIR, float),
    TWO_REALS(MPI_2DOUBLE_PRECISION, PAIR, double),
#endif
};
const int element_count = LENGTH(elements);

enum { INTEGERS = C_INTEGER | OTHER_INTEGER };

const struct operation operations[] = {
    OPERATION(MPI_SUM, INTEGERS | FLOATING | COMPLEX),
    OPERATION(MPI_PROD, INTEGERS | FLOATING | COMPLEX),
    OPERATION(MPI_MAX, INTEGERS | FLOATING),
    OPERATION(MPI_MIN, INTEGERS | FLOATING),
    OPERATION(MPI_LAND, C_INTEGER | LOGICAL),
    OPERATION(MPI_LOR, C_INTEGER | LOGICAL),
    OPERATION(MPI_LXOR, C_INTEGER | LOGICAL),
    OPERATION(MPI_BAND, INTEGERS | BYTE),
    OPERATION(MPI_BOR, INTEGERS | BYTE),
    OPERATION(MPI_BXOR, INTEGERS | BYTE),
    OPERATION(MPI_MAXLOC, PAIR),
    OPERATION(MPI_MINLOC, PAIR),
    OPERATION(MPI_REPLACE, ~0),
    OPERATION(MPI_NO_OP, ~0),
};
const int operation_count = LENGTH(operations);

uint64_t next_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return mixed ^ mixed >> 32;
}

void fill_pattern(void *buffer, size_t bytes, uint64_t seed)
{
    uint64_t state = next_random(&seed), word;
    char *next = buffer;
    for (; bytes >= sizeof word; bytes -= sizeof word, next += sizeof word) {
        word = next_random(&state);
        memcpy(next, &word, sizeof word);
    }
    word = next_random(&state);
    if (bytes) memcpy(next, &word, bytes);
}

void *new_pattern(size_t bytes, uint64_t seed)
{
    void *buffer = malloc(bytes + 1);
    CHECK(buffer != NULL);
    fill_pattern(buffer, bytes, seed);
    return buffer;
}

const struct element *element_of(MPI_Datatype type)
{
    for (int i = 0; i < element_count; i++)
        if (elements[i].type == type) return &elements[i];
    FAIL("not a listed datatype");
}

MPI_Aint extent_of(MPI_Datatype type)
{
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

#define STORE_AS(C) memcpy(address, &(C){value}, sizeof(C))

void store_number(void *address, struct field field, long value)
{
    if (field.kind == REAL && field.bytes == sizeof(float)) STORE_AS(float);
    else if (field.kind == REAL && field.bytes == sizeof(double)) STORE_AS(double);
    else if (field.kind == REAL) STORE_AS(long double);
    else if (field.bytes == 1) STORE_AS(int8_t);
    else if (field.bytes == 2) STORE_AS(int16_t);
    else if (field.bytes == 4) STORE_AS(int32_t);
    else STORE_AS(int64_t);
}

/* Zeros test the logical operations, and a narrow range gives the ties of MAXLOC and MINLOC. */
static long random_value(struct field field, uint64_t bits)
{
    static const long small[8] = {-7, -3, -2, -1, 1, 2, 5, 11};
    if (field.kind == BITS) return bits >> 20 & 3 ? (long)bits : 0;
    return field.kind == TRUTH ? (long)(bits & 1) : small[bits & 7];
}

void fill_elements(void *buffer, const struct element *element, long count, uint64_t seed)
{
    uint64_t state = next_random(&seed);
    MPI_Aint extent = extent_of(element->type);
    for (long i = 0; i < count; i++)
        for (const struct field *field = element->fields; field < element->fields + 2 && field->kind; field++)
            store_number((char *)buffer + i * extent + field->offset, *field,
                         random_value(*field, next_random(&state)));
}

void model_reduce(const void *origin, void *target, const struct element *element, int count, MPI_Op op)
{
    if (op == MPI_REPLACE)
        MPI_Sendrecv(origin, count, element->type, 0, 0, target, count, element->type, 0, 0, MPI_COMM_SELF,
                     MPI_STATUS_IGNORE);
    else if (op != MPI_NO_OP)
        MPI_Reduce_local(origin, target, count, element->model ? element->model : element->type, op);
}

void clear_unused_bytes(void *buffer, const struct element *element, long count)
{
    const int used = LDBL_MANT_DIG == 64 ? 10 : sizeof(long double);
    MPI_Aint extent = extent_of(element->type);
    for (const struct field *field = element->fields; field < element->fields + 2; field++)
        for (long i = 0; field->kind == REAL && field->bytes > used && i < count; i++)
            memset((char *)buffer + i * extent + field->offset + used, 0, field->bytes - used);
}
