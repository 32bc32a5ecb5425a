/* The calls of MPI-4.0 whose names end in _c, which Open MPI has from version 6 on. */
#include "data.h"
#include "observe.h"
#include "window.h"

#if MPI_VERSION >= 4

enum { CONSTRUCTORS = 13, INTS = 400 };
#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})

static MPI_Datatype construct(int which, MPI_Datatype item)
{
    const MPI_Count lengths[] = {2, 0, 3}, places[] = {9, 4, 1}, bytes[] = {300, 200, 16};
    const int distributions[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, blocks[] = {2, MPI_DISTRIBUTE_DFLT_DARG};
    const int order = which % 2 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, grid[] = {2, 3};
    MPI_Datatype type;
    switch (which) {
    case 0: MPI_Type_contiguous_c(7, item, &type); break;
    case 1: MPI_Type_vector_c(4, 2, 3, item, &type); break;
    case 2: MPI_Type_create_hvector_c(4, 2, 100, item, &type); break;
    case 3: MPI_Type_indexed_c(3, lengths, places, item, &type); break;
    case 4: MPI_Type_create_hindexed_c(3, lengths, bytes, item, &type); break;
    case 5: MPI_Type_create_indexed_block_c(3, 2, places, item, &type); break;
    case 6: MPI_Type_create_hindexed_block_c(3, 2, bytes, item, &type); break;
    case 7: MPI_Type_create_struct_c(3, lengths, bytes, (MPI_Datatype[]){item, MPI_INT, MPI_INT}, &type); break;
    case 8: MPI_Type_create_resized_c(item, 0, 40, &type); break;
    case 9:
    case 10: MPI_Type_create_subarray_c(2, COUNTS(5, 7), COUNTS(2, 3), COUNTS(1, 4), order, item, &type); break;
    default: MPI_Type_create_darray_c(6, 4, 2, COUNTS(7, 8), distributions, blocks, grid, order, item, &type);
    }
    MPI_Type_commit(&type);
    return type;
}

/* Each alone, around a type from a plain constructor, and inside one. The host's own unpacking is the model. */
TEST(every_constructor, .flavors = CREATE | ALLOCATE)
{
    struct window w = OPEN_WINDOW(INTS * sizeof(int));
    int *values = new_pattern(INTS * sizeof(int), 1), size;
    MPI_Datatype plain;
    MPI_Type_vector(2, 1, 2, MPI_INT, &plain);
    for (int which = 0; which < 3 * CONSTRUCTORS; which++) {
        int expected[INTS] = {0};
        MPI_Datatype type = construct(which / 3, which % 3 == 1 ? plain : MPI_INT), inner = type;
        doing("constructor %d, nesting %d", which / 3, which % 3);
        if (which % 3 == 2) {
            MPI_Type_contiguous(2, inner, &type);
            MPI_Type_commit(&type);
            MPI_Type_free(&inner);
        }
        MPI_Type_size(type, &size);
        MPI_Unpack(values, size, &(int){0}, expected, 1, type, MPI_COMM_SELF);
        memset(w.base, 0, w.bytes);
        begin_epoch(&w, FENCE, 1);
        MPI_Put_c(values, size / sizeof(int), MPI_INT, right, 0, 1, type, w.win);
        end_epoch(&w, FENCE, 1);
        CHECK_BYTES(w.base, expected, w.bytes);
        MPI_Type_free(&type);
    }
    MPI_Type_free(&plain);
    free(values);
    close_window(&w);
}

TEST(unit_past_4_gib, .ranks = 2)
{
    const MPI_Aint unit = 4 * GIB + 4;
    MPI_Aint bytes, answer = -1;
    char *base, *seen;
    MPI_Win win;
    MPI_Win_allocate_c(me == 1 ? unit + 1 : 8, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    check_served(win);
    MPI_Win_shared_query_c(win, me, &bytes, &answer, &seen);
    CHECK_EQ(answer, unit);
    MPI_Win_fence(0, win);
    if (me == 0) MPI_Put_c("x", 1, MPI_CHAR, 1, 1, 1, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    if (me == 1) CHECK(base[unit] == 'x' && base[4] == 0);
    MPI_Win_free(&win);
}

/* Each of these counts would fit the window if it wrapped, in 32 bits or when multiplied by the size of the type. */
TEST(counts_never_wrap, .flavors = EVERY_FLAVOR, .settings = "shm")
{
    const MPI_Count past_32_bits = (1LL << 32) + 1, past_64_bits = (1LL << 61) + 1;
    struct window w = OPEN_WINDOW(64);
    long value = 7, zeros[8] = {0};
    MPI_Datatype huge, pair;
    MPI_Type_contiguous_c(past_32_bits, MPI_LONG, &huge);
    MPI_Type_vector_c(2, 1, 2, MPI_LONG, &pair);
    MPI_Type_commit(&huge);
    MPI_Type_commit(&pair);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    const struct {
        MPI_Count count;
        MPI_Datatype type;
        int class;
    } tries[] = {
        {past_32_bits, MPI_LONG, MPI_ERR_RMA_RANGE},
        {1, huge, MPI_ERR_RMA_RANGE},
        {past_32_bits, pair, MPI_ERR_RMA_RANGE},
        {past_64_bits, MPI_LONG, MPI_ERR_COUNT},
        {1LL << 29, huge, MPI_ERR_COUNT},
        {past_64_bits, pair, MPI_ERR_COUNT},
    };
    begin_epoch(&w, LOCK_SHARED, 1);
    for (int i = 0; i < LENGTH(tries); i++) {
        const MPI_Count n = tries[i].count, to = at(&w, right, 0);
        const MPI_Datatype type = tries[i].type;
        const int class = tries[i].class;
        doing("try %d", i);
        REFUSED(class, MPI_Put_c(&value, n, type, right, to, n, type, w.win));
        REFUSED(class, MPI_Get_c(&value, n, type, right, to, n, type, w.win));
        REFUSED(class, MPI_Accumulate_c(&value, n, type, right, to, n, type, MPI_SUM, w.win));
        REFUSED(class, MPI_Get_accumulate_c(&value, n, type, zeros, n, type, right, to, n, type, MPI_SUM, w.win));
    }
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(value, 7);
    CHECK_BYTES(w.base, zeros, sizeof zeros);
    MPI_Type_free(&huge);
    MPI_Type_free(&pair);
    close_window(&w);
}

/* Only a byte in each MiB is marked, so that pages which nothing writes need no memory. */
TEST(more_than_2_to_the_32_elements, .flavors = CREATE | ALLOCATE, .ranks = 2, .settings = "shm tcp", .seconds = 600,
     .slow = true)
{
    const MPI_Count count = 4 * GIB + 9;
    struct window w = OPEN_WINDOW(me == 1 ? count : 0, .untouched = true);
    uint8_t *local = calloc(me == 0 ? count : 1, 1), *exposed = w.base;
    CHECK(local != NULL);
    for (MPI_Count i = count - 1; me == 0 && i >= 0; i -= MIB - 1) local[i] = 1 + i % 100;
    MPI_Win_fence(0, w.win);
    if (me == 0) MPI_Put_c(local, count, MPI_UINT8_T, 1, 0, count, MPI_UINT8_T, w.win);
    MPI_Win_fence(0, w.win);
    if (me == 0) MPI_Accumulate_c(local, count, MPI_UINT8_T, 1, 0, count, MPI_UINT8_T, MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    if (me == 0) MPI_Get_c(local, count, MPI_UINT8_T, 1, 0, count, MPI_UINT8_T, w.win);
    MPI_Win_fence(0, w.win);
    for (MPI_Count i = count - 1; i >= 0; i -= MIB - 1) CHECK_EQ((me == 0 ? local : exposed)[i], 2 * (1 + i % 100));
    free(local);
    close_window(&w);
}

#endif
