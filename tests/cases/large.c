/* Windows, displacements, strides and transfers past 4 GiB. */
#include "window.h"

static const MPI_Aint longs_in_window = (4 * GIB + MIB) / sizeof(long);

TEST(displacements_past_4_gib, .flavors = EVERY_FLAVOR, .ranks = 2, .settings = "shm tcp message rdma-shm two-hosts")
{
    const long spots[] = {1, (1L << 28) + 1, (1L << 29) + 1, longs_in_window - 1};
    struct window w = OPEN_WINDOW((me == 1 ? longs_in_window : 1) * sizeof(long), .untouched = true);
    long seen[2] = {0};
    MPI_Datatype far_apart;
    MPI_Type_create_hvector(2, 1, 4 * GIB, MPI_LONG, &far_apart);
    MPI_Type_commit(&far_apart);
    begin_epoch(&w, LOCK_EXCLUSIVE, 1);
    for (int i = 0; me == 0 && i < LENGTH(spots); i++) store_long(&w, 1, spots[i], 11 * i);
    for (int i = 0; me == 0 && i < LENGTH(spots); i++) CHECK_EQ(fetch_long(&w, 1, spots[i], MPI_SUM, 100), 11 * i);
    if (me == 0) MPI_Get(seen, 2, MPI_LONG, 1, at(&w, 1, sizeof(long)), 1, far_apart, w.win);
    end_epoch(&w, LOCK_EXCLUSIVE, 1);
    if (me == 0) CHECK_BYTES(seen, ((long[]){100, 122}), sizeof seen);
    for (int i = 0; me == 1 && i < LENGTH(spots); i++) CHECK_EQ(longs(&w)[spots[i]], 11 * i + 100);
    MPI_Type_free(&far_apart);
    close_window(&w);
}

/* The origin is mostly untouched pages, so that only the target needs the memory. */
static void transfer_past_4_gib(enum call call)
{
    const long step = MIB / sizeof(long) - 1;
    struct window w = OPEN_WINDOW(me == 1 ? longs_in_window * sizeof(long) : 0, .untouched = true);
    long *local = calloc(me == 0 ? longs_in_window : 1, sizeof(long));
    volatile long *from = call == GET ? longs(&w) : local, *to = call == GET ? local : longs(&w);
    bool sender = me == (call == GET);
    CHECK(local != NULL);
    for (long i = longs_in_window - 1; i >= 0; i -= step) (sender ? from : to)[i] = sender ? i : 1;
    begin_epoch(&w, FENCE, 1);
    struct transfer t = plain_transfer(call, local, local, longs_in_window, MPI_LONG, 1, at(&w, 1, 0));
    if (me == 0) perform(&t, w.win);
    end_epoch(&w, FENCE, 1);
    for (long i = longs_in_window - 1; !sender && i >= 0; i -= step) CHECK_EQ(to[i], i + (call == ACCUMULATE));
    free(local);
    close_window(&w);
}

TEST(put_past_4_gib, .flavors = CREATE, .ranks = 2, .settings = "shm", .seconds = 180, .slow = true)
{
    transfer_past_4_gib(PUT);
}
TEST(get_past_4_gib, .flavors = CREATE, .ranks = 2, .settings = "shm tcp", .seconds = 180, .slow = true)
{
    transfer_past_4_gib(GET);
}
TEST(accumulate_past_4_gib, .flavors = CREATE | ALLOCATE, .ranks = 2, .settings = "shm tcp", .seconds = 180,
     .slow = true)
{
    transfer_past_4_gib(ACCUMULATE);
}
