/* Operations between neighbours' devices are only queued, and their GPU computes. */
#include <fenv.h>

#include "data.h"
#include "device.h"
#include "observe.h"

#define ON_ONE_HOST .ranks = 2, .settings = "gpu" AND_REAL

enum { MANY = 10000, SPAN = 4 * MANY * sizeof(long) };

/* The first use of a target opens its memory. */
static void use_once(const struct window *w, struct memory *buffer)
{
    begin_epoch(w, LOCK_ALL, 1);
    for (int rank = 0; rank < ranks; rank++) MPI_Get(buffer->address, 1, MPI_LONG, rank, at(w, rank, 0), 1, MPI_LONG, w->win);
    end_epoch(w, LOCK_ALL, 1);
}

/* No two are evenly spaced for long. */
static long scattered(long index) { return 4 * index + index * index / 3 % 3; }

static void try_many(enum kind own, enum kind exposed_kind, enum call last_call)
{
    struct memory source = new_memory(own, SPAN), result = new_memory(own, SPAN), exposed = new_memory(exposed_kind, SPAN);
    struct window w = window_over(&exposed, SPAN);
    static MPI_Request requests[MANY];
    use_once(&w, &source), use_once(&w, &result);
    for (enum call call = PUT; call <= last_call; call++) {
        const enum epoch epoch = has_request(call) || call == GET ? LOCK_ALL : call % EPOCH_KINDS;
        doing("%s in %s", call_names[call], epoch_names[epoch]);
        reset_memory(&source, SPAN, 1), reset_memory(&result, SPAN, 2), reset_memory(&exposed, SPAN, 3);
        begin_epoch(&w, epoch, 1);
        take_calls();
        for (long i = 0; i < MANY; i++) {
            const long place = scattered(i);
            struct transfer t = plain_transfer(call, (long *)source.address + i, (long *)result.address + i, 1, MPI_LONG,
                                               right, at(&w, right, place * sizeof(long)));
            issue(&t, w.win);
            requests[i] = has_request(call) ? t.request : MPI_REQUEST_NULL;
            if (fetches(call)) result.model[i] = exposed.model[place];
            if (is_put(call)) exposed.model[place] = source.model[i];
            if (takes_op(call)) exposed.model[place] += (unsigned long)source.model[i];
        }
        MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
        if (has_request(call)) verify_memory(&result, SPAN);
        end_epoch(&w, epoch, 1);
        struct driver_calls calls = take_calls();
        CHECK_COUNT(calls.waits, ==, 1);
        CHECK_COUNT(calls.copies + calls.kernels, <=, MANY / 50);
        CHECK_COUNT(calls.pageable_copies + calls.pinned_allocations, ==, 0);
        verify_memory(&result, SPAN), verify_memory(&exposed, SPAN);
    }
    close_window_over(&w, &exposed);
    free_memory(&source), free_memory(&result);
}

TEST(many_operations_wait_once, .flavors = CREATE | DYNAMIC, ON_ONE_HOST) { try_many(ON_DEVICE, ON_DEVICE, FETCH_AND_OP); }
TEST(many_host_buffers_wait_once, .flavors = CREATE, ON_ONE_HOST) { try_many(ON_HOST, ON_DEVICE, FETCH_AND_OP); }
TEST(many_copies_to_a_host_window_wait_once, .flavors = ALLOCATE, ON_ONE_HOST) { try_many(ON_DEVICE, ON_HOST, GET); }

TEST(a_flush_of_all_targets_waits_once, .flavors = CREATE, .ranks = 4, .settings = "gpu" AND_REAL)
{
    struct memory source = new_memory(ON_DEVICE, 8), exposed = new_memory(ON_DEVICE, 64);
    struct window w = window_over(&exposed, 64);
    use_once(&w, &source);
    reset_memory(&source, 8, 1), reset_memory(&exposed, 64, 2);
    begin_epoch(&w, LOCK_ALL, 1);
    take_calls();
    for (int rank = 0; rank < ranks; rank++) put_long(&w, rank, me, source.address), exposed.model[rank] = source.model[0];
    MPI_Win_flush_all(w.win);
    CHECK_COUNT(take_calls().waits, ==, 1);
    end_epoch(&w, LOCK_ALL, 1);
    verify_memory(&exposed, 64);
    close_window_over(&w, &exposed);
    free_memory(&source);
}

