/* The places where Open MPI calls a component at an awkward time, or would show its doings to the user. */
#include "observe.h"
#include "window.h"

static void use_window(const struct window *w)
{
    long mine = me + 1;
    begin_epoch(w, FENCE, 1);
    put_long(w, right, 0, &mine);
    end_epoch(w, FENCE, 1);
    CHECK_EQ(longs(w)[0], left + 1);
    begin_epoch(w, LOCK_EXCLUSIVE, 1);
    CHECK_EQ(fetch_long(w, right, 0, MPI_SUM, 1), mine);
    end_epoch(w, LOCK_EXCLUSIVE, 1);
}

static void use_every_flavor(void)
{
    for (enum flavor kind = CREATE; kind <= DYNAMIC; kind *= 2) {
        struct window w = OPEN_WINDOW(sizeof(long), .flavor = kind);
        use_window(&w);
        close_window(&w);
    }
}

/* The host frees leaked windows in handle order, which the hole left by `early` makes differ between ranks. */
TEST(windows_leaked_at_finalize, .own_init = true, .ranks = 3, .settings = "shm tcp rdma-tcp async pml-ucx two-hosts")
{
    start_mpi();
    struct window early = {0};
    if (me == 0) early = OPEN_WINDOW(8, .comm = MPI_COMM_SELF);
    struct window created = OPEN_WINDOW(8, .flavor = CREATE);
    if (me == 0) close_window(&early);
    struct window allocated = OPEN_WINDOW(8), dynamic = OPEN_WINDOW(8, .flavor = DYNAMIC);
    use_window(&created);
    use_window(&allocated);
    use_window(&dynamic);
    MPI_Win_lock_all(0, created.win);
    fetch_long(&created, right, 0, MPI_SUM, 1);
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
}

static int use_and_free(MPI_Comm comm, int key, void *window, void *state)
{
    (void)comm, (void)key, (void)state;
    use_window(window);
    close_window(window);
    use_every_flavor();
    return MPI_SUCCESS;
}

TEST(rma_in_a_finalize_callback, .own_init = true, .ranks = 2, .settings = "shm tcp")
{
    int key;
    start_mpi();
    struct window w = OPEN_WINDOW(8, .flavor = CREATE);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, use_and_free, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &w);
    MPI_Finalize();
    CHECK(w.win == MPI_WIN_NULL);
}

TEST(no_window_costs_nothing, .own_init = true, .ranks = 2, .settings = "shm")
{
    start_mpi();
    CHECK_EQ(counter("workers"), 0);
    end_counters();
    MPI_Finalize();
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static void use_session(const char *level, bool leak)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info info = make_info(level);
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "osc-ucx tests", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    for (enum flavor kind = CREATE; kind <= SHARED; kind *= 2) {
        struct window w = OPEN_WINDOW(3 * sizeof(long), .comm = comm, .flavor = kind);
        MPI_Datatype spaced; /* its cached layout needs a keyval, and those die with the session */
        MPI_Type_vector(2, 1, 2, MPI_LONG, &spaced);
        MPI_Type_commit(&spaced);
        MPI_Win_fence(0, w.win);
        static const long pair[] = {1, 2};
        MPI_Accumulate(pair, 2, MPI_LONG, 0, at(&w, 0, 0), 1, spaced, MPI_SUM, w.win);
        MPI_Win_fence(0, w.win);
        CHECK_EQ(longs(&w)[2], me == 0 ? 2 * ranks : 0);
        MPI_Type_free(&spaced);
        if (!leak || kind != CREATE) close_window(&w);
    }
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

TEST(sessions_one_after_another, .own_init = true, .ranks = 2, .settings = "shm tcp async")
{
    use_session("thread_level=MPI_THREAD_SINGLE", false);
    use_session("thread_level=MPI_THREAD_MULTIPLE", false);
    use_session("thread_level=MPI_THREAD_SINGLE", true);
}
#endif

/* With monitoring, Open MPI 6.0.0rc2 crashes in MPI_Init, whatever the component. */
#if OMPI_MAJOR_VERSION == 4 || OMPI_MAJOR_VERSION == 5
TEST(under_monitoring,
     .env = "OMPI_MCA_pml_monitoring_enable=1 OMPI_MCA_pml=ob1,monitoring OMPI_MCA_osc=ucx,monitoring", .ranks = 2,
     .settings = "shm tcp")
{
    struct window first = OPEN_WINDOW(sizeof(long));
    long sent = host_counter("osc_monitoring_messages_sent_count");
    use_every_flavor();
    use_window(&first);
    /* Monitoring knows components by name, and this one is named "ucx" only on 4.1. */
    if (OMPI_MAJOR_VERSION == 4) CHECK_GE(host_counter("osc_monitoring_messages_sent_count") - sent, 4);
    close_window(&first);
}
#endif

static int callbacks;

static int count_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *keep)
{
    (void)comm, (void)key, (void)state, (void)value, (void)copy;
    callbacks++;
    *keep = 0;
    return MPI_SUCCESS;
}

