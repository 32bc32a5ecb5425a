/* A bad call returns the right class and one line of explanation, writes nothing, and leaves the window usable. */
#include <limits.h>

#include "data.h"
#include "observe.h"
#include "window.h"

enum { BYTES = 4096, MARGIN = 4096 };
#define UNCHECKED "OMPI_MCA_mpi_param_check=0"

static _Alignas(16) char arena[MARGIN + BYTES + MARGIN], sent[2 * BYTES], received[2 * BYTES];

static struct window open_guarded(const char *info)
{
    fill_pattern(arena, sizeof arena, 1);
    fill_pattern(sent, sizeof sent, 2);
    fill_pattern(received, sizeof received, 3);
    struct window w = OPEN_WINDOW(BYTES, .memory = arena + MARGIN, .untouched = true, .info = info);
    memmove(w.base, arena + MARGIN, BYTES);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    barrier();
    return w;
}

static void check_unharmed_and_close(struct window *w)
{
    doing("the check that nothing was written");
    barrier();
    CHECK_PATTERN(arena, sizeof arena, 1);
    CHECK_BYTES(w->base, arena + MARGIN, BYTES);
    CHECK_PATTERN(received, sizeof received, 3);
    long value = 77;
    begin_epoch(w, FENCE, 1);
    put_long(w, right, BYTES / sizeof value - 1, &value);
    end_epoch(w, FENCE, 1);
    CHECK_EQ(longs(w)[BYTES / sizeof value - 1], value);
    close_window(w);
}

static struct transfer one_long(const struct window *w, enum call call)
{
    return plain_transfer(call, sent, received, 1, MPI_LONG, right, at(w, right, 0));
}

static const char *check_refused(const struct window *w, struct transfer t, int class)
{
    const char *line = REFUSED(class, issue(&t, w->win));
    check_error_line(line, call_names[t.call]);
    return line;
}

/* The target of a dynamic window may be the one to notice; the flush then tells. */
static int issue_and_flush(const struct window *w, struct transfer t)
{
    int code = issue(&t, w->win);
    if (code != MPI_SUCCESS) return code;
    code = MPI_Win_flush(t.target, w->win);
    MPI_Wait(&t.request, MPI_STATUS_IGNORE);
    return code;
}

static void check_out_of_range(const struct window *w, struct transfer t, MPI_Aint offset)
{
    char target[32];
    doing("%s of %d at offset %ld", call_names[t.call], t.count, (long)offset);
    t.displacement = at(w, right, offset);
    snprintf(target, sizeof target, "target %d", right);
    if (flavor == DYNAMIC) {
        const char *line = REFUSED(MPI_ERR_RMA_RANGE, issue_and_flush(w, t));
        check_error_line(line, "MPI_");
        CHECK_TEXT(line, target);
    } else {
        const char *line = check_refused(w, t, MPI_ERR_RMA_RANGE);
        CHECK_TEXT(line, target);
        CHECK_TEXT(line, "4096");
    }
}

static struct transfer strided(const struct window *w, enum call call, MPI_Datatype two_longs)
{
    struct transfer t = plain_transfer(call, sent, received, 2, MPI_LONG, right, at(w, right, 0));
    t.count = 1;
    t.type = two_longs;
    return t;
}

static void try_out_of_range(void)
{
    struct window w = open_guarded(NULL);
    MPI_Datatype forward, backward;
    MPI_Type_vector(2, 1, BYTES / sizeof(long), MPI_LONG, &forward);
    MPI_Type_vector(2, 1, -2, MPI_LONG, &backward);
    MPI_Type_commit(&forward);
    MPI_Type_commit(&backward);
    begin_epoch(&w, LOCK_SHARED, 1);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        check_out_of_range(&w, one_long(&w, call), BYTES);
        check_out_of_range(&w, one_long(&w, call), BYTES - 4);
        check_out_of_range(&w, one_long(&w, call), LONG_MAX - 3 - at(&w, right, 0));
        if (call >= FETCH_AND_OP) continue;
        check_out_of_range(&w, plain_transfer(call, sent, received, BYTES / sizeof(long) + 1, MPI_LONG, right, 0), 0);
        check_out_of_range(&w, strided(&w, call, forward), 0);
        check_out_of_range(&w, strided(&w, call, backward), 8);
    }
    end_epoch(&w, LOCK_SHARED, 1);
    MPI_Type_free(&forward);
    MPI_Type_free(&backward);
    check_unharmed_and_close(&w);
}

