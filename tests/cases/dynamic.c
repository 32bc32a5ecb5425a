/* Dynamic windows: attaching and detaching at any time, in any number. */
#include "data.h"
#include "observe.h"
#include "window.h"

#include <sys/mman.h>

/* A window with nothing attached, whose displacements start at each rank's POOL. */
static struct window open_over(void *pool)
{
    struct window w = OPEN_WINDOW(0, .flavor = DYNAMIC, .memory = pool);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    return w;
}

static void attach(const struct window *w, void *base, size_t bytes)
{
    CHECK_EQ(MPI_Win_attach(w->win, base, bytes), MPI_SUCCESS);
}
static void detach(const struct window *w, void *base) { CHECK_EQ(MPI_Win_detach(w->win, base), MPI_SUCCESS); }

static int put_and_flush(const struct window *w, long index, int count, MPI_Datatype type)
{
    static const long values[] = {11, 22, 33};
    int code = MPI_Put(values, count, MPI_LONG, right, at(w, right, index * sizeof(long)), type == MPI_LONG ? count : 1,
                       type, w->win);
    return code == MPI_SUCCESS ? MPI_Win_flush(right, w->win) : code;
}

static void check_unattached(const struct window *w, long index)
{
    check_error_line(REFUSED(MPI_ERR_RMA_RANGE, put_and_flush(w, index, 1, MPI_LONG)), "MPI_");
}

/* Regions share pages, and are attached in scrambled order. Every 97th is then used. */
static void use_many_regions(long regions)
{
    static const long five = 5;
    long (*pool)[2] = calloc(regions, sizeof *pool);
    struct window w = open_over(pool);
    for (long i = 0; i < regions; i++) attach(&w, pool[i * 7919 % regions], sizeof(long));
    begin_epoch(&w, LOCK_SHARED, 1);
    for (long i = 0; i < regions; i += 97) add_long(&w, right, 2 * i, &five);
    end_epoch(&w, LOCK_SHARED, 1);
    for (long i = 0; i < regions; i += 2) detach(&w, pool[i]);
    begin_epoch(&w, LOCK_SHARED, 1);
    for (long i = 97; i < regions; i += 2 * 97) add_long(&w, right, 2 * i, &five);
    CHECK_EQ(fetch_long(&w, right, 2 * 97, MPI_NO_OP, 0), 10);
    check_unattached(&w, 0);
    check_unattached(&w, 2 * 97 + 1);
    end_epoch(&w, LOCK_SHARED, 1);
    for (long i = 0; i < regions; i++) CHECK_EQ(pool[i][0] + pool[i][1], i % 97 ? 0 : 5 + i % 2 * 5);
    for (long i = regions - 1; i > regions / 2; i -= 2) detach(&w, pool[i]);
    close_window(&w); /* with regions still attached */
    free(pool);
}

TEST(hundreds_of_regions) { use_many_regions(600); }
TEST(hundred_thousand_regions, .ranks = 2, .settings = "shm tcp rdma-shm two-hosts") { use_many_regions(100000); }

TEST(address_reused_with_another_size)
{
    long pool[4] = {0};
    struct window w = open_over(pool);
    for (int round = 0; round < 6; round++) {
        int last = round % 2 ? 0 : 3;
        doing("round %d", round);
        attach(&w, pool, (last + 1) * sizeof(long));
        begin_epoch(&w, LOCK_SHARED, 1);
        store_long(&w, right, last, round);
        check_unattached(&w, last + 1);
        store_long(&w, right, last, round); /* the origin may remember the region of its last access */
        end_epoch(&w, LOCK_SHARED, 1);
        detach(&w, pool);
        begin_epoch(&w, LOCK_SHARED, 1);
        check_unattached(&w, last);
        end_epoch(&w, LOCK_SHARED, 1);
        CHECK_EQ(pool[last], round);
    }
    close_window(&w);
}