static int count_type_copy(MPI_Datatype type, int key, void *state, void *value, void *copy, int *keep)
{
    (void)type;
    return count_copy(MPI_COMM_NULL, key, state, value, copy, keep);
}

TEST(attribute_callbacks_do_not_run, .flavors = EVERY_FLAVOR)
{
    int comm_key, type_key;
    long seen[3];
    MPI_Datatype inner, outer;
    MPI_Comm_create_keyval(count_copy, MPI_COMM_NULL_DELETE_FN, &comm_key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, comm_key, NULL);
    MPI_Type_create_keyval(count_type_copy, MPI_TYPE_NULL_DELETE_FN, &type_key, NULL);
    MPI_Type_vector(2, 1, 2, MPI_LONG, &inner);
    MPI_Type_contiguous(1, inner, &outer);
    MPI_Type_commit(&outer);
    MPI_Type_set_attr(inner, type_key, NULL);
    MPI_Type_set_attr(outer, type_key, NULL);
    struct window w = OPEN_WINDOW(sizeof seen);
    begin_epoch(&w, FENCE, 1);
    MPI_Get(seen, 1, outer, right, at(&w, right, 0), 1, outer, w.win);
    end_epoch(&w, FENCE, 1);
    close_window(&w);
    CHECK_EQ(callbacks, 0);
    MPI_Type_free(&inner);
    MPI_Type_free(&outer);
    MPI_Type_free_keyval(&type_key);
    MPI_Comm_delete_attr(MPI_COMM_WORLD, comm_key);
    MPI_Comm_free_keyval(&comm_key);
}

/* A target that waits in a point-to-point call, or in making another window, serves its peers from there. */
TEST(target_blocked_in_other_calls, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    for (int round = 0; round < 2; round++) {
        if (me == 1) {
            sleep_seconds(0.005);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
            CHECK_EQ(fetch_long(&w, 0, 0, MPI_SUM, 1), round);
            MPI_Win_unlock(0, w.win);
        }
        if (round == 1) use_every_flavor();
        else if (me == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else if (me == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    close_window(&w);
}

/* Rank 0 is stuck in a send until rank 1 receives, and rank 1 waits in a fence or PSCW meanwhile. */
TEST(waits_drive_point_to_point, .flavors = EVERY_FLAVOR, .min_ranks = 2)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    char *message = calloc(1, MIB);
    for (enum epoch kind = FENCE; kind <= PSCW; kind++) {
        MPI_Request request = MPI_REQUEST_NULL;
        message[MIB - 1] = me == 0 ? kind + 1 : 0;
        if (me == 1) MPI_Irecv(message, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        if (me == 0) MPI_Ssend(message, MIB, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        begin_epoch(&w, kind, 1);
        end_epoch(&w, kind, 1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (me == 1) CHECK_EQ(message[MIB - 1], kind + 1);
    }
    free(message);
    close_window(&w);
}
