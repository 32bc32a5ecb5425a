/* Random datatypes, calls, operations, sizes and epochs against a local model. TEST_SEED picks another sequence. */
#include "trial.h"

#include <osc_ucx_notify.h>

enum { MAX_TRIALS = 4, GAP = 64 };

static const struct element *random_element(uint64_t *state, bool large)
{
    for (;;) {
        const struct element *element = &elements[random_below(state, element_count)];
        bool has_unused_bytes = element->fields[0].bytes > 8, slow_to_model = large && extent_of(element->type) < 8;
        if (!has_unused_bytes && !slow_to_model) return element;
    }
}

static const struct operation *random_operation(uint64_t *state, const struct trial *trial)
{
    for (;;) {
        const struct operation *operation = &operations[random_below(state, operation_count)];
        if (operation->families & trial->element->family && (operation->op != MPI_NO_OP || fetches(trial->call)))
            return operation;
    }
}

/* At the threshold, a few elements off, or as far off as a message header is long. */
static int length_near(uint64_t *state, size_t bytes, const struct element *element)
{
    int size;
    MPI_Type_size(element->type, &size);
    long reach = random_below(state, 2) ? 2 : 1 + 96 / size,
         length = bytes / size + random_below(state, 2 * reach + 1) - reach;
    return length > 0 ? length : 1;
}

static struct trial random_trial(uint64_t *state, size_t bytes, enum epoch kind, char *description, size_t room)
{
    struct trial trial = {.element = random_element(state, bytes > 256 * KIB)};
    trial.call = random_below(state, is_passive(kind) ? FETCH_AND_OP : RPUT);
    const struct operation *operation = random_operation(state, &trial);
    trial.op = operation->op;
    trial.length = length_near(state, bytes, trial.element);
    trial.seed = next_random(state);
    trial.absolute = random_below(state, 8) == 0;
    bool contiguous = random_below(state, 4) == 0;
    struct layout *sides[] = {&trial.origin, &trial.result, &trial.target};
    for (int i = 0; i < LENGTH(sides); i++)
        *sides[i] = contiguous ? layout_of(trial.length, trial.element->type)
                               : random_layout(state, trial.element->type, trial.length);
    snprintf(description, room, "%s of %d %s, %s, %s", call_names[trial.call], trial.length, trial.element->name,
             operation->name, contiguous ? "contiguous" : "derived");
    return trial;
}

static void run_round(const struct window *w, uint64_t seed, long round, size_t bytes, bool notifies)
{
    uint64_t state = seed << 32 | round << 4 | flavor;
    enum epoch kind =
        notifies ? LOCK_SHARED + random_below(&state, EPOCH_KINDS - LOCK_SHARED) : random_below(&state, EPOCH_KINDS);
    int shift = random_below(&state, 6) ? 1 + random_below(&state, ranks > 1 ? ranks - 1 : 1) : 0;
    int count = bytes > 256 * KIB ? 1 : 1 + random_below(&state, MAX_TRIALS);
    struct trial trials[MAX_TRIALS];
    char descriptions[MAX_TRIALS][128];
    MPI_Aint offset = GAP * random_below(&state, 4);
    for (int i = 0; i < count; i++) {
        trials[i] = random_trial(&state, bytes, kind, descriptions[i], sizeof descriptions[i]);
        trials[i].shift = shift;
        trials[i].offset = offset;
        trials[i].notifies = notifies;
        prepare_trial(&trials[i], w);
        fill_pattern((char *)w->base + offset + trials[i].target.span, GAP, round);
        offset += (trials[i].target.span + 2 * GAP) / 8 * 8;
    }
    doing("seed %lu, round %ld, %s, first %s", (unsigned long)seed, round, epoch_names[kind], descriptions[0]);
    begin_epoch(w, kind, shift);
    for (int i = 0; i < count; i++) issue_trial(&trials[i], w);
    for (int i = 0; notifies && i < count; i++) {
        MPIX_Win_wait_notify_value(w->win, 0, i + 1);
        verify_trial_target(&trials[i], w);
    }
    for (int i = 0; i < count; i++) MPI_Wait(&trials[i].request, MPI_STATUS_IGNORE);
    end_epoch(w, kind, shift);
    if (notifies) {
        MPI_Count notifications = -1;
        MPIX_Win_reset_notify_value(w->win, 0, &notifications);
        CHECK_EQ(notifications, count);
    }
    for (int i = 0; i < count; i++) {
        doing("seed %lu, round %ld, %s, shift %d, %s", (unsigned long)seed, round, epoch_names[kind], shift,
              descriptions[i]);
        verify_trial(&trials[i], w);
        CHECK_PATTERN((char *)w->base + trials[i].offset + trials[i].target.span, GAP, round);
        release_type(&trials[i].origin.type);
        release_type(&trials[i].result.type);
        release_type(&trials[i].target.type);
    }
}

static void run_rounds(const size_t *sizes, int size_count, long rounds_each, bool notifies)
{
    /* A layout spans up to 4 times its elements' extent, which is up to 4/3 of their size. */
    struct window w = OPEN_WINDOW(6 * sizes[size_count - 1] + 6 * MIB, .untouched = true);
    uint64_t seed = option("TEST_SEED", 1) * 64 + ranks;
    if (notifies) MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    for (long round = 0; round < size_count * rounds_each; round++)
        run_round(&w, seed, round, sizes[round % size_count], notifies);
    close_window(&w);
}

TEST(small_and_medium, .flavors = EVERY_FLAVOR)
{
    static const size_t sizes[] = {8,       16,      32,       64,       128,   256,      512,      KIB,      2 * KIB,
                                   4 * KIB, 8 * KIB, 16 * KIB, 32 * KIB, 60000, 60 * KIB, 64 * KIB, 128 * KIB};
    run_rounds(sizes, LENGTH(sizes), scaled(8), false);
}

TEST(large, .flavors = EVERY_FLAVOR, .ranks = 2)
{
    static const size_t sizes[] = {256 * KIB, 512 * KIB, MIB, 2 * MIB, 4 * MIB, 8 * MIB};
    run_rounds(sizes, LENGTH(sizes), scaled(1), false);
}

/* Each target checks its data the moment that its counter moves. */
TEST(notified, .flavors = EVERY_FLAVOR, .ranks = 2)
{
    static const size_t sizes[] = {8, 64, KIB, 2 * KIB, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB};
    run_rounds(sizes, LENGTH(sizes), scaled(2), true);
}
