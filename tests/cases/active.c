/* Active target: fence, and post, start, complete, wait and test, with every assertion. */
#include "data.h"
#include "window.h"

/* Keeps serving MPI meanwhile, so that an operation sent too early would be applied. */
static void linger(double seconds)
{
    int flag;
    for (double end = now() + seconds; now() < end;)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
}

TEST(fence_with_every_assertion, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW((ranks + 1) * sizeof(long));
    for (int round = 0; round < 32; round++) {
        long value = round * ranks + me, seen = -1;
        bool reading = round & 1;
        doing("round %d", round);
        longs(&w)[ranks] = value;
        MPI_Win_fence((round & 2 ? MPI_MODE_NOPRECEDE : 0) | (reading ? MPI_MODE_NOPUT : 0), w.win);
        if (reading) MPI_Get(&seen, 1, MPI_LONG, right, at(&w, right, ranks * sizeof(long)), 1, MPI_LONG, w.win);
        for (int target = 0; !reading && target < ranks; target++) put_long(&w, target, me, &value);
        MPI_Win_fence((round & 4 ? MPI_MODE_NOSTORE : 0) | (round & 8 ? MPI_MODE_NOPUT : 0) |
                          (round & 16 ? MPI_MODE_NOSUCCEED : 0),
                      w.win);
        if (reading) CHECK_EQ(seen, round * ranks + right);
        for (int source = 0; !reading && source < ranks; source++) CHECK_EQ(longs(&w)[source], round * ranks + source);
    }
    MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, w.win);
    close_window(&w);
}

