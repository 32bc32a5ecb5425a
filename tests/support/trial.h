/* One transfer between arbitrary layouts, checked byte for byte against a local model.
 * All ranks make the same trial at once, each with its own data, towards the rank `shift` after it. */
#ifndef TRIAL_H
#define TRIAL_H

#include "data.h"
#include "random_type.h"

struct trial {
    enum call call;
    MPI_Op op;
    const struct element *element;
    int length; /* in elements */
    struct layout origin, result, target;
    MPI_Aint offset; /* of the target's span in the window */
    int shift;
    uint64_t seed;
    bool absolute; /* name the origin and result by MPI_BOTTOM */
    bool notifies; /* counter 0 of the target */

    char *sent, *received;
    MPI_Request request;
};

/* Before the epoch. */
void prepare_trial(struct trial *trial, const struct window *w);
/* In the epoch. Its datatypes are copies, freed as soon as the call returns. */
void issue_trial(struct trial *trial, const struct window *w);
/* As soon as the data from the rank `shift` before this one should be in the window. */
void verify_trial_target(const struct trial *trial, const struct window *w);
/* After the epoch. Frees the buffers, not the layouts. */
void verify_trial(struct trial *trial, const struct window *w);

#endif
