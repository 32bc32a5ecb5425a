/* Making windows: sizes and units by rank, communicators, attributes, info keys, and many at once. */
#include "data.h"
#include "window.h"

/* Each member writes its world rank to the next, and checks what the one before wrote. */
static void pass_around(const struct window *w, int rank, int members, long expected)
{
    long mine = me;
    MPI_Win_fence(0, w->win);
    put_long(w, (rank + 1) % members, 0, &mine);
    MPI_Win_fence(0, w->win);
    CHECK_EQ(longs(w)[0], expected);
}

static int unit_of(int rank) { return (int[]){1, 8, 3, 4096}[rank % 4]; }
static size_t size_of(int rank) { return (size_t)unit_of(rank) * (ranks + 5 * rank); }

TEST(sizes_and_units_differ, .flavors = FIXED_FLAVORS)
{
    struct window w = OPEN_WINDOW(size_of(me), .unit = unit_of(me));
    char mark = me + 1, *bytes = w.base;
    MPI_Win_fence(0, w.win);
    for (int target = 0; target < ranks; target++)
        MPI_Put(&mark, 1, MPI_CHAR, target, 5 * target + me, 1, MPI_CHAR, w.win);
    MPI_Win_fence(0, w.win);
    for (size_t i = 0; i < w.bytes; i++) {
        long source = (long)(i / unit_of(me)) - 5 * me;
        CHECK_EQ(bytes[i], i % unit_of(me) == 0 && source >= 0 ? source + 1 : 0);
    }
    close_window(&w);
}

TEST(ranks_without_memory, .flavors = EVERY_FLAVOR)
{
    for (int owner = -1; owner < ranks && owner < 2; owner++) {
        struct window w = OPEN_WINDOW(me == owner ? sizeof(long) : 0);
        long value = 40, unread = -1;
        for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
            doing("owner %d, %s", owner, epoch_names[kind]);
            begin_epoch(&w, kind, 1);
            for (enum call call = 0; call < (is_passive(kind) ? FETCH_AND_OP : RPUT); call++) {
                struct transfer t = plain_transfer(call, &value, &unread, 0, MPI_LONG, right, at(&w, right, 0));
                perform(&t, w.win);
            }
            if (is_passive(kind)) MPI_Win_flush_all(w.win);
            if (right == owner) add_long(&w, right, 0, &value);
            end_epoch(&w, kind, 1);
        }
        CHECK_EQ(unread, -1);
        if (me == owner) CHECK_EQ(longs(&w)[0], EPOCH_KINDS * value);
        close_window(&w);
    }
}

TEST(null_process_is_a_no_op, .flavors = CREATE | ALLOCATE)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    long value = 1, unread = -1;
    begin_epoch(&w, LOCK_ALL, 0);
    for (enum call call = 0; call < CALL_KINDS; call++) {
        struct transfer t = plain_transfer(call, &value, &unread, 1, MPI_LONG, MPI_PROC_NULL, 0);
        perform(&t, w.win);
    }
    end_epoch(&w, LOCK_ALL, 0);
    CHECK_EQ(unread, -1);
    CHECK_EQ(longs(&w)[0], 0);
    close_window(&w);
}

TEST(communicator_freed_first, .flavors = EVERY_FLAVOR)
{
    for (int colors = 1; colors <= 2; colors++) {
        MPI_Comm reversed;
        int rank, members;
        MPI_Comm_split(MPI_COMM_WORLD, me % colors, -me, &reversed);
        MPI_Comm_rank(reversed, &rank);
        MPI_Comm_size(reversed, &members);
        struct window w = OPEN_WINDOW(sizeof(long), .comm = reversed);
        MPI_Comm_free(&reversed);
        pass_around(&w, rank, members, rank == 0 ? me % colors : me + colors);
        MPI_Group own = group_of(1, &me);
        MPI_Win_post(own, 0, w.win);
        MPI_Win_start(own, 0, w.win);
        put_long(&w, rank, 0, &(long){99});
        MPI_Win_complete(w.win);
        MPI_Win_wait(w.win);
        CHECK_EQ(longs(&w)[0], 99);
        MPI_Group_free(&own);
        close_window(&w);
    }
}

/* Ranks that have made different numbers of windows must still agree on the next one. */
TEST(overlapping_communicators, .flavors = EVERY_FLAVOR)
{
    struct window own[4];
    for (int i = 0; i <= me % 4; i++) own[i] = OPEN_WINDOW(sizeof(long), .comm = MPI_COMM_SELF);
    struct window all = OPEN_WINDOW(sizeof(long));
    for (int absent = 0; absent < ranks; absent++) {
        MPI_Comm others;
        MPI_Comm_split(MPI_COMM_WORLD, me == absent ? MPI_UNDEFINED : 0, me, &others);
        if (me == absent) continue;
        struct window w = OPEN_WINDOW(sizeof(long), .comm = others);
        pass_around(&w, me - (me > absent), ranks - 1, left == absent ? (left + ranks - 1) % ranks : left);
        close_window(&w);
        MPI_Comm_free(&others);
    }
    pass_around(&all, me, ranks, left);
    for (int i = 0; i <= me % 4; i++) {
        pass_around(&own[i], 0, 1, me);
        close_window(&own[i]);
    }
    close_window(&all);
}

