#include "trial.h"

enum role { ORIGIN_DATA, RESULT_DATA, TARGET_DATA, ROLES };

static struct layout layout_in(const struct trial *trial, enum role role)
{
    return role == ORIGIN_DATA ? trial->origin : role == RESULT_DATA ? trial->result : trial->target;
}

static uint64_t seed_of(const struct trial *trial, enum role role, int rank)
{
    return (trial->seed * ROLES + role) * ranks + rank;
}
static struct buffer array(const struct trial *trial, void *values)
{
    return (struct buffer){values, trial->length, trial->element->type};
}

/* The values that RANK starts with in this role, as a plain array. */
static void *first_values(const struct trial *trial, enum role role, int rank)
{
    void *values = calloc(trial->length, extent_of(trial->element->type));
    fill_elements(values, trial->element, trial->length, seed_of(trial, role, rank));
    return values;
}

/* This rank's span for the role: VALUES, which this frees, where the layout has elements, and a pattern in the gaps. */
static char *span_with(const struct trial *trial, enum role role, void *values)
{
    struct layout layout = layout_in(trial, role);
    char *span = new_pattern(layout.span, seed_of(trial, role, me));
    model_copy(array(trial, values), lay_over(span, layout));
    free(values);
    return span;
}

static char *first_span(const struct trial *trial, enum role role)
{
    return span_with(trial, role, first_values(trial, role, me));
}

void prepare_trial(struct trial *trial, const struct window *w)
{
    char *target = first_span(trial, TARGET_DATA);
    CHECK_LE(trial->offset + trial->target.span, w->bytes);
    memcpy((char *)w->base + trial->offset, target, trial->target.span);
    free(target);
    trial->sent = first_span(trial, ORIGIN_DATA);
    trial->received = first_span(trial, RESULT_DATA);
}

/* A short-lived type for the same data, moved SHIFT bytes up. */
static struct buffer moved(struct buffer buffer, MPI_Aint shift)
{
    struct buffer result = {(void *)((uintptr_t)buffer.address - shift), 1, MPI_DATATYPE_NULL};
    MPI_Type_create_hindexed(1, &buffer.count, &shift, buffer.type, &result.type);
    MPI_Type_commit(&result.type);
    return result;
}

static struct buffer local_side(const struct trial *trial, char *span, struct layout layout)
{
    struct buffer buffer = lay_over(span, layout);
    if (trial->absolute) return moved(buffer, (MPI_Aint)buffer.address);
    if (buffer.type != trial->element->type) MPI_Type_dup(layout.type, &buffer.type);
    return buffer;
}

void issue_trial(struct trial *trial, const struct window *w)
{
    int target = (me + trial->shift) % ranks;
    MPI_Aint displacement = trial->offset - trial->target.lowest;
    struct buffer remote = {NULL, trial->target.count, trial->target.type};
    if (displacement < 0) remote = moved(remote, displacement); /* the call itself takes no negative displacement */
    else if (remote.type != trial->element->type) MPI_Type_dup(trial->target.type, &remote.type);
    struct transfer t = {
        .call = trial->call,
        .op = trial->op,
        .origin = local_side(trial, trial->sent, trial->origin),
        .result = local_side(trial, trial->received, trial->result),
        .target = target,
        .displacement = at(w, target, displacement < 0 ? 0 : displacement),
        .count = remote.count,
        .type = remote.type,
        .notifies = trial->notifies,
    };
    CHECK_EQ(issue(&t, w->win), MPI_SUCCESS);
    trial->request = t.request;
    release_type(&t.origin.type);
    release_type(&t.result.type);
    release_type(&t.type);
}

void verify_trial_target(const struct trial *trial, const struct window *w)
{
    int source = (me + ranks - trial->shift % ranks) % ranks;
    char *window_span = memcpy(malloc(trial->target.span), (char *)w->base + trial->offset, trial->target.span);
    void *operand = first_values(trial, ORIGIN_DATA, source), *values = first_values(trial, TARGET_DATA, me);
    MPI_Op op = takes_op(trial->call) ? trial->op : is_put(trial->call) ? MPI_REPLACE : MPI_NO_OP;
    model_reduce(operand, values, trial->element, trial->length, op);
    char *expected = span_with(trial, TARGET_DATA, values);
    CHECK_BYTES(window_span, expected, trial->target.span);
    free(operand);
    free(expected);
    free(window_span);
}

void verify_trial(struct trial *trial, const struct window *w)
{
    int target = (me + trial->shift) % ranks;
    verify_trial_target(trial, w);
    char *expected[] = {
        [ORIGIN_DATA] = first_span(trial, ORIGIN_DATA),
        [RESULT_DATA] = fetches(trial->call) ? span_with(trial, RESULT_DATA, first_values(trial, TARGET_DATA, target))
                                             : first_span(trial, RESULT_DATA),
    };
    CHECK_BYTES(trial->received, expected[RESULT_DATA], trial->result.span);
    CHECK_BYTES(trial->sent, expected[ORIGIN_DATA], trial->origin.span);
    for (int role = 0; role < LENGTH(expected); role++) free(expected[role]);
    free(trial->sent);
    free(trial->received);
}
