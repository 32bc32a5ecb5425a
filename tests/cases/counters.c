/* Accumulate-class calls are atomic against each other under contention, and keep their order. */
#include "data.h"
#include "window.h"

enum { CELL = 32, AREA = 96 };

static void add_one_by_swapping(const struct window *w, const struct element *element, int target)
{
    long seen = 0, guess, next; /* little-endian: the low bytes are the narrow value */
    do {
        guess = seen;
        next = guess + 1;
        MPI_Compare_and_swap(&next, &guess, &seen, element->type, target, at(w, target, CELL), w->win);
        MPI_Win_flush(target, w->win);
    } while (seen != guess);
}

static void contend_by_every_call(const struct window *w, const struct element *element, int target)
{
    static const enum call calls[] = {ACCUMULATE,  FETCH_AND_OP,    GET_ACCUMULATE,
                                      RACCUMULATE, RGET_ACCUMULATE, COMPARE_AND_SWAP};
    long double one, old;
    char expected[AREA];
    long round;
    doing("%s at rank %d", element->name, target);
    store_number(&one, element->fields[0], 1);
    fill_pattern(w->base, AREA, 1);
    store_number((char *)w->base + CELL, element->fields[0], 0);
    begin_epoch(w, LOCK_ALL, 0);
    for (round = 0; contending(round); round++) {
        enum call call = calls[(round + me) % (LENGTH(calls) - (element->family == FLOATING))];
        struct transfer t = plain_transfer(call, &one, &old, 1, element->type, target, at(w, target, CELL));
        if (call == COMPARE_AND_SWAP) add_one_by_swapping(w, element, target);
        else perform(&t, w->win);
        if (fetches(call)) MPI_Win_flush_local(target, w->win);
    }
    end_epoch(w, LOCK_ALL, 0);
    long total = sum_over_ranks(round);
    fill_pattern(expected, AREA, 1);
    store_number(expected + CELL, element->fields[0], me == target ? total : 0);
    CHECK_BYTES(w->base, expected, AREA);
}

static void contend_on_every_width(const char *info)
{
    const MPI_Datatype types[] = {MPI_INT8_T, MPI_UINT16_T, MPI_INT32_T, MPI_INT64_T, MPI_FLOAT, MPI_DOUBLE};
    struct window w = OPEN_WINDOW(AREA, .info = info);
    for (int i = 0; i < LENGTH(types); i++) contend_by_every_call(&w, element_of(types[i]), i % ranks);
    close_window(&w);
}

TEST(every_call_at_once, .flavors = EVERY_FLAVOR) { contend_on_every_width(NULL); }
TEST(every_call_with_single_intrinsic, .flavors = CREATE | ALLOCATE)
{
    contend_on_every_width("acc_single_intrinsic=true");
}

TEST(single_intrinsic_on_one_rank_only, .flavors = ALLOCATE, .min_ranks = 2, .settings = "shm rdma-shm")
{
    contend_on_every_width(me == 0 ? "acc_single_intrinsic=true" : NULL);
}

