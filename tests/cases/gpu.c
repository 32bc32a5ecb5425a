/* What a GPU in the node costs and saves, in calls of the driver, and the ways in which its memory can mislead. */
#include <sys/mman.h>

#include "data.h"
#include "device.h"
#include "observe.h"
#include "random_type.h"
#include "team.h"

#define ON_ONE_HOST .ranks = 2, .settings = "gpu gpu-no-cache"
#define ANYWHERE .ranks = 2, .settings = GPU_SETTINGS
#define GPU_WINDOW .ranks = 2, .settings = DEVICE_WINDOW_SETTINGS

TEST(host_buffers_are_looked_up_once, .flavors = ALLOCATE | CREATE, ANYWHERE)
{
    const long rounds = in_setting("gpu gpu-no-cache") ? 1000000 : 2000;
    struct memory unused = new_memory(ON_DEVICE, 8);
    struct window w = OPEN_WINDOW(16);
    /* One page, since two can displace each other from the memory of pages. */
    long *value = aligned_alloc(4 * KIB, MIB);
    *value = 5;
    begin_epoch(&w, LOCK_ALL, 1);
    load_long(&w, right, 0);
    barrier();
    take_calls();
    for (long i = 0; i < rounds; i++) put_long(&w, right, 0, value);
    for (long i = 0; i < 100; i++) MPI_Fetch_and_op(value, value + 1, MPI_LONG, right, 8, MPI_SUM, w.win);
    end_epoch(&w, LOCK_ALL, 1);
    struct driver_calls calls = take_calls();
    CHECK(longs(&w)[0] == 5 && longs(&w)[1] == 500);
    CHECK_EQ(calls.registrations, 0);
    CHECK_LE(calls.pointer_queries, 5);
    free(value);
    close_window(&w);
    free_memory(&unused);
}

TEST(asserted_host_buffers_are_not_looked_up, ON_ONE_HOST)
{
    struct window w = OPEN_WINDOW(8, .info = "mpi_assert_memory_alloc_kinds=mpi,system");
    char *pages = calloc(1, MIB);
    begin_epoch(&w, LOCK_ALL, 1);
    take_calls();
    for (size_t at = 0; at < MIB; at += 4 * KIB) put_long(&w, right, 0, (long *)(pages + at));
    CHECK_EQ(take_calls().pointer_queries, 0);
    end_epoch(&w, LOCK_ALL, 1);
    free(pages);
    close_window(&w);
}

static long counted_operations(void)
{
    return counter("mapped_operations") + counter("ring_operations") + counter("message_operations") +
           counter("rdma_operations");
}

TEST(an_operation_of_several_staged_pieces_counts_once, .flavors = CREATE, ANYWHERE)
{
    const int count = 9 * MIB / sizeof(long);
    struct memory source = new_memory(ON_DEVICE, count * sizeof(long));
    struct window w = OPEN_WINDOW(count * sizeof(long));
    begin_epoch(&w, LOCK_SHARED, 1);
    const long before = counted_operations();
    MPI_Accumulate(source.address, count, MPI_LONG, right, 0, count, MPI_LONG, MPI_BXOR, w.win);
    CHECK_EQ(counted_operations() - before, 1);
    end_epoch(&w, LOCK_SHARED, 1);
    close_window(&w);
    free_memory(&source);
}

static void put_and_compare(const struct window *w, const void *from, long expected)
{
    begin_epoch(w, LOCK_SHARED, 1);
    put_long(w, right, 0, from);
    end_epoch(w, LOCK_SHARED, 1);
    CHECK_EQ(longs(w)[0], expected);
}

