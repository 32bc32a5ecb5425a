#include "random_type.h"

#include "data.h"

enum { MAX_BLOCKS = 6, MAX_DEPTH = 3 };

static MPI_Datatype random_type(uint64_t *state, MPI_Datatype base, int length, int depth);

void release_type(MPI_Datatype *type)
{
    int integers, addresses, types, combiner;
    MPI_Type_get_envelope(*type, &integers, &addresses, &types, &combiner);
    if (combiner != MPI_COMBINER_NAMED) MPI_Type_free(type);
}

static int random_divisor(uint64_t *state, int number, int limit)
{
    int divisor = 1 + random_below(state, number < limit ? number : limit);
    while (number % divisor) divisor--;
    return divisor;
}

/* Now a small part of NUMBER, now a large one. */
static int random_factor(uint64_t *state, int number)
{
    int divisor = random_divisor(state, number, 40);
    return random_below(state, 2) ? divisor : number / divisor;
}

/* Cuts TOTAL into BLOCKS lengths, some of them zero. */
static void random_lengths(uint64_t *state, int total, int blocks, int *lengths)
{
    for (int i = 0; i < blocks; i++) total -= lengths[i] = i == blocks - 1 ? total : random_below(state, total + 1);
}

static MPI_Datatype random_vector(uint64_t *state, int copies, MPI_Datatype child)
{
    MPI_Datatype type;
    int blocks = random_factor(state, copies), length = copies / blocks, stride = length + random_below(state, 3);
    if (random_below(state, 3) == 0) stride = -stride - 1; /* never -1 byte, which the host reads as "no stride" */
    if (random_below(state, 2)) MPI_Type_vector(blocks, length, stride, child, &type);
    else MPI_Type_create_hvector(blocks, length, stride * extent_of(child), child, &type);
    return type;
}

static MPI_Datatype random_indexed(uint64_t *state, int copies, MPI_Datatype child)
{
    bool equal = random_below(state, 2), in_bytes = random_below(state, 2);
    int blocks = equal ? random_divisor(state, copies, MAX_BLOCKS) : 1 + random_below(state, MAX_BLOCKS);
    int lengths[MAX_BLOCKS], places[MAX_BLOCKS], next = random_below(state, 9) - 4, first = random_below(state, blocks);
    MPI_Aint addresses[MAX_BLOCKS];
    MPI_Datatype type;
    random_lengths(state, copies, blocks, lengths);
    for (int step = 0; step < blocks; step++) {
        int i = (first + step) % blocks;
        if (equal) lengths[i] = copies / blocks;
        places[i] = next;
        addresses[i] = next * extent_of(child);
        next += lengths[i] + random_below(state, 3);
    }
    if (equal && in_bytes) MPI_Type_create_hindexed_block(blocks, lengths[0], addresses, child, &type);
    else if (equal) MPI_Type_create_indexed_block(blocks, lengths[0], places, child, &type);
    else if (in_bytes) MPI_Type_create_hindexed(blocks, lengths, addresses, child, &type);
    else MPI_Type_indexed(blocks, lengths, places, child, &type);
    return type;
}

