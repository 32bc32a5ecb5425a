/* Every predefined datatype with every operation that MPI allows on it, against the host's own reductions. */
#include <math.h>

#include "data.h"
#include "window.h"

enum { LONGEST = 131, SLOT = (LONGEST + 2) * 32, MAX_SLOTS = 64 };

/* One transfer, in a slot of its own with an untouched element on either side. */
struct reduction {
    const struct operation *operation;
    enum call call;
    int count;
};

static _Alignas(32) char origins[MAX_SLOTS][SLOT], results[MAX_SLOTS][SLOT], expected[SLOT], operand[SLOT];

static void fill_slot(void *slot, const struct element *element, uint64_t seed)
{
    memset(slot, 0x5a, SLOT);
    fill_elements(slot, element, LONGEST + 2, seed);
}

static void check_slot(void *slot, const struct element *element)
{
    clear_unused_bytes(slot, element, LONGEST + 2);
    clear_unused_bytes(expected, element, LONGEST + 2);
    CHECK_BYTES(slot, expected, SLOT);
}

static int plan_reductions(struct reduction *planned, const struct element *element)
{
    int count = 0;
    for (const struct operation *o = operations; o < operations + operation_count; o++) {
        if (!(o->families & element->family)) continue;
        planned[count++] = (struct reduction){o, FETCH_AND_OP, 1};
        planned[count++] = (struct reduction){o, GET_ACCUMULATE, LONGEST};
        if (o->op == MPI_NO_OP) continue;
        planned[count++] = (struct reduction){o, ACCUMULATE, 1};
        planned[count++] = (struct reduction){o, ACCUMULATE, 37};
    }
    return count;
}

static void check_reduction(const struct reduction *reduction, int slot, char *target, const struct element *element)
{
    MPI_Aint extent = extent_of(element->type);
    doing("%s of %d %s with %s", call_names[reduction->call], reduction->count, element->name,
          reduction->operation->name);
    fill_slot(expected, element, 3 * slot);
    fill_slot(operand, element, 3 * slot + 1);
    model_reduce(operand, expected + extent, element, reduction->count, reduction->operation->op);
    check_slot(target, element);
    fill_slot(expected, element, 3 * slot + 2);
    fill_slot(operand, element, 3 * slot);
    if (fetches(reduction->call)) model_reduce(operand + extent, expected, element, reduction->count, MPI_REPLACE);
    check_slot(results[slot], element);
}

static void try_element(const struct window *w, const struct element *element, int shift)
{
    struct reduction planned[MAX_SLOTS];
    int count = plan_reductions(planned, element), target = (me + shift) % ranks;
    char (*slots)[SLOT] = w->base;
    doing("%s", element->name);
    for (int slot = 0; slot < count; slot++) {
        fill_slot(slots[slot], element, 3 * slot);
        fill_slot(origins[slot], element, 3 * slot + 1);
        fill_slot(results[slot], element, 3 * slot + 2);
    }
    begin_epoch(w, FENCE, shift);
    for (int slot = 0; slot < count; slot++) {
        MPI_Aint where = at(w, target, slot * SLOT + extent_of(element->type));
        struct transfer t = plain_transfer(planned[slot].call, origins[slot], results[slot], planned[slot].count,
                                           element->type, target, where);
        t.op = planned[slot].operation->op;
        perform(&t, w->win);
    }
    end_epoch(w, FENCE, shift);
    for (int slot = 0; slot < count; slot++) check_reduction(&planned[slot], slot, slots[slot], element);
}

static void try_every_element(const char *info)
{
    struct window w = OPEN_WINDOW(MAX_SLOTS * SLOT, .info = info);
    for (int i = 0; i < element_count; i++) try_element(&w, &elements[i], 1);
    close_window(&w);
}

TEST(every_type_and_operation, .flavors = EVERY_FLAVOR) { try_every_element(NULL); }
TEST(every_type_with_single_intrinsic, .flavors = CREATE | ALLOCATE, .ranks = 2)
{
    try_every_element("acc_single_intrinsic=true");
}

#ifdef MPI_COMPLEX16
TEST(parameterised_fortran_types, .flavors = CREATE | ALLOCATE)
{
    struct element kinds[] = {*element_of(MPI_INTEGER4), *element_of(MPI_INTEGER8), *element_of(MPI_REAL4),
                              *element_of(MPI_REAL8), *element_of(MPI_COMPLEX16)};
    for (int i = 0; i < LENGTH(kinds); i++) kinds[i].model = kinds[i].type;
    MPI_Type_create_f90_integer(9, &kinds[0].type);
    MPI_Type_create_f90_integer(18, &kinds[1].type);
    MPI_Type_create_f90_real(6, MPI_UNDEFINED, &kinds[2].type);
    MPI_Type_create_f90_real(15, MPI_UNDEFINED, &kinds[3].type);
    MPI_Type_create_f90_complex(15, MPI_UNDEFINED, &kinds[4].type);
    struct window w = OPEN_WINDOW(MAX_SLOTS * SLOT);
    for (int i = 0; i < LENGTH(kinds); i++) try_element(&w, &kinds[i], 1);
    close_window(&w);
}
#endif