TEST(out_of_range, .flavors = EVERY_FLAVOR) { try_out_of_range(); }

TEST(offsets_do_not_wrap, .flavors = FIXED_FLAVORS)
{
    struct window w = OPEN_WINDOW(me % 2 ? 0 : 64, .unit = 16);
    MPI_Datatype far;
    MPI_Type_create_resized(MPI_LONG, 0, 1L << 60, &far);
    MPI_Type_commit(&far);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    begin_epoch(&w, LOCK_ALL, 0);
    CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, sent, 1, MPI_LONG, 0, 1L << 60, 1, MPI_LONG, w.win);
    CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, sent, 1, MPI_LONG, 0, 4, 1, MPI_LONG, w.win);
    CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, sent, 2, MPI_LONG, 0, 0, 2, far, w.win);
    /* The last of these would wrap around to offset 0. No layout may be that large. */
    CHECK_ERROR(MPI_ERR_COUNT, MPI_Put, sent, 17, MPI_LONG, 0, 0, 17, far, w.win);
    if (ranks > 1) CHECK_ERROR(MPI_ERR_RMA_RANGE, MPI_Put, sent, 1, MPI_BYTE, 1, 0, 1, MPI_BYTE, w.win);
    end_epoch(&w, LOCK_ALL, 0);
    for (size_t i = 0; i < w.bytes / sizeof(long); i++) CHECK_EQ(longs(&w)[i], 0);
    MPI_Type_free(&far);
    close_window(&w);
}

static void check_no_access(const struct window *w, const char *when)
{
    for (enum call call = 0; call < CALL_KINDS; call++) {
        doing("%s %s", call_names[call], when);
        check_refused(w, one_long(w, call), MPI_ERR_RMA_SYNC);
    }
}

TEST(access_outside_an_epoch, .flavors = EVERY_FLAVOR)
{
    struct window w = open_guarded(NULL);
    check_no_access(&w, "before any epoch");
    for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
        if (ranks > 1 && kind != FENCE && kind != LOCK_ALL) {
            begin_epoch(&w, kind, 0);
            check_no_access(&w, "in an epoch on another target");
            end_epoch(&w, kind, 0);
        }
        begin_epoch(&w, kind, 1);
        end_epoch(&w, kind, 1);
        check_no_access(&w, epoch_names[kind]);
        barrier();
    }
    check_unharmed_and_close(&w);
}

TEST(closing_what_is_not_open, .flavors = EVERY_FLAVOR)
{
    struct window w = open_guarded(NULL);
    int flag;
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_unlock, right, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush, right, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush_all, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush_local, right, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush_local_all, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_complete, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_wait, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_test, w.win, &flag);
    check_unharmed_and_close(&w);
}

TEST(flush_of_a_rank_that_is_not_locked, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = open_guarded(NULL);
    /* The second time, the rank has been reached before. */
    for (int round = 0; round < 2; round++) {
        begin_epoch(&w, LOCK_SHARED, 0);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush, right, w.win);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush_local, right, w.win);
        end_epoch(&w, LOCK_SHARED, 0);
        begin_epoch(&w, LOCK_SHARED, 1);
        end_epoch(&w, LOCK_SHARED, 1);
    }
    check_unharmed_and_close(&w);
}