TEST(own_traffic_stays_off_the_communicator, .flavors = EVERY_FLAVOR)
{
    int value, arrived;
    MPI_Request any;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &any);
    struct window w = OPEN_WINDOW(sizeof(long));
    for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
        begin_epoch(&w, kind, 1);
        end_epoch(&w, kind, 1);
    }
    close_window(&w);
    MPI_Test(&any, &arrived, MPI_STATUS_IGNORE);
    CHECK(!arrived);
    MPI_Cancel(&any);
    MPI_Wait(&any, MPI_STATUS_IGNORE);
}

TEST(many_alive_and_freed_out_of_order, .flavors = EVERY_FLAVOR)
{
    struct window w[200];
    const int count = scaled(40) < LENGTH(w) ? scaled(40) : LENGTH(w);
    for (int i = 0; i < count; i++) {
        w[i] = OPEN_WINDOW(sizeof(long) * (1 + i * i));
        longs(&w[i])[i * i] = i * ranks + me;
    }
    for (int i = 0; i < count; i += 2) close_window(&w[i]);
    for (int i = 0; i < count; i += 2) {
        w[i] = OPEN_WINDOW(sizeof(long) * (1 + i * i));
        longs(&w[i])[i * i] = i * ranks + me;
    }
    barrier();
    for (int i = count - 1; i >= 0; i--) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, w[i].win);
        CHECK_EQ(load_long(&w[i], right, i * i), i * ranks + right);
        MPI_Win_unlock(right, w[i].win);
        close_window(&w[i]);
    }
}

TEST(two_windows_over_one_buffer, .flavors = CREATE | DYNAMIC)
{
    struct window whole = OPEN_WINDOW(3 * sizeof(long), .flavor = ALLOCATE);
    struct window part = OPEN_WINDOW(sizeof(long), .memory = (long *)whole.base + 1);
    pass_around(&part, me, ranks, left);
    close_window(&part);
    begin_epoch(&whole, LOCK_SHARED, 1);
    CHECK_EQ(load_long(&whole, right, 1), me);
    end_epoch(&whole, LOCK_SHARED, 1);
    close_window(&whole);
}

static void *attribute(MPI_Win win, int key)
{
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static int count_deletion(MPI_Win win, int key, void *deletions, void *state)
{
    (void)win, (void)key, (void)state;
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

TEST(attributes_name_and_group, .flavors = EVERY_FLAVOR)
{
    const int flavors[] = {[CREATE] = MPI_WIN_FLAVOR_CREATE,
                           [ALLOCATE] = MPI_WIN_FLAVOR_ALLOCATE,
                           [DYNAMIC] = MPI_WIN_FLAVOR_DYNAMIC,
                           [SHARED] = MPI_WIN_FLAVOR_SHARED};
    struct window w = OPEN_WINDOW(24 + 8 * me, .unit = 4);
    CHECK(attribute(w.win, MPI_WIN_BASE) == (flavor == DYNAMIC ? MPI_BOTTOM : w.base));
    CHECK_EQ(*(MPI_Aint *)attribute(w.win, MPI_WIN_SIZE), flavor == DYNAMIC ? 0 : w.bytes);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_DISP_UNIT), flavor == DYNAMIC ? 1 : 4);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_CREATE_FLAVOR), flavors[flavor]);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
#if MPI_ABI_VERSION <= 0
    CHECK(MPI_Win_f2c(MPI_Win_c2f(w.win)) == w.win);
#endif

    char name[MPI_MAX_OBJECT_NAME];
    int length, relation, key, deletions = 0;
    MPI_Win_get_name(w.win, name, &length);
    CHECK_TEXT(name, "under test");
    MPI_Group group, world;
    MPI_Win_get_group(w.win, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_compare(group, world, &relation);
    CHECK_EQ(relation, MPI_IDENT);
    MPI_Group_free(&group);
    MPI_Group_free(&world);

    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Win_set_attr(w.win, key, &deletions);
    close_window(&w);
    CHECK_EQ(deletions, 1);
    MPI_Win_free_keyval(&key);
}

static void check_info(const struct window *w, const char *key, const char *expected)
{
    const char *value = window_info(w->win, key);
    if (strcmp(value, expected) != 0) FAIL("%s is \"%s\", expected \"%s\"", key, value, expected);
}

static void set_info(const struct window *w, const char *words)
{
    MPI_Info info = make_info(words);
    MPI_Win_set_info(w->win, info);
    MPI_Info_free(&info);
}