/* What one rank put in an epoch, a third gets in the next, with a single fence in between. */
TEST(back_to_back_fences, .flavors = EVERY_FLAVOR)
{
    enum { COUNT = 3000 };
    static long out[COUNT];
    struct window w = OPEN_WINDOW(2 * sizeof out);
    MPI_Win_fence(0, w.win);
    for (long round = 1; round <= scaled(40); round++) {
        int count = round % 3 ? 1 : COUNT;
        long seen = -1;
        out[count - 1] = round;
        MPI_Put(out, count, MPI_LONG, right, at(&w, right, (round % 2 * COUNT + COUNT - count) * sizeof(long)), count,
                MPI_LONG, w.win);
        MPI_Get(&seen, 1, MPI_LONG, left, at(&w, left, ((round + 1) % 2 * COUNT + COUNT - 1) * sizeof(long)), 1,
                MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        CHECK_EQ(seen, round - 1);
    }
    close_window(&w);
}

TEST(nothing_arrives_before_the_target_opens, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    for (int round = 0; round < 4; round++) {
        enum epoch kind = round % 2 ? PSCW : FENCE;
        long five = 5;
        doing("%s", epoch_names[kind]);
        if (me == round / 2) linger(0.005);
        longs(&w)[0] = 100;
        begin_epoch(&w, kind, 1);
        add_long(&w, right, 0, &five);
        end_epoch(&w, kind, 1);
        CHECK_EQ(longs(&w)[0], 105);
    }
    close_window(&w);
}

TEST(any_epoch_may_follow_any_other, .flavors = EVERY_FLAVOR)
{
    static const long one = 1;
    struct window w = OPEN_WINDOW(sizeof(long));
    for (int step = 0; step < 2 * EPOCH_KINDS * EPOCH_KINDS; step++) {
        enum epoch kind = step % 2 ? step / 2 % EPOCH_KINDS : step / 2 / EPOCH_KINDS;
        doing("step %d, %s", step, epoch_names[kind]);
        begin_epoch(&w, kind, 1);
        add_long(&w, right, 0, &one);
        if (kind == FENCE) MPI_Win_fence(0, w.win); /* without NOSUCCEED, this may or may not open an epoch */
        else end_epoch(&w, kind, 1);
        CHECK_EQ(longs(&w)[0], step + 1);
    }
    close_window(&w);
}

static void end_exposure(MPI_Win win, bool by_test)
{
    if (!by_test) MPI_Win_wait(win);
    for (int done = !by_test; !done;) MPI_Win_test(win, &done);
}

/* All ranks draw the same graph of who accesses whom. It has empty groups, and callers in their own group. */
static bool accesses(long round, int origin, int target)
{
    uint64_t state = (round * ranks + origin) * ranks + target;
    return next_random(&state) >> 40 & 1;
}

static MPI_Group partners(long round, bool origins)
{
    int members[ranks], count = 0;
    for (int rank = ranks - 1; rank >= 0; rank--)
        if (origins ? accesses(round, rank, me) : accesses(round, me, rank)) members[count++] = rank;
    return group_of(count, members);
}

static void free_group(MPI_Group group)
{
    if (group != MPI_GROUP_EMPTY) MPI_Group_free(&group);
}

TEST(pscw_on_changing_groups, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(ranks * sizeof(long));
    long expected[ranks];
    memset(expected, 0, sizeof expected);
    for (long round = 1; round <= scaled(100); round++) {
        MPI_Group origins = partners(round, true), targets = partners(round, false);
        bool silent = round % 7 == 0; /* complete must reach a target that was sent nothing */
        doing("round %ld", round);
        MPI_Win_post(origins, 0, w.win);
        MPI_Win_start(targets, 0, w.win);
        free_group(origins);
        free_group(targets);
        for (int rank = 0; rank < ranks && !silent; rank++) {
            if (accesses(round, me, rank)) put_long(&w, rank, me, &round);
            if (accesses(round, rank, me)) expected[rank] = round;
        }
        MPI_Win_complete(w.win);
        end_exposure(w.win, round % 2);
        CHECK_BYTES(w.base, expected, sizeof expected);
    }
    close_window(&w);
}

TEST(pscw_with_every_assertion, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    MPI_Group origins = group_of(1, &left), targets = group_of(1, &right);
    long held = 0;
    for (int round = 0; round < 16; round++) {
        int nocheck = round & 1 ? MPI_MODE_NOCHECK : 0;
        long value = round + 1, seen = -1;
        bool reading = round & 2;
        doing("round %d", round);
        MPI_Win_post(origins, nocheck | (reading ? MPI_MODE_NOPUT : 0) | (round & 4 ? MPI_MODE_NOSTORE : 0), w.win);
        if (nocheck) barrier();
        MPI_Win_start(targets, nocheck, w.win);
        struct transfer t = plain_transfer(reading ? GET : PUT, &value, &seen, 1, MPI_LONG, right, at(&w, right, 0));
        perform(&t, w.win);
        MPI_Win_complete(w.win);
        if (reading) CHECK_EQ(seen, held);
        else held = value;
        end_exposure(w.win, round & 8);
        CHECK_EQ(longs(&w)[0], held);
    }
    free_group(origins);
    free_group(targets);
    close_window(&w);
}

TEST(post_does_not_block_and_test_does_not_lie, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = OPEN_WINDOW(MIB);
    MPI_Group origins = group_of(1, &left), targets = group_of(1, &right);
    void *out = new_pattern(MIB, me);
    int done;
    for (int turn = 0; turn < ranks; turn++) {
        if (turn == me) MPI_Win_post(origins, 0, w.win);
        barrier();
    }
    MPI_Win_start(targets, 0, w.win);
    MPI_Put(out, MIB, MPI_BYTE, right, at(&w, right, 0), MIB, MPI_BYTE, w.win);
    MPI_Win_test(w.win, &done);
    CHECK(!done);
    barrier();
    MPI_Win_complete(w.win);
    memset(out, 0, MIB);
    end_exposure(w.win, true);
    CHECK_PATTERN(w.base, MIB, left);
    free(out);
    free_group(origins);
    free_group(targets);
    close_window(&w);
}

/* Rank 0 serves one origin at a time, while the others already wait in their next epoch. */
TEST(eager_origins_wait_for_their_post, .flavors = EVERY_FLAVOR, .min_ranks = 3)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    for (long turn = 0; turn < 8 * (ranks - 1); turn++) {
        int origin = 1 + turn % (ranks - 1);
        MPI_Group partner = group_of(1, me == 0 ? &origin : &(int){0});
        if (me == 0) {
            MPI_Win_post(partner, 0, w.win);
            MPI_Win_wait(w.win);
            CHECK_EQ(longs(&w)[0], turn);
        } else if (me == origin) {
            MPI_Win_start(partner, 0, w.win);
            put_long(&w, 0, 0, &turn);
            MPI_Win_complete(w.win);
        }
        free_group(partner);
    }
    close_window(&w);
}