TEST(opening_inside_an_epoch, .flavors = EVERY_FLAVOR)
{
    struct window w = open_guarded(NULL);
    MPI_Group group = group_of(1, &right);
    for (enum epoch kind = PSCW; kind < EPOCH_KINDS; kind++) {
        doing("%s", epoch_names[kind]);
        begin_epoch(&w, kind, 1);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock, MPI_LOCK_SHARED, right, 0, w.win);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock_all, 0, w.win);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_start, group, 0, w.win);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_fence, 0, w.win);
        if (kind == PSCW) CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_post, group, 0, w.win);
        if (kind == LOCK_ALL) CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_unlock, right, w.win);
        else CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all, w.win);
        end_epoch(&w, kind, 1);
    }
    MPI_Group_free(&group);
    check_unharmed_and_close(&w);
}

TEST(free_inside_an_epoch, .flavors = EVERY_FLAVOR)
{
    for (enum epoch kind = PSCW; kind < EPOCH_KINDS; kind++) {
        struct window w = open_guarded(NULL);
        doing("%s", epoch_names[kind]);
        begin_epoch(&w, kind, 1);
        CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_free, &w.win);
        end_epoch(&w, kind, 1);
        check_unharmed_and_close(&w);
    }
}

TEST(lock_despite_no_locks, .flavors = EVERY_FLAVOR)
{
    struct window w = open_guarded("no_locks=true");
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock, MPI_LOCK_SHARED, right, 0, w.win);
    CHECK_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock_all, 0, w.win);
    check_unharmed_and_close(&w);
}

static void never_called(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)in, (void)inout, (void)count, (void)type;
    FAIL("a user-defined operation ran");
}

/* With its checks on, the host refuses these itself in every call but MPI_Fetch_and_op. */
static void try_wrong_operations(bool host_checks)
{
    struct {
        MPI_Op op;
        MPI_Datatype type;
    } pairs[] = {
        {NULL, MPI_INT},       {MPI_OP_NULL, MPI_INT}, {MPI_BAND, MPI_DOUBLE},         {MPI_LOR, MPI_FLOAT},
        {MPI_MAXLOC, MPI_INT}, {MPI_SUM, MPI_2INT},    {MPI_MAX, MPI_C_FLOAT_COMPLEX}, {MPI_SUM, MPI_C_BOOL},
    };
    struct window w = open_guarded(NULL);
    MPI_Op_create(never_called, 1, &pairs[0].op);
    begin_epoch(&w, LOCK_SHARED, 1);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        for (int i = 0; takes_op(call) && i < LENGTH(pairs); i++) {
            struct transfer t = plain_transfer(call, sent, received, 1, pairs[i].type, right, at(&w, right, 0));
            t.op = pairs[i].op;
            doing("%s, pair %d", call_names[call], i);
            if (!host_checks || call == FETCH_AND_OP) check_refused(&w, t, MPI_ERR_OP);
            else if (i >= 2) REFUSED(MPI_ERR_OP, issue(&t, w.win));
        }
    }
    end_epoch(&w, LOCK_SHARED, 1);
    MPI_Op_free(&pairs[0].op);
    check_unharmed_and_close(&w);
}

TEST(wrong_operation, .flavors = EVERY_FLAVOR) { try_wrong_operations(true); }

TEST(wrong_type, .flavors = EVERY_FLAVOR)
{
    struct window w = open_guarded(NULL);
    MPI_Datatype derived;
    MPI_Type_contiguous(2, MPI_INT, &derived);
    MPI_Type_commit(&derived);
    begin_epoch(&w, LOCK_SHARED, 1);
    MPI_Aint start = at(&w, right, 0);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Compare_and_swap, sent, w.base, received, MPI_DOUBLE, right, start, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Compare_and_swap, sent, w.base, received, derived, right, start, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Fetch_and_op, sent, received, derived, right, start, MPI_SUM, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Put, sent, 3, MPI_INT, right, start, 2, MPI_INT, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Get, received, 2, MPI_INT, right, start, 3, MPI_INT, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Accumulate, sent, 3, MPI_INT, right, start, 1, derived, MPI_SUM, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Get_accumulate, sent, 2, MPI_INT, received, 1, MPI_INT, right, start, 2, MPI_INT,
                MPI_SUM, w.win);
    CHECK_ERROR(MPI_ERR_TYPE, MPI_Get_accumulate, sent, 1, MPI_INT, received, 1, MPI_DATATYPE_NULL, right, start, 1,
                MPI_INT, MPI_SUM, w.win);
    end_epoch(&w, LOCK_SHARED, 1);
    MPI_Type_free(&derived);
    check_unharmed_and_close(&w);
}