/* Rank 0 steps a word by OP, while the others read it as fast as they can. A read must never undo a step. */
static void step_beside_readers(MPI_Op op, int count)
{
    enum { STEPS = 2000 };
    const long steps = scaled(STEPS);
    struct window w = OPEN_WINDOW(2 * sizeof(long), .info = "acc_single_intrinsic=true");
    doing("%d elements", count);
    begin_epoch(&w, LOCK_ALL, 0);
    for (long step = 1; me == 0 && step <= steps; step++) {
        long operand = op == MPI_MAX ? step : op == MPI_MIN ? -step : 1, operands[] = {operand, operand}, seen[2];
        MPI_Get_accumulate(operands, count, MPI_LONG, seen, count, MPI_LONG, 0, at(&w, 0, 0), count, MPI_LONG, op,
                           w.win);
        MPI_Win_flush(0, w.win);
        for (int i = 0; i < count; i++) CHECK_EQ(labs(seen[i]), step - 1);
    }
    while (me != 0 && labs(fetch_long(&w, 0, 0, MPI_NO_OP, 0)) < steps) {}
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

TEST(single_intrinsic_reads_undo_nothing, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2)
{
    step_beside_readers(MPI_MAX, 1);
    step_beside_readers(MPI_MIN, 1);
    /* A program that sets the hint and still uses two elements gets right answers too. */
    step_beside_readers(MPI_SUM, 2);
}

TEST(tickets_are_unique, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    long round, sum = 0, last = -1;
    begin_epoch(&w, LOCK_ALL, 0);
    for (round = 0; contending(round); round++) {
        long ticket = fetch_long(&w, 0, 0, MPI_SUM, 1);
        CHECK_GE(ticket, last + 1);
        sum += last = ticket;
    }
    end_epoch(&w, LOCK_ALL, 0);
    long total = sum_over_ranks(round);
    CHECK_EQ(sum_over_ranks(sum), total * (total - 1) / 2);
    close_window(&w);
}

TEST(swaps_lose_nothing, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    long balance = 0;
    begin_epoch(&w, LOCK_ALL, 0);
    for (long round = 0; contending(round); round++) {
        long token = round * ranks + me + 1;
        balance += token - fetch_long(&w, 0, 0, MPI_REPLACE, token);
    }
    end_epoch(&w, LOCK_ALL, 0);
    CHECK_EQ(sum_over_ranks(balance - longs(&w)[0]), 0);
    close_window(&w);
}

TEST(neighbours_in_one_word, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = OPEN_WINDOW(ranks);
    uint8_t one = 1, old;
    begin_epoch(&w, LOCK_ALL, 0);
    for (long round = 0; contending(round); round++) {
        MPI_Fetch_and_op(&one, &old, MPI_UINT8_T, 0, at(&w, 0, me), MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        CHECK_EQ(old, (uint8_t)round);
    }
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

/* Even ranks add to one element while odd ranks add to an array that holds it. */
static void race_array_with_element(int length, int stride)
{
    const int hot = length / 2 * stride;
    struct window w = OPEN_WINDOW(length * stride * sizeof(long));
    long *ones = malloc(length * sizeof(long)), round;
    MPI_Datatype array;
    doing("%d elements, stride %d", length, stride);
    for (int i = 0; i < length; i++) ones[i] = 1;
    MPI_Type_vector(length, 1, stride, MPI_LONG, &array);
    MPI_Type_commit(&array);
    begin_epoch(&w, LOCK_ALL, 0);
    for (round = 0; contending(round); round++) {
        if (me % 2) MPI_Accumulate(ones, length, MPI_LONG, 0, at(&w, 0, 0), 1, array, MPI_SUM, w.win);
        else MPI_Accumulate(ones, 1, MPI_LONG, 0, at(&w, 0, hot * sizeof(long)), 1, MPI_LONG, MPI_SUM, w.win);
        CHECK_GE(fetch_long(&w, 0, hot, MPI_SUM, 1), 2 * round + 1);
    }
    end_epoch(&w, LOCK_ALL, 0);
    long arrays = sum_over_ranks(me % 2 * round), all = sum_over_ranks(round);
    for (int i = 0; me == 0 && i < length * stride; i++)
        CHECK_EQ(longs(&w)[i], i == hot ? 2 * all : i % stride ? 0 : arrays);
    MPI_Type_free(&array);
    free(ones);
    close_window(&w);
}

TEST(array_races_single_element, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    race_array_with_element(512, 1);
    race_array_with_element(300, 2);
    race_array_with_element(40000, 1);
}

/* Every rank adds to one counter in every way, so that each kind of lock meets each other, and meets atomics.
   The counter is at the middle of the part plus SKEW, which makes it straddle two stripes if it is not 0. */
static void race_every_extent(size_t bytes, int skew, const char *info)
{
    const int length = bytes / sizeof(long) - 1, start = skew ? sizeof(long) + skew : 0, hot = length / 2 + !skew;
    const int counts[] = {1, 1, 2, 4, length / 2, 1};
    struct window w = OPEN_WINDOW(bytes, .info = info);
    long *ones = malloc(bytes), *seen = malloc(bytes), *expected = calloc(1, bytes), last = -1;
    doing("%zu bytes, skew %d, info %s", bytes, skew, info ? info : "none");
    for (int i = 0; i < length; i++) ones[i] = 1;
    begin_epoch(&w, LOCK_ALL, 0);
    for (long round = 0; contending(round); round++) {
        /* Most rounds stay off the lock of the whole part, so that the stripes are open. */
        const int count = counts[(round + me) % LENGTH(counts)], n = count > 4 && round % 300 > 6 ? 1 : count;
        const int first = hot - (round / LENGTH(counts) + me) % n;
        const MPI_Aint place = at(&w, 0, start + first * sizeof(long));
        if (n == 1) MPI_Fetch_and_op(ones, seen, MPI_LONG, 0, place, MPI_SUM, w.win);
        else MPI_Get_accumulate(ones, n, MPI_LONG, seen, n, MPI_LONG, 0, place, n, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        CHECK_GE(seen[hot - first], last + 1);
        last = seen[hot - first];
        for (int i = 0; i < n; i++) expected[first + i]++;
    }
    end_epoch(&w, LOCK_ALL, 0);
    MPI_Allreduce(MPI_IN_PLACE, expected, length, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (me == 0) CHECK_BYTES((char *)w.base + start, expected, length * sizeof(long));
    free(ones);
    free(seen);
    free(expected);
    close_window(&w);
}

TEST(every_extent_at_once, .flavors = CREATE | ALLOCATE | SHARED, .min_ranks = 2)
{
    race_every_extent(8 * KIB, 0, NULL);
    race_every_extent(8 * KIB, -4, NULL);
    race_every_extent(256, 0, NULL);
    race_every_extent(256, -4, NULL);
    race_every_extent(KIB, 0, "acc_single_intrinsic=true");
}

TEST(wide_elements_are_never_torn, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = OPEN_WINDOW(128);
    begin_epoch(&w, LOCK_ALL, 0);
    for (long round = 0; contending(round); round++) {
        double pair[2] = {round * ranks + me, round * ranks + me}, seen[2];
        /* The element lies across a cache line. */
        MPI_Fetch_and_op(pair, seen, MPI_C_DOUBLE_COMPLEX, 0, at(&w, 0, 56), round % 2 ? MPI_NO_OP : MPI_REPLACE,
                         w.win);
        MPI_Win_flush(0, w.win);
        CHECK_EQ(seen[0], seen[1]);
    }
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

/* Small and large operations travel differently, yet none may overtake another. */
TEST(order_holds_across_sizes, .flavors = EVERY_FLAVOR)
{
    static const int lengths[] = {1, 70000, 1, 900, 9000, 1, 70000, 2, 1};
    enum { STEPS = LENGTH(lengths), LONGEST = 70000 };
    struct window w = OPEN_WINDOW(LONGEST * sizeof(long));
    long(*values)[LONGEST] = malloc(STEPS * sizeof *values), seen[STEPS];
    for (int step = 0; step < STEPS; step++)
        for (int i = 0; i < lengths[step]; i++) values[step][i] = step + 1;
    for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
        doing("%s", epoch_names[kind]);
        begin_epoch(&w, kind, 1);
        for (int step = 0; step < STEPS; step++) {
            int length = lengths[step];
            MPI_Aint tail = at(&w, right, (LONGEST - length) * sizeof(long));
            MPI_Accumulate(values[step], length, MPI_LONG, right, tail, length, MPI_LONG, MPI_REPLACE, w.win);
            MPI_Fetch_and_op(NULL, &seen[step], MPI_LONG, right, at(&w, right, w.bytes - sizeof(long)), MPI_NO_OP,
                             w.win);
        }
        end_epoch(&w, kind, 1);
        for (int step = 0; step < STEPS; step++) CHECK_EQ(seen[step], step + 1);
        CHECK_EQ(longs(&w)[LONGEST - 1], STEPS);
    }
    free(values);
    close_window(&w);
}

TEST(bursts_to_every_rank, .flavors = EVERY_FLAVOR)
{
    enum { CELLS = 16 };
    static const long one = 1;
    struct window w = OPEN_WINDOW(CELLS * sizeof(long));
    long round;
    MPI_Win_fence(0, w.win);
    for (round = 0; contending(round); round++)
        for (int i = 0; i < CELLS * ranks; i++) add_long(&w, i % ranks, i / ranks, &one);
    MPI_Win_fence(0, w.win);
    long total = sum_over_ranks(round);
    for (int i = 0; i < CELLS; i++) CHECK_EQ(longs(&w)[i], total);
    close_window(&w);
}