TEST(info_defaults, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(8);
    check_info(&w, "no_locks", "false");
    check_info(&w, "accumulate_ordering", "rar,raw,war,waw");
    check_info(&w, "accumulate_ops", "same_op_no_op");
    check_info(&w, "same_size", "false");
    check_info(&w, "same_disp_unit", "false");
    check_info(&w, "acc_single_intrinsic", "false");
    check_info(&w, "mpi_accumulate_granularity", "0");
    check_info(&w, "mpi_assert_memory_alloc_kinds", "");
    CHECK_TEXT(window_info(w.win, "mpi_memory_alloc_kinds"), "mpi");
    CHECK_TEXT(window_info(w.win, "mpi_memory_alloc_kinds"), "system");
    close_window(&w);
}

TEST(info_given_at_creation, .flavors = EVERY_FLAVOR)
{
    struct window w =
        OPEN_WINDOW(8, .info = "no_locks=true accumulate_ordering=none accumulate_ops=same_op same_size=true "
                               "same_disp_unit=true acc_single_intrinsic=true unknown_key=1");
    check_info(&w, "no_locks", "true");
    check_info(&w, "accumulate_ordering", "none");
    check_info(&w, "accumulate_ops", "same_op");
    check_info(&w, "same_size", "true");
    check_info(&w, "same_disp_unit", "true");
    check_info(&w, "acc_single_intrinsic", "true");
    pass_around(&w, me, ranks, left);
    close_window(&w);
}

TEST(info_of_mpi_4_1, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(8, .info = "mpi_accumulate_granularity=4096 mpi_assert_memory_alloc_kinds=system");
    check_info(&w, "mpi_accumulate_granularity", "4096");
    check_info(&w, "mpi_assert_memory_alloc_kinds", "system");
    set_info(&w, "mpi_accumulate_granularity=8");
    check_info(&w, "mpi_accumulate_granularity", "8");
    close_window(&w);
}

/* Without the key, the lock is released several times within so large an accumulate. */
TEST(granule_is_changed_at_once, .flavors = ALLOCATE | SHARED, .ranks = 2, .settings = "shm")
{
    enum { COUNT = 3 * MIB / sizeof(long) };
    struct window w = OPEN_WINDOW(3 * MIB, .info = "mpi_accumulate_granularity=3145728");
    long *values = malloc(3 * MIB), *seen = malloc(3 * MIB);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < COUNT; i++) values[i] = 1;
    for (long round = 0; contending(round); round++) {
        MPI_Get_accumulate(values, COUNT, MPI_LONG, seen, COUNT, MPI_LONG, 0, 0, COUNT, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        CHECK_BYTES(seen, seen + 1, 3 * MIB - sizeof(long));
    }
    MPI_Win_unlock_all(w.win);
    free(values);
    free(seen);
    close_window(&w);
}

TEST(info_changed_later, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(8, .info = "no_locks=true");
    set_info(&w, "no_locks=false accumulate_ordering=rar,waw");
    check_info(&w, "no_locks", "false");
    check_info(&w, "accumulate_ordering", "rar,waw");
    check_served(w.win);
    begin_epoch(&w, LOCK_EXCLUSIVE, 1);
    store_long(&w, right, 0, me);
    end_epoch(&w, LOCK_EXCLUSIVE, 1);
    CHECK_EQ(longs(&w)[0], left);
    close_window(&w);
}

/* A window may take over the info of one that was freed. */
TEST(info_is_not_inherited, .flavors = EVERY_FLAVOR)
{
    const char *changes[] = {"no_locks=true", "unknown_key=1", "mpi_minimum_memory_alignment=128 unknown_key=1"};
    for (int round = 0; round < 9; round++) {
        struct window w = OPEN_WINDOW(8);
        check_info(&w, "no_locks", "false");
        check_info(&w, "mpi_minimum_memory_alignment", "64");
        check_info(&w, "unknown_key", "");
        if (round % 3 == 2) set_info(&w, changes[round / 3]);
        check_info(&w, "no_locks", round == 2 ? "true" : "false");
        close_window(&w);
    }
    struct window given = OPEN_WINDOW(8, .info = "no_locks=true");
    check_info(&given, "no_locks", "true");
    close_window(&given);
}

TEST(minimum_alignment, .flavors = ALLOCATE | SHARED)
{
    for (size_t alignment = 64; alignment <= 2 * MIB; alignment *= 32) {
        char info[96];
        snprintf(info, sizeof info, "mpi_minimum_memory_alignment=%zu alloc_shared_noncontig=true", alignment);
        struct window w = OPEN_WINDOW(8 + 24 * me, .info = info);
        CHECK_EQ((uintptr_t)w.base % alignment, 0);
        pass_around(&w, me, ranks, left);
        close_window(&w);
    }
}

TEST(names_count_up, .alone = true, .ranks = 2, .settings = "shm")
{
    for (int i = 0; i < 5; i++) {
        char name[MPI_MAX_OBJECT_NAME], expected[32];
        MPI_Win win;
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        check_served(win);
        MPI_Win_get_name(win, name, &(int){0});
        CHECK_BYTES(name, expected, 1 + snprintf(expected, sizeof expected, "ucx window %d", i));
        MPI_Win_free(&win);
    }
}