TEST(an_address_changes_its_kind, .flavors = ALLOCATE | CREATE, ANYWHERE)
{
    struct window w = OPEN_WINDOW(8);
    put_and_compare(&w, &(long){1}, 1);
    for (int by_malloc = 0; by_malloc < 2; by_malloc++) {
        const size_t bytes = 64 * MIB;
        char *host = by_malloc ? malloc(bytes) : mmap(NULL, bytes, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        long *place = (long *)(((uintptr_t)host + MIB) / MIB * MIB);
        put_and_compare(&w, place, *place = 2);
        if (by_malloc) free(host);
        else munmap(host, bytes);
        DRIVER(stand_in_settings)()->next_address = place;
        struct memory device = new_memory(ON_DEVICE, 8);
        CHECK(device.address == place);
        reset_memory(&device, 8, 1);
        put_and_compare(&w, place, device.model[0]);
        free_memory(&device);
        CHECK(mmap(place, 8, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == place);
        put_and_compare(&w, place, *place = 3);
        munmap(place, 8);
    }
    close_window(&w);
}

TEST(pinned_memory_comes_back_as_device_memory, ON_ONE_HOST)
{
    struct window w = OPEN_WINDOW(8);
    void *place = NULL;
    for (int round = 0; round < 4; round++) {
        DRIVER(stand_in_settings)()->next_address = place;
        struct memory memory = new_memory((enum kind[]){PINNED, ON_DEVICE, MANAGED, ON_DEVICE}[round], 8);
        reset_memory(&memory, 8, round);
        put_and_compare(&w, place = memory.address, memory.model[0]);
        free_memory(&memory);
    }
    close_window(&w);
}

TEST(a_failed_query_is_not_taken_for_host_memory, .flavors = DYNAMIC, ON_ONE_HOST)
{
    struct memory device = new_memory(ON_DEVICE, 8);
    struct window w = OPEN_WINDOW(8);
    long *host = calloc(1, 64 * MIB);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    DRIVER(stand_in_settings)()->fails_queries = true;
    put_and_compare(&w, host, *host = 7);
    begin_epoch(&w, LOCK_SHARED, 1);
    CHECK_ERROR(MPI_ERR_BUFFER, MPI_Put, device.address, 1, MPI_LONG, right, at(&w, right, 0), 1, MPI_LONG, w.win);
    CHECK_ERROR(MPI_ERR_BUFFER, MPI_Win_attach, w.win, device.address, 8);
    end_epoch(&w, LOCK_SHARED, 1);
    DRIVER(stand_in_settings)()->fails_queries = false;
    CHECK_EQ(longs(&w)[0], 7);
    free(host);
    close_window(&w);
    free_memory(&device);
}

TEST(one_copy_between_devices, .flavors = CREATE | DYNAMIC, ON_ONE_HOST, .env = WITHOUT_THREAD)
{
    const size_t bytes = 32 * MIB;
    struct memory buffer = new_memory(ON_DEVICE, bytes), exposed = new_memory(ON_DEVICE, bytes);
    struct window w = window_over(&exposed, bytes);
    for (enum call call = PUT; call <= GET; call++) {
        struct transfer t = plain_transfer(call, buffer.address, buffer.address, bytes, MPI_BYTE, 1, at(&w, 1, 0));
        reset_memory(&buffer, bytes, 1);
        reset_memory(&exposed, bytes, 2);
        struct driver_calls calls = while_target_sleeps(&w, &t);
        CHECK(calls.copies == 1 && calls.device_to_device == 1);
        if (call == PUT && me == 1) fill_pattern(exposed.model, bytes, 1);
        if (call == GET && me == 0) fill_pattern(buffer.model, bytes, 2);
        verify_memory(&buffer, bytes);
        verify_memory(&exposed, bytes);
    }
    close_window_over(&w, &exposed);
    free_memory(&buffer);
}

enum { BLOCKS = 10000, STRIDE = 8, SPAN = BLOCKS * STRIDE * sizeof(long) };

/* PLACES gets the index of each block. */
static MPI_Datatype column(bool is_regular, int *places)
{
    MPI_Datatype type;
    uint64_t state = 1;
    for (int i = 0; i < BLOCKS; i++) places[i] = i * STRIDE + (is_regular ? 0 : random_below(&state, STRIDE - 1));
    if (is_regular) MPI_Type_vector(BLOCKS, 1, STRIDE, MPI_LONG, &type);
    else MPI_Type_create_indexed_block(BLOCKS, 1, places, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

/* On two hosts, it is the target's progress thread that serves its device, with no context of its own. */
TEST(a_column_takes_few_copies, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "gpu gpu-two-hosts gpu-soft-nic")
{
    struct memory buffer = new_memory(ON_DEVICE, SPAN), exposed = new_memory(ON_DEVICE, SPAN);
    struct window w = window_over(&exposed, SPAN);
    static int places[BLOCKS];
    DRIVER(stand_in_settings)()->watches_handlers = true;
    for (int round = 0; round < 6; round++) {
        const enum call call = (enum call[]){PUT, GET, ACCUMULATE}[round % 3];
        const bool is_regular = round < 3;
        MPI_Datatype type = column(is_regular, places);
        struct transfer t = plain_transfer(call, buffer.address, buffer.address, 1, type, 1, at(&w, 1, 0));
        doing("%s, regular %d", call_names[call], is_regular);
        reset_memory(&buffer, SPAN, 1);
        reset_memory(&exposed, SPAN, 2);
        struct driver_calls calls = while_target_sleeps(&w, &t);
        /* The target copies each message by itself. An adapter's hold 8 KiB, and all describe few irregular blocks. */
        const bool has_many_messages = in_setting("gpu-soft-nic") || (!is_regular && !in_setting("gpu"));
        CHECK_LE(calls.copies, has_many_messages ? BLOCKS / 50 : 16);
        CHECK_EQ(calls.copies_in_handlers, 0);
        for (int i = 0; i < BLOCKS; i++) {
            unsigned long own = buffer.model[places[i]], theirs = exposed.model[places[i]];
            if (call == GET && me == 0) buffer.model[places[i]] = theirs;
            if (call != GET && me == 1) exposed.model[places[i]] = call == PUT ? own : own + theirs;
        }
        verify_memory(&buffer, SPAN);
        verify_memory(&exposed, SPAN);
        MPI_Type_free(&type);
    }
    DRIVER(stand_in_settings)()->watches_handlers = false;
    close_window_over(&w, &exposed);
    free_memory(&buffer);
}

#ifdef UCX_MAY_REACH_DEVICES
/* Over TCP, UCX does a native put in software, here on the target's progress thread. */
TEST(native_put_to_a_sleeping_target, .flavors = CREATE | DYNAMIC, .ranks = 2, .settings = "gpu-rdma")
{
    if (skips_device_window()) return;
    struct memory buffer = new_memory(ON_DEVICE, MIB), exposed = new_memory(ON_DEVICE, MIB);
    struct window w = window_over(&exposed, MIB);
    struct transfer t = plain_transfer(PUT, buffer.address, NULL, MIB, MPI_BYTE, 1, at(&w, 1, 0));
    const long before = counter("rdma_bytes");
    reset_memory(&buffer, MIB, 1);
    reset_memory(&exposed, MIB, 2);
    while_target_sleeps(&w, &t);
    if (me == 0) CHECK_EQ(counter("rdma_bytes") - before, MIB);
    else fill_pattern(exposed.model, MIB, 1);
    verify_memory(&exposed, MIB);
    close_window_over(&w, &exposed);
    free_memory(&buffer);
}
#endif

TEST(memory_that_ucx_takes_for_the_hosts, .flavors = CREATE | DYNAMIC, ANYWHERE)
{
    struct window first = OPEN_WINDOW(8, .flavor = ALLOCATE);
    struct memory buffer = new_memory(UNSEEN, MIB);
    struct memory exposed = new_memory(in_setting("gpu-rdma") ? ON_HOST : UNSEEN, MIB);
    struct window w = window_over(&exposed, MIB);
    for (enum call call = PUT; call <= GET; call++) {
        struct transfer t =
            plain_transfer(call, buffer.address, buffer.address, MIB, MPI_BYTE, right, at(&w, right, 0));
        reset_memory(&buffer, MIB, 1);
        reset_memory(&exposed, MIB, 2);
        begin_epoch(&w, LOCK_SHARED, 1);
        perform(&t, w.win);
        end_epoch(&w, LOCK_SHARED, 1);
        memcpy(call == PUT ? exposed.model : buffer.model, call == PUT ? buffer.model : exposed.model, MIB);
        verify_memory(&buffer, MIB);
        verify_memory(&exposed, MIB);
    }
    close_window_over(&w, &exposed);
    free_memory(&buffer);
    close_window(&first);
}

TEST(a_forced_route_that_ucx_cannot_give_is_refused, .flavors = DYNAMIC, .ranks = 2, .settings = "gpu-rdma",
     .env = "UCX_TLS=tcp,self")
{
    struct memory device = new_memory(ON_DEVICE, 8);
    struct window w = OPEN_WINDOW(8);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_TEXT(REFUSED(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, device.address, 8)), "cannot move device memory");
    close_window(&w);
    free_memory(&device);
}

TEST(a_forced_route_to_unseen_memory_is_refused, .flavors = DYNAMIC, .ranks = 2, .settings = "gpu-rdma")
{
    struct window w = OPEN_WINDOW(8);
    struct memory device = new_memory(UNSEEN, 8);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_TEXT(REFUSED(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, device.address, 8)), "cannot move device memory");
    close_window(&w);
    free_memory(&device);
}

/* Both ranks make the same call, so each can model what its peer does to it. */
TEST(random_datatypes, .flavors = CREATE | DYNAMIC, GPU_WINDOW)
{
    enum { MOST = 3000, ROOM = 4 * MOST * sizeof(long) + 4 * KIB };
    if (skips_device_window()) return;
    struct memory buffers[] = {new_memory(ON_HOST, ROOM), new_memory(ON_DEVICE, ROOM)};
    struct memory exposed = new_memory(ON_DEVICE, ROOM);
    struct window w = window_over(&exposed, ROOM);
    uint64_t state = option("TEST_SEED", 1);
    for (int round = 0; round < scaled(240); round++) {
        struct memory *buffer = &buffers[round % 4 != 0];
        const int length = 1 + random_below(&state, round % 5 ? 60 : MOST);
        struct layout own = random_layout(&state, MPI_LONG, length), theirs = random_layout(&state, MPI_LONG, length);
        struct transfer t = {
            .call = (enum call[]){PUT, GET, ACCUMULATE}[round % 3], .op = MPI_REPLACE, .target = right};
        t.origin = t.result = lay_over(buffer->address, own);
        t.displacement = at(&w, right, 0) - theirs.lowest, t.count = theirs.count, t.type = theirs.type;
        if (t.displacement >= 0) {
            doing("round %d", round);
            reset_memory(buffer, ROOM, round);
            reset_memory(&exposed, ROOM, ~round);
            begin_epoch(&w, round % EPOCH_KINDS, 1);
            perform(&t, w.win);
            end_epoch(&w, round % EPOCH_KINDS, 1);
            if (t.call == GET) model_copy(lay_over(exposed.model, theirs), lay_over(buffer->model, own));
            else model_copy(lay_over(buffer->model, own), lay_over(exposed.model, theirs));
            verify_memory(buffer, ROOM);
            verify_memory(&exposed, ROOM);
        }
        release_type(&own.type);
        release_type(&theirs.type);
    }
    close_window_over(&w, &exposed);
    free_memory(&buffers[0]);
    free_memory(&buffers[1]);
}

static struct window shared_counter;
static struct memory device_one;
enum { ADDS = 100, THREADS = 2 };

static void add_without_a_context(int id)
{
    void *context;
    for (int i = 0; i < ADDS; i++)
        add_long(&shared_counter, 0, 0, id ? device_one.address : &(long){1}), MPI_Win_flush(0, shared_counter.win);
    DRIVER(cuCtxGetCurrent)(&context);
    CHECK(context == NULL);
}

/* The window lies inside an allocation, not at its start. */
TEST(threads_of_both_ranks_add_to_a_counter, .flavors = CREATE | DYNAMIC, GPU_WINDOW, .threads = true)
{
    if (skips_device_window()) return;
    struct memory whole = new_memory(ON_DEVICE, 64), part = {ON_DEVICE, (long *)whole.address + 3, NULL, 8};
    device_one = new_memory(ON_DEVICE, 8);
    DRIVER(stand_in_copy)(device_one.address, &(long){1}, 8);
    reset_memory(&whole, 64, 1);
    shared_counter = window_over(&part, 8);
    MPI_Win_lock_all(0, shared_counter.win);
    run_team(THREADS, add_without_a_context);
    MPI_Win_unlock_all(shared_counter.win);
    close_window(&shared_counter);
    if (me == 0) whole.model[3] += ranks * THREADS * ADDS;
    verify_memory(&whole, 64);
    free_memory(&whole);
    free_memory(&device_one);
}

/* A neighbour that went on using the first allocation's mapping would lose the second put. */
TEST(a_region_is_freed_and_allocated_again, .flavors = DYNAMIC, ON_ONE_HOST)
{
    struct window w = OPEN_WINDOW(8);
    void *place = NULL;
    for (long round = 1; round <= 3; round++) {
        DRIVER(stand_in_settings)()->next_address = place;
        struct memory device = new_memory(ON_DEVICE, 8);
        MPI_Aint own = (MPI_Aint)(place = device.address), theirs;
        MPI_Win_attach(w.win, place, 8);
        MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        begin_epoch(&w, LOCK_SHARED, 1);
        MPI_Put(&round, 1, MPI_LONG, right, theirs, 1, MPI_LONG, w.win);
        end_epoch(&w, LOCK_SHARED, 1);
        device.model[0] = round;
        verify_memory(&device, 8);
        MPI_Win_detach(w.win, place);
        free_memory(&device);
    }
    close_window(&w);
}

/* The first fill comes before the component has seen the buffer, the second after. */
TEST(a_put_follows_a_fill_that_has_returned, .flavors = ALLOCATE, ON_ONE_HOST)
{
    struct window w = OPEN_WINDOW(8);
    struct memory buffer = new_memory(ON_DEVICE, MIB);
    for (long fill = 1; fill <= 2; fill++) {
        CHECK_EQ(DRIVER(cuMemsetD8_v2)(buffer.address, fill, MIB), 0);
        put_and_compare(&w, buffer.address, fill * 0x0101010101010101);
    }
    free_memory(&buffer);
    close_window(&w);
}

TEST(a_device_field_between_host_fields, .flavors = ALLOCATE | CREATE, ANYWHERE)
{
    static long lowest = 1;
    long highest = 3;
    struct memory device = new_memory(ON_DEVICE, 8);
    struct window w = OPEN_WINDOW(24);
    MPI_Aint places[] = {(MPI_Aint)&lowest, (MPI_Aint)device.address, (MPI_Aint)&highest};
    MPI_Datatype fields;
    DRIVER(stand_in_copy)(device.address, &(long){2}, 8);
    MPI_Type_create_hindexed_block(3, 1, places, MPI_LONG, &fields);
    MPI_Type_commit(&fields);
    begin_epoch(&w, LOCK_SHARED, 1);
    MPI_Put(MPI_BOTTOM, 1, fields, right, 0, 3, MPI_LONG, w.win);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK_BYTES(w.base, ((long[]){1, 2, 3}), 24);
    MPI_Type_free(&fields);
    close_window(&w);
    free_memory(&device);
}

TEST(overlapping_regions_on_the_device, .flavors = DYNAMIC, ON_ONE_HOST)
{
    struct memory device = new_memory(ON_DEVICE, 64);
    reset_memory(&device, 64, 1);
    struct window w = window_over(&device, 64);
    begin_capture();
    MPI_Win_attach(w.win, device.address, 3);
    begin_epoch(&w, LOCK_SHARED, 1);
    store_long(&w, right, 1, device.model[1] = 5);
    end_epoch(&w, LOCK_SHARED, 1);
    verify_memory(&device, 64);
    MPI_Win_detach(w.win, device.address);
    close_window_over(&w, &device);
    end_capture();
}

static void give_the_owner_time(void) { CHECK(!await_signal("freed", 1)); }

TEST(neighbours_close_before_the_owner_frees, .flavors = CREATE, .ranks = 2, .settings = "gpu")
{
    struct memory device = new_memory(ON_DEVICE, 8);
    struct window w = window_over(&device, 8);
    begin_epoch(&w, LOCK_SHARED, 1);
    store_long(&w, right, 0, 5);
    end_epoch(&w, LOCK_SHARED, 1);
    if (me == 0) DRIVER(stand_in_settings)()->before_close = give_the_owner_time;
    MPI_Win_free(&w.win);
    if (me == 1) raise_signal("freed");
    DRIVER(stand_in_settings)()->before_close = NULL;
    free_memory(&device);
}