TEST(an_accumulate_moves_no_byte_through_the_host, .flavors = CREATE | DYNAMIC, ON_ONE_HOST, .env = WITHOUT_THREAD)
{
    const size_t bytes = 16 * MIB, count = bytes / sizeof(long);
    struct memory source = new_memory(ON_DEVICE, bytes), result = new_memory(ON_DEVICE, bytes);
    struct memory exposed = new_memory(ON_DEVICE, bytes);
    struct window w = window_over(&exposed, bytes);
    use_once(&w, &source), use_once(&w, &result);
    for (enum call call = ACCUMULATE; call <= GET_ACCUMULATE; call++) {
        struct transfer t = plain_transfer(call, source.address, result.address, count, MPI_LONG, 1, at(&w, 1, 0));
        reset_memory(&source, bytes, 1), reset_memory(&result, bytes, 2), reset_memory(&exposed, bytes, 3);
        struct driver_calls calls = while_target_sleeps(&w, &t);
        CHECK_COUNT(calls.host_bytes + calls.copies, ==, 0);
        CHECK_COUNT(calls.kernels, ==, 1);
        CHECK_COUNT(calls.waits, ==, 1);
        if (me == 0 && fetches(call)) memcpy(result.model, exposed.model, bytes);
        for (size_t i = 0; me == 1 && i < count; i++) exposed.model[i] += (unsigned long)source.model[i];
        verify_memory(&result, bytes), verify_memory(&exposed, bytes);
    }
    close_window_over(&w, &exposed);
    free_memory(&source), free_memory(&result);
}

static bool has_kernel(const struct element *element, MPI_Op op)
{
    const MPI_Aint extent = extent_of(element->type);
    if (element->family == COMPLEX) return op == MPI_SUM && (extent == 8 || extent == 16);
    return element->family != PAIR && extent <= 8 && (element->family != FLOATING || extent >= 4);
}