/* A registration or key kept from the old pages would move the wrong memory. */
TEST(address_reused_with_other_pages)
{
    char *pool = mmap(NULL, 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *sent = pool + MIB;
    struct window w = open_over(pool);
    for (int round = 0; round < 4; round++) {
        CHECK_EQ(munmap(pool, 2 * MIB), 0);
        CHECK(mmap(pool, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
              pool);
        fill_pattern(sent, MIB, round);
        attach(&w, pool, MIB);
        begin_epoch(&w, LOCK_SHARED, 1);
        CHECK_EQ(MPI_Put(sent, MIB, MPI_BYTE, right, at(&w, right, 0), MIB, MPI_BYTE, w.win), MPI_SUCCESS);
        end_epoch(&w, LOCK_SHARED, 1);
        CHECK_PATTERN(pool, MIB, round);
        detach(&w, pool);
    }
    close_window(&w);
    munmap(pool, 2 * MIB);
}

TEST(overlap_and_unknown_base_are_refused)
{
    static char pool[400];
    static const int overlaps[][2] = {{100, 100}, {100, 1}, {199, 50}, {50, 51}, {120, 10}, {0, 400}};
    struct window w = open_over(pool);
    attach(&w, pool + 100, 100);
    for (int i = 0; i < LENGTH(overlaps); i++)
        CHECK_ERROR(MPI_ERR_RMA_ATTACH, MPI_Win_attach, w.win, pool + overlaps[i][0], overlaps[i][1]);
    begin_capture();
    int negative = MPI_Win_attach(w.win, pool + 300, -8), unknown = MPI_Win_detach(w.win, pool + 101);
    CHECK_EQ(count_lines(end_capture()), 2);
    CHECK(negative != MPI_SUCCESS && unknown != MPI_SUCCESS);
    attach(&w, pool, 100);
    attach(&w, pool + 200, 100);
    attach(&w, pool + 350, 0);
    begin_epoch(&w, LOCK_SHARED, 1);
    store_long(&w, right, 16, 1);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(pool[128], 1);
    for (int offset = 0; offset <= 200; offset += 100) detach(&w, pool + offset);
    detach(&w, pool + 350);
    close_window(&w);
}

TEST(one_datatype_over_several_regions)
{
    long pool[9] = {0}, seen[3] = {0};
    struct window w = open_over(pool);
    MPI_Datatype apart, absolute;
    MPI_Aint addresses[] = {at(&w, right, 8 * sizeof(long)), at(&w, right, 0), at(&w, right, 4 * sizeof(long))};
    MPI_Type_vector(3, 1, 4, MPI_LONG, &apart);
    MPI_Type_create_hindexed_block(3, 1, addresses, MPI_LONG, &absolute);
    MPI_Type_commit(&apart);
    MPI_Type_commit(&absolute);
    for (int i = 0; i < 9; i += 4) attach(&w, &pool[i], sizeof(long));
    begin_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(put_and_flush(&w, 0, 3, apart), MPI_SUCCESS);
    CHECK_EQ(
        MPI_Get_accumulate((long[]){1, 2, 3}, 3, MPI_LONG, seen, 3, MPI_LONG, right, 0, 1, absolute, MPI_SUM, w.win),
        MPI_SUCCESS);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_BYTES(seen, ((long[]){33, 11, 22}), sizeof seen);

    doing("a put whose middle block is not attached");
    detach(&w, &pool[4]);
    begin_epoch(&w, LOCK_SHARED, 1);
    REFUSED(MPI_ERR_RMA_RANGE, put_and_flush(&w, 0, 3, apart));
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_BYTES(pool, ((long[]){13, 0, 0, 0, 25, 0, 0, 0, 34}), sizeof pool);
    MPI_Type_free(&apart);
    MPI_Type_free(&absolute);
    close_window(&w);
}

TEST(every_epoch_reports_unattached_memory)
{
    static const long value = 1;
    long pool[2] = {0};
    struct window w = open_over(pool);
    attach(&w, pool, sizeof(long));
    for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
        doing("%s", epoch_names[kind]);
        begin_epoch(&w, kind, 1);
        add_long(&w, right, 0, &value);
        begin_capture();
        int put = MPI_Put(&value, 1, MPI_LONG, right, at(&w, right, sizeof(long)), 1, MPI_LONG, w.win);
        int closing = kind == FENCE      ? MPI_Win_fence(0, w.win)
                      : kind == PSCW     ? MPI_Win_complete(w.win)
                      : kind == LOCK_ALL ? MPI_Win_unlock_all(w.win)
                                         : MPI_Win_unlock(right, w.win);
        check_error_line(end_capture(), "MPI_");
        CHECK_EQ(class_of(put == MPI_SUCCESS ? closing : put), MPI_ERR_RMA_RANGE);
        if (kind == PSCW) CHECK_EQ(MPI_Win_wait(w.win), MPI_SUCCESS);
        barrier();
        CHECK_BYTES(pool, ((long[]){kind + 1, 0}), sizeof pool);
    }
    close_window(&w);
}

/* The table of regions grows and shrinks while peers use a region that stays. */
TEST(attach_while_others_operate, .min_ranks = 2)
{
    enum { REGIONS = 300, STAYING = REGIONS / 2 };
    long pool[REGIONS] = {0}, round;
    struct window w = open_over(pool);
    attach(&w, &pool[STAYING], sizeof(long));
    begin_epoch(&w, LOCK_ALL, 0);
    for (round = 0; contending(round); round++) {
        for (int i = 0; i < REGIONS; i += 1 + round % 7)
            if (i != STAYING) attach(&w, &pool[i], sizeof(long));
        CHECK_EQ(fetch_long(&w, right, STAYING, MPI_SUM, 1), round);
        for (int i = 0; i < REGIONS; i += 1 + round % 7)
            if (i != STAYING) detach(&w, &pool[i]);
    }
    end_epoch(&w, LOCK_ALL, 0);
    CHECK_EQ(sum_over_ranks(pool[STAYING] - round), 0);
    close_window(&w);
}