static int random_order(uint64_t *state) { return random_below(state, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN; }

static MPI_Datatype random_subarray(uint64_t *state, int copies, MPI_Datatype child)
{
    int dimensions = 1 + random_below(state, 3), sizes[3], parts[3], starts[3];
    MPI_Datatype type;
    for (int i = 0; i < dimensions; i++) {
        copies /= parts[i] = i == dimensions - 1 ? copies : random_factor(state, copies);
        starts[i] = random_below(state, 2);
        sizes[i] = starts[i] + parts[i] + random_below(state, 2);
    }
    MPI_Type_create_subarray(dimensions, sizes, parts, starts, random_order(state), child, &type);
    return type;
}

static MPI_Datatype random_darray(uint64_t *state, int copies, MPI_Datatype child)
{
    int rows = random_factor(state, copies), sizes[2] = {2 * rows, copies / rows}, grid[2] = {2, 1};
    int kinds[2] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE},
        cycles[2] = {MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
    int rank = random_below(state, 2);
    MPI_Datatype type;
    if (random_below(state, 2)) {
        kinds[0] = MPI_DISTRIBUTE_CYCLIC;
        cycles[0] = random_divisor(state, rows, 5);
    }
    MPI_Type_create_darray(2, rank, 2, sizes, kinds, cycles, grid, random_order(state), child, &type);
    return type;
}

/* Members have different shapes, and lie in falling address order. */
static MPI_Datatype random_struct(uint64_t *state, MPI_Datatype base, int length, int depth)
{
    int lengths[3], ones[3] = {1, 1, 1}, members = 0;
    MPI_Aint places[3], next = 0, unit = extent_of(base);
    MPI_Datatype children[3], type;
    random_lengths(state, length, 3, lengths);
    for (int i = 0; i < 3; i++) {
        if (lengths[i] == 0) continue;
        children[members] = random_type(state, base, lengths[i], depth - 1);
        struct layout member = layout_of(1, children[members]);
        next -= ((member.span + unit - 1) / unit + random_below(state, 2)) * unit;
        places[members++] = next - member.lowest;
    }
    MPI_Type_create_struct(members, ones, places, children, &type);
    for (int i = 0; i < members; i++) release_type(&children[i]);
    return type;
}

/* Resizes or duplicates some types, and every type whose copies would overlap. */
static MPI_Datatype finish_type(uint64_t *state, MPI_Datatype type, MPI_Aint unit)
{
    MPI_Datatype outer;
    MPI_Aint span = (layout_of(1, type).span + unit - 1) / unit * unit;
    int choice = random_below(state, 6), shift = random_below(state, 3) - 1;
    if (choice == 0 || extent_of(type) < span)
        MPI_Type_create_resized(type, shift * unit, span + choice % 2 * unit, &outer);
    else if (choice == 1) MPI_Type_dup(type, &outer);
    else return type;
    release_type(&type);
    return outer;
}

static MPI_Datatype random_type(uint64_t *state, MPI_Datatype base, int length, int depth)
{
    static MPI_Datatype (*const repeaters[])(uint64_t *, int, MPI_Datatype) = {
        random_vector, random_vector, random_indexed, random_indexed, random_subarray, random_darray,
    };
    if (depth == 0 && length == 1) return base;
    MPI_Datatype type;
    int choice = random_below(state, LENGTH(repeaters) + 2);
    if (depth == 0) {
        MPI_Type_contiguous(length, base, &type);
    } else if (choice >= LENGTH(repeaters)) {
        type = random_struct(state, base, length, depth);
    } else {
        int copies = random_factor(state, length);
        MPI_Datatype child = random_type(state, base, length / copies, depth - 1);
        type = repeaters[choice](state, copies, child);
        release_type(&child);
    }
    return finish_type(state, type, extent_of(base));
}

struct layout layout_of(int count, MPI_Datatype type)
{
    MPI_Aint lowest, span, reach = (count - 1) * extent_of(type);
    MPI_Type_get_true_extent(type, &lowest, &span);
    return (struct layout){count, type, lowest + (reach < 0 ? reach : 0), span + labs(reach)};
}

struct layout random_layout(uint64_t *state, MPI_Datatype base, int length)
{
    while (random_below(state, 5)) {
        int count = random_below(state, 2) ? 1 : random_factor(state, length);
        MPI_Datatype type = random_type(state, base, length / count, random_below(state, MAX_DEPTH + 1));
        MPI_Type_commit(&type);
        struct layout layout = layout_of(count, type);
        if (layout.span <= 4 * length * extent_of(base) + 4096) return layout;
        release_type(&type);
    }
    return layout_of(length, base);
}

void model_copy(struct buffer from, struct buffer to)
{
    int bytes, written = 0, read = 0;
    MPI_Pack_size(from.count, from.type, MPI_COMM_SELF, &bytes);
    void *packed = malloc(bytes + 1);
    MPI_Pack(from.address, from.count, from.type, packed, bytes, &written, MPI_COMM_SELF);
    MPI_Unpack(packed, written, &read, to.address, to.count, to.type, MPI_COMM_SELF);
    free(packed);
}