/* The kernel, and the host for the types that it lacks, against the host's own reductions. */
TEST(every_reduction, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts" AND_REAL)
{
    enum { COUNT = 67, ROOM = COUNT * 32 };
    struct memory source = new_memory(ON_DEVICE, ROOM), result = new_memory(ON_DEVICE, ROOM);
    struct memory exposed = new_memory(ON_DEVICE, ROOM), *all[] = {&source, &result, &exposed};
    struct window w = window_over(&exposed, ROOM);
    static _Alignas(32) char found[ROOM];
    for (const struct element *e = elements; e < elements + element_count; e++)
        for (const struct operation *o = operations; o < operations + operation_count; o++) {
            if (!(o->families & e->family)) continue;
            doing("%s with %s", e->name, o->name);
            for (int i = 0; i < LENGTH(all); i++) {
                fill_elements(memset(all[i]->model, 0x5a, ROOM), e, COUNT, i);
                copy_memory(all[i]->address, all[i]->model, ROOM);
            }
            begin_epoch(&w, LOCK_SHARED, 1);
            take_calls();
            MPI_Get_accumulate(source.address, COUNT, e->type, result.address, COUNT, e->type, right, 0, COUNT, e->type,
                               o->op, w.win);
            end_epoch(&w, LOCK_SHARED, 1);
            if (in_setting("gpu") && has_kernel(e, o->op)) CHECK_EQ(take_calls().host_bytes, 0);
            model_reduce(exposed.model, result.model, e, COUNT, MPI_REPLACE);
            model_reduce(source.model, exposed.model, e, COUNT, o->op);
            for (int i = 1; i < LENGTH(all); i++) {
                copy_memory(found, all[i]->address, ROOM);
                clear_unused_bytes(found, e, COUNT), clear_unused_bytes(all[i]->model, e, COUNT);
                CHECK_BYTES(found, all[i]->model, ROOM);
            }
        }
    close_window_over(&w, &exposed);
    free_memory(&source), free_memory(&result);
}

/* No kernel takes the second call of each pair: it is not aligned, or it rounds upwards. */
TEST(accumulates_keep_their_order_and_their_rounding, .flavors = CREATE | DYNAMIC, ON_ONE_HOST)
{
    struct memory exposed = new_memory(ON_DEVICE, 16), odd = new_memory(ON_DEVICE, 16);
    struct window w = window_over(&exposed, 16);
    const long values[] = {5, 7};
    const double one = 1, tiny = 1e-30;
    double sum;
    long fetched[2];
    copy_memory((char *)odd.address + 1, &values[1], 8);
    begin_epoch(&w, LOCK_SHARED, 1);
    MPI_Accumulate(&values[0], 1, MPI_LONG, right, at(&w, right, 0), 1, MPI_LONG, MPI_REPLACE, w.win);
    MPI_Accumulate((char *)odd.address + 1, 1, MPI_LONG, right, at(&w, right, 0), 1, MPI_LONG, MPI_PROD, w.win);
    MPI_Compare_and_swap(&values[0], &(long){35}, &fetched[0], MPI_LONG, right, at(&w, right, 0), w.win);
    MPI_Compare_and_swap(&values[1], &(long){35}, &fetched[1], MPI_LONG, right, at(&w, right, 0), w.win);
    MPI_Accumulate(&one, 1, MPI_DOUBLE, right, at(&w, right, 8), 1, MPI_DOUBLE, MPI_REPLACE, w.win);
    fesetround(FE_UPWARD);
    MPI_Accumulate(&tiny, 1, MPI_DOUBLE, right, at(&w, right, 8), 1, MPI_DOUBLE, MPI_SUM, w.win);
    fesetround(FE_TONEAREST);
    MPI_Fetch_and_op(NULL, &sum, MPI_DOUBLE, right, at(&w, right, 8), MPI_NO_OP, w.win);
    end_epoch(&w, LOCK_SHARED, 1);
    CHECK(fetched[0] == 35 && fetched[1] == 5 && sum > 1);
    close_window_over(&w, &exposed);
    free_memory(&odd);
}

/* Rank 2 cannot open the memory, so its additions are done by the target. */
TEST(kernels_of_all_origins_exclude_each_other, .flavors = CREATE, .ranks = 3, .settings = "gpu")
{
    enum { COUNT = 4000, BYTES = COUNT * sizeof(long) };
    const long rounds = scaled(400);
    struct memory source = new_memory(ON_DEVICE, BYTES), exposed = new_memory(ON_DEVICE, BYTES);
    reset_memory(&source, BYTES, 1), reset_memory(&exposed, BYTES, 2);
    DRIVER(stand_in_settings)()->refuses_sharing = me == 2;
    struct window w = window_over(&exposed, BYTES);
    MPI_Win_lock_all(0, w.win);
    for (long round = 0; round < rounds; round++) {
        for (int rank = 0; rank < 2; rank++)
            MPI_Accumulate(source.address, COUNT, MPI_LONG, rank, 0, COUNT, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush_all(w.win);
    }
    MPI_Win_unlock_all(w.win);
    barrier();
    DRIVER(stand_in_settings)()->refuses_sharing = false;
    for (int i = 0; me < 2 && i < COUNT; i++) exposed.model[i] += ranks * rounds * (unsigned long)source.model[i];
    verify_memory(&exposed, BYTES);
    close_window_over(&w, &exposed);
    free_memory(&source);
}

TEST(a_fence_completes_what_a_rank_does_to_itself, .flavors = CREATE, ON_ONE_HOST)
{
    struct memory exposed = new_memory(ON_DEVICE, 8);
    struct window w = window_over(&exposed, 8);
    reset_memory(&exposed, 8, 1);
    MPI_Win_fence(0, w.win);
    add_long(&w, me, 0, &(long){1}), exposed.model[0]++;
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    verify_memory(&exposed, 8);
    close_window_over(&w, &exposed);
}

/* MPI promises nothing before a flush, but programs that poll without one work on other components. */
TEST(operations_arrive_without_a_flush, .flavors = CREATE, ON_ONE_HOST)
{
    struct memory exposed = new_memory(ON_DEVICE, 16);
    struct window w = window_over(&exposed, 16);
    long found[2] = {0}, one = 1;
    copy_memory(exposed.address, found, 16);
    begin_epoch(&w, LOCK_SHARED, 1);
    barrier();
    put_long(&w, right, 0, &one), add_long(&w, right, 1, &one);
    while (found[0] + found[1] != 2) sleep_seconds(0.001), copy_memory(found, exposed.address, 16);
    end_epoch(&w, LOCK_SHARED, 1);
    close_window_over(&w, &exposed);
}

/* One wait has failed for both gets, so neither has a result. */
TEST(every_completion_after_a_failure_says_so, .flavors = CREATE, .ranks = 2, .settings = "gpu")
{
    struct memory exposed = new_memory(ON_DEVICE, 8);
    struct window w = window_over(&exposed, 8);
    long results[2];
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    for (int rank = 0; rank < 2; rank++) MPI_Get(&results[rank], 1, MPI_LONG, rank, 0, 1, MPI_LONG, w.win);
    DRIVER(stand_in_settings)()->has_failed = true;
    CHECK_ERROR(MPI_ERR_OTHER, MPI_Win_flush, 0, w.win);
    DRIVER(stand_in_settings)()->has_failed = false;
    CHECK_ERROR(MPI_ERR_OTHER, MPI_Win_flush, 1, w.win);
    CHECK_ERROR(MPI_ERR_OTHER, MPI_Win_unlock_all, w.win);
    begin_capture();
    close_window_over(&w, &exposed);
    end_capture();
}

TEST(staging_is_pinned_and_reused, .flavors = CREATE, .ranks = 2, .settings = "gpu-two-hosts")
{
    const size_t bytes = 20 * MIB;
    struct memory source = new_memory(ON_DEVICE, bytes);
    struct window w = OPEN_WINDOW(bytes);
    reset_memory(&source, bytes, 1);
    for (int round = 0; round < 2; round++) {
        begin_epoch(&w, LOCK_SHARED, 1);
        take_calls();
        MPI_Put(source.address, bytes, MPI_BYTE, right, 0, bytes, MPI_BYTE, w.win);
        end_epoch(&w, LOCK_SHARED, 1);
    }
    struct driver_calls calls = take_calls();
    CHECK(calls.copies == 5 && calls.pageable_copies == 0 && calls.pinned_allocations == 0);
    CHECK_PATTERN(w.base, bytes, 1);
    close_window(&w);
    free_memory(&source);
}
