/* Derived datatypes that the random ones of property.c do not reach. */
#include "trial.h"

/* Uses COUNT of TYPE, which holds doubles and which this frees, on each side of each call in turn. */
static void try_type(const struct window *w, const char *name, int count, MPI_Datatype type)
{
    int size;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &size);
    int length = count * size / sizeof(double);
    struct layout derived = layout_of(count, type), plain = layout_of(length, MPI_DOUBLE);
    for (int variant = 0; variant < 4 * RPUT; variant++) {
        int sides = variant / RPUT;
        struct trial trial = {
            .call = variant % RPUT,
            .op = MPI_SUM,
            .element = element_of(MPI_DOUBLE),
            .length = length,
            .shift = 1,
            .seed = variant,
            .origin = sides == 0 ? plain : derived,
            .result = sides == 0 ? plain : derived,
            .target = sides == 1 ? plain : derived,
            .absolute = sides == 3,
        };
        doing("%s, %s, sides %d", name, call_names[trial.call], sides);
        prepare_trial(&trial, w);
        begin_epoch(w, FENCE, 1);
        issue_trial(&trial, w);
        end_epoch(w, FENCE, 1);
        verify_trial(&trial, w);
    }
    MPI_Type_free(&type);
}

/* Wraps INNER, and frees it. */
static MPI_Datatype resized(MPI_Datatype inner, MPI_Aint lower, MPI_Aint extent)
{
    MPI_Datatype type;
    MPI_Type_create_resized(inner, lower, extent, &type);
    release_type(&inner);
    return type;
}

TEST(unusual_bounds, .flavors = EVERY_FLAVOR, .ranks = 2)
{
    struct window w = OPEN_WINDOW(64 * KIB);
    MPI_Datatype type;
    MPI_Type_create_indexed_block(3, 1, (int[]){1, 2, 5}, MPI_DOUBLE, &type);
    try_type(&w, "data away from the buffer address", 2, type);
    MPI_Type_create_hindexed(1, (int[]){3}, (MPI_Aint[]){-400}, MPI_DOUBLE, &type);
    try_type(&w, "one block below the buffer address", 5, type);
    MPI_Type_vector(7, 1, 9, MPI_DOUBLE, &type);
    try_type(&w, "interleaved columns", 9, resized(type, 0, sizeof(double)));
    try_type(&w, "negative extent", 11, resized(MPI_DOUBLE, 0, -16));
    MPI_Type_create_hvector(5, 1, 13, MPI_DOUBLE, &type);
    try_type(&w, "unaligned stride", 1, type);
    close_window(&w);
}

TEST(uneven_distributed_arrays, .flavors = CREATE | ALLOCATE, .ranks = 2)
{
    const int sizes[] = {11, 7, 3}, grid[] = {3, 2, 1},
              cycles[] = {2, MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
    const int kinds[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE};
    struct window w = OPEN_WINDOW(64 * KIB);
    for (int rank = 0; rank < 6; rank++) {
        MPI_Datatype type;
        MPI_Type_create_darray(6, rank, 3, sizes, kinds, cycles, grid, rank % 3 ? MPI_ORDER_FORTRAN : MPI_ORDER_C,
                               MPI_DOUBLE, &type);
        try_type(&w, "darray", 2, type);
    }
    close_window(&w);
}

/* Its description is larger than any one message. */
TEST(many_irregular_blocks, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2)
{
    enum { BLOCKS = 20000 };
    static int lengths[BLOCKS], places[BLOCKS];
    uint64_t state = 1;
    MPI_Datatype type;
    for (int i = 0; i < BLOCKS; i++) {
        lengths[i] = 1 + random_below(&state, 2);
        places[i] = i * 7919 % BLOCKS * 3;
    }
    struct window w = OPEN_WINDOW(MIB);
    MPI_Type_indexed(BLOCKS, lengths, places, MPI_DOUBLE, &type);
    try_type(&w, "indexed", 1, type);
    close_window(&w);
}

TEST(deep_nesting, .flavors = CREATE | ALLOCATE, .ranks = 2)
{
    struct window w = OPEN_WINDOW(64 * KIB);
    MPI_Datatype type = MPI_DOUBLE;
    for (int depth = 0; depth < 24; depth++) {
        MPI_Datatype inner = type;
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){16, 0}, (MPI_Datatype[]){inner, MPI_DOUBLE}, &type);
        release_type(&inner);
    }
    try_type(&w, "nested structs", 3, type);
    close_window(&w);
}