TEST(wrong_flavor, .flavors = FIXED_FLAVORS)
{
    struct window w = open_guarded(NULL);
    CHECK_ERROR(MPI_ERR_RMA_FLAVOR, MPI_Win_attach, w.win, sent, 8);
    CHECK_ERROR(MPI_ERR_RMA_FLAVOR, MPI_Win_detach, w.win, sent);
    check_unharmed_and_close(&w);
}

TEST(flush_of_an_unknown_rank, .flavors = CREATE | ALLOCATE)
{
    struct window w = open_guarded(NULL);
    begin_epoch(&w, LOCK_ALL, 0);
    CHECK_ERROR(MPI_ERR_RANK, MPI_Win_flush, ranks, w.win);
    CHECK_ERROR(MPI_ERR_RANK, MPI_Win_flush_local, -77, w.win);
    end_epoch(&w, LOCK_ALL, 0);
    check_unharmed_and_close(&w);
}

static int handled_class;
static void record_error(MPI_Win *win, int *code, ...)
{
    check_served(*win);
    handled_class = class_of(*code);
}

TEST(user_error_handler_runs, .flavors = CREATE | ALLOCATE)
{
    struct window w = open_guarded(NULL);
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(record_error, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    MPI_Errhandler_free(&handler);
    handled_class = MPI_SUCCESS;
    check_refused(&w, one_long(&w, PUT), MPI_ERR_RMA_SYNC);
    CHECK_EQ(handled_class, MPI_ERR_RMA_SYNC);
    check_unharmed_and_close(&w);
}

TEST(unchecked_range, .flavors = EVERY_FLAVOR, .env = UNCHECKED, .ranks = 2, .settings = "shm tcp")
{
    try_out_of_range();
}
TEST(unchecked_operation, .flavors = EVERY_FLAVOR, .env = UNCHECKED, .ranks = 2, .settings = "shm tcp")
{
    try_wrong_operations(false);
}

TEST(unchecked_arguments, .flavors = FIXED_FLAVORS, .env = UNCHECKED, .ranks = 2, .settings = "shm tcp")
{
    struct window w = open_guarded(NULL);
    CHECK_ERROR(MPI_ERR_RANK, MPI_Win_lock, MPI_LOCK_SHARED, ranks, 0, w.win);
    begin_epoch(&w, LOCK_ALL, 0);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        doing("%s", call_names[call]);
        check_refused(&w, plain_transfer(call, sent, received, 1, MPI_LONG, ranks, 0), MPI_ERR_RANK);
        check_refused(&w, plain_transfer(call, sent, received, 1, MPI_LONG, -77, 0), MPI_ERR_RANK);
        check_refused(&w, plain_transfer(call, sent, received, 1, MPI_LONG, right, -8), MPI_ERR_RMA_RANGE);
        check_refused(&w, plain_transfer(call, sent, received, 1, MPI_DATATYPE_NULL, right, 0), MPI_ERR_TYPE);
        if (call < FETCH_AND_OP)
            check_refused(&w, plain_transfer(call, sent, received, -1, MPI_LONG, right, 0), MPI_ERR_COUNT);
    }
    end_epoch(&w, LOCK_ALL, 0);
    check_unharmed_and_close(&w);
}