static void try_swaps(const struct window *w, const struct element *element)
{
    const struct field field = element->fields[0];
    const long before = field.kind == TRUTH ? 1 : -2, fresh = field.kind == TRUTH ? 0 : 99;
    /* The wrong guess differs from the value in its highest byte only. */
    const long wrong = field.kind == TRUTH ? 0 : before ^ 1L << (8 * field.bytes - 2);
    long values[3] = {0}, old[2] = {0};
    doing("%s", element->name);
    store_number(&values[0], field, before);
    store_number(&values[1], field, wrong);
    store_number(&values[2], field, fresh);
    for (int i = 0; i < 4; i++) store_number((char *)w->base + i * field.bytes, field, before);
    memcpy(expected, w->base, w->bytes);
    store_number(expected + field.bytes, field, fresh);
    begin_epoch(w, FENCE, 1);
    for (int i = 0; i < 2; i++)
        MPI_Compare_and_swap(&values[2], &values[i], &old[i], element->type, right, at(w, right, (1 + i) * field.bytes),
                             w->win);
    end_epoch(w, FENCE, 1);
    CHECK_EQ(old[0], values[0]);
    CHECK_EQ(old[1], values[0]);
    CHECK_BYTES(w->base, expected, w->bytes);
}

TEST(compare_and_swap_on_every_type, .flavors = EVERY_FLAVOR)
{
    for (int intrinsic = 0; intrinsic < 2; intrinsic++) {
        struct window w = OPEN_WINDOW(64, .info = intrinsic ? "acc_single_intrinsic=true" : NULL);
        for (int i = 0; i < element_count; i++)
            if (elements[i].family & (C_INTEGER | OTHER_INTEGER | LOGICAL | BYTE)) try_swaps(&w, &elements[i]);
        close_window(&w);
    }
}

TEST(unaligned_elements, .flavors = EVERY_FLAVOR)
{
    enum { COUNT = 21 };
    struct window w = OPEN_WINDOW(8 * (COUNT + 1), .info = "acc_single_intrinsic=true");
    for (int offset = 1; offset < 8; offset++) {
        long values[COUNT], old = -1;
        for (int i = 0; i < COUNT; i++) values[i] = 0x0101010101010101 * (i + 1);
        memcpy(origins[0] + 3, values, sizeof values);
        memset(w.base, 0, w.bytes);
        begin_epoch(&w, FENCE, 1);
        MPI_Accumulate(origins[0] + 3, COUNT, MPI_LONG, right, at(&w, right, offset), COUNT, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_fence(0, w.win);
        MPI_Fetch_and_op(origins[0] + 3, &old, MPI_LONG, right, at(&w, right, offset), MPI_SUM, w.win);
        end_epoch(&w, FENCE, 1);
        CHECK_EQ(old, values[0]);
        values[0] *= 2;
        CHECK_BYTES((char *)w.base + offset, values, sizeof values);
    }
    close_window(&w);
}

TEST(floating_point_extremes, .flavors = CREATE | ALLOCATE)
{
    const double before[] = {INFINITY, 1e308, 5e-324, -0.0, 0.1, 1}, added[] = {-1, 1e308, 5e-324, -0.0, 0.2, 0x1p-53};
    const long double wide_before = 1, wide_added = 0x1p-60L;
    struct window w = OPEN_WINDOW(64);
    long double *wide = (long double *)w.base + 3;
    memcpy(w.base, before, sizeof before);
    *wide = wide_before;
    begin_epoch(&w, FENCE, 1);
    MPI_Accumulate(added, LENGTH(added), MPI_DOUBLE, right, at(&w, right, 0), LENGTH(added), MPI_DOUBLE, MPI_SUM,
                   w.win);
    MPI_Accumulate(&wide_added, 1, MPI_LONG_DOUBLE, right, at(&w, right, 48), 1, MPI_LONG_DOUBLE, MPI_SUM, w.win);
    end_epoch(&w, FENCE, 1);
    for (int i = 0; i < LENGTH(added); i++)
        CHECK_BYTES((double *)w.base + i, &(double){before[i] + added[i]}, sizeof(double));
    CHECK_EQ(*wide, wide_before + wide_added);
    close_window(&w);
}