TEST(struct_of_mixed_types, .flavors = EVERY_FLAVOR)
{
    enum { COUNT = 5000, STRIDE = 32, BYTES = COUNT * STRIDE };
    struct window w = OPEN_WINDOW(BYTES);
    MPI_Datatype record;
    MPI_Type_create_struct(3, (int[]){3, 1, 1}, (MPI_Aint[]){0, 8, 20},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT_INT}, &record);
    record = resized(record, 0, STRIDE);
    MPI_Type_commit(&record);
    for (enum call call = 0; call < RPUT; call++) {
        char *sent = new_pattern(BYTES, 1), *received = new_pattern(BYTES, 2), *fetched = new_pattern(BYTES, 2),
             *written = new_pattern(BYTES, 3);
        struct transfer t = plain_transfer(call, sent, received, COUNT, record, right, at(&w, right, 0));
        t.op = MPI_REPLACE;
        doing("%s", call_names[call]);
        fill_pattern(w.base, BYTES, 3);
        if (fetches(call)) model_copy((struct buffer){written, COUNT, record}, (struct buffer){fetched, COUNT, record});
        if (call != GET) model_copy(t.origin, (struct buffer){written, COUNT, record});
        begin_epoch(&w, FENCE, 1);
        perform(&t, w.win);
        end_epoch(&w, FENCE, 1);
        CHECK_BYTES(w.base, written, BYTES);
        CHECK_BYTES(received, fetched, BYTES);
        free(sent), free(received), free(fetched), free(written);
    }
    MPI_Type_free(&record);
    close_window(&w);
}

TEST(empty_types_and_short_senders, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(8 * sizeof(long));
    long sent[] = {1, 2, 3}, received[] = {-1, -1, -1};
    MPI_Datatype empty, spaced;
    MPI_Type_contiguous(0, MPI_LONG, &empty);
    MPI_Type_vector(4, 1, 2, MPI_LONG, &spaced);
    MPI_Type_commit(&empty);
    MPI_Type_commit(&spaced);
    begin_epoch(&w, LOCK_SHARED, 1);
    MPI_Put(sent, 5, empty, right, at(&w, right, 0), 9, empty, w.win);
    MPI_Get(received, 1, empty, right, at(&w, right, 0), 0, MPI_LONG, w.win);
    MPI_Put(sent, 3, MPI_LONG, right, at(&w, right, 0), 1, spaced, w.win);
    MPI_Win_flush(right, w.win);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, received, 3, MPI_LONG, right, at(&w, right, 0), 2, MPI_LONG,
                       MPI_NO_OP, w.win);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_BYTES(w.base, ((long[]){1, 0, 2, 0, 3, 0, 0, 0}), w.bytes);
    CHECK_BYTES(received, ((long[]){1, 0, -1}), sizeof received);
    MPI_Type_free(&empty);
    MPI_Type_free(&spaced);
    close_window(&w);
}

/* Each type takes the place of the one before, in memory too, while operations on that one are pending. */
TEST(freed_type_and_reused_handle, .flavors = EVERY_FLAVOR)
{
    enum { TYPES = 50, ROW = TYPES + 2 };
    static const long pair[2] = {7, 9};
    struct window w = OPEN_WINDOW(TYPES * ROW * sizeof(long));
    long seen[TYPES][ROW] = {0};
    for (enum call call = ACCUMULATE; call >= GET; call--) {
        begin_epoch(&w, LOCK_SHARED, 1);
        for (int i = 0; i < TYPES; i++) {
            MPI_Datatype type;
            MPI_Aint row = at(&w, right, i * ROW * sizeof(long));
            MPI_Type_vector(2, 1, i + 1, MPI_LONG, &type);
            MPI_Type_commit(&type);
            if (call == GET) MPI_Get(seen[i], 1, type, right, row, 1, type, w.win);
            else MPI_Accumulate(pair, 2, MPI_LONG, right, row, 1, type, MPI_SUM, w.win);
            MPI_Type_free(&type);
        }
        end_epoch(&w, LOCK_SHARED, 1);
    }
    for (int i = 0; i < TYPES; i++)
        for (int j = 0; j < ROW; j++) CHECK_EQ(seen[i][j], j == 0 ? 7 : j == i + 1 ? 9 : 0);
    CHECK_BYTES(w.base, seen, sizeof seen);
    close_window(&w);
}
