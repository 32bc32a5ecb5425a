/* Rput, rget, raccumulate and rget_accumulate give real requests. */
#include "data.h"
#include "window.h"

enum finish { WAIT, TEST_EACH, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, GET_STATUS, FINISH_KINDS };

static void finish_some(enum finish how, int count, MPI_Request *requests, int first)
{
    int flag, index, indices[count];
    switch (how) {
    case WAIT: MPI_Wait(&requests[first], MPI_STATUS_IGNORE); break;
    case TEST_EACH: MPI_Test(&requests[first], &flag, MPI_STATUS_IGNORE); break;
    case WAITALL: MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); break;
    case TESTALL: MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE); break;
    case WAITANY: MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE); break;
    case TESTANY: MPI_Testany(count, requests, &index, &flag, MPI_STATUS_IGNORE); break;
    case WAITSOME: MPI_Waitsome(count, requests, &index, indices, MPI_STATUSES_IGNORE); break;
    case TESTSOME: MPI_Testsome(count, requests, &index, indices, MPI_STATUSES_IGNORE); break;
    default:
        MPI_Request_get_status(requests[first], &flag, MPI_STATUS_IGNORE);
        if (flag) MPI_Wait(&requests[first], MPI_STATUS_IGNORE);
    }
}

static void finish(enum finish how, int count, MPI_Request *requests)
{
    for (int i = 0; i < count; i++)
        while (requests[i] != MPI_REQUEST_NULL) finish_some(how, count, requests, i);
}

/* One transfer by each call, in four parts of the window, beside a point-to-point exchange. */
static void exchange(const struct window *w, enum finish how, size_t bytes)
{
    MPI_Request requests[6];
    char *sent = new_pattern(bytes, 1), *received = calloc(4, bytes), *parts = w->base, *mixed = new_pattern(bytes, 2);
    int token = -1;
    doing("finish kind %d, %zu bytes", how, bytes);
    for (int part = 0; part < 4; part++) fill_pattern(parts + part * bytes, bytes, 2);
    model_reduce(sent, mixed, element_of(MPI_BYTE), bytes, MPI_BXOR);
    begin_epoch(w, LOCK_SHARED, 1);
    MPI_Irecv(&token, 1, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[4]);
    for (int part = 0; part < 4; part++) {
        struct transfer t = plain_transfer(RPUT + part, sent, received + part * bytes, bytes, MPI_BYTE, right,
                                           at(w, right, part * bytes));
        t.op = MPI_BXOR;
        issue(&t, w->win);
        requests[part] = t.request;
        CHECK(t.request != MPI_REQUEST_NULL);
    }
    MPI_Isend(&me, 1, MPI_INT, right, 0, MPI_COMM_WORLD, &requests[5]);
    finish(how, LENGTH(requests), requests);
    memset(sent, 0, bytes);
    CHECK_EQ(token, left);
    CHECK_PATTERN(received + bytes, bytes, 2);
    CHECK_PATTERN(received + 3 * bytes, bytes, 2);
    end_epoch(w, LOCK_SHARED, 1);
    CHECK_PATTERN(parts, bytes, 1);
    CHECK_BYTES(parts + 2 * bytes, mixed, bytes);
    CHECK_BYTES(parts + 3 * bytes, mixed, bytes);
    free(sent);
    free(received);
    free(mixed);
}

TEST(every_wait_and_test_call, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(MIB);
    for (enum finish how = 0; how < FINISH_KINDS; how++) {
        exchange(&w, how, 8);
        exchange(&w, how, 200000);
    }
    close_window(&w);
}

TEST(many_outstanding, .flavors = EVERY_FLAVOR)
{
    enum { COUNT = 1000 };
    static MPI_Request requests[COUNT];
    static long tickets[COUNT];
    const long one = 1;
    struct window w = OPEN_WINDOW(sizeof(long));
    begin_epoch(&w, LOCK_ALL, 0);
    for (int i = 0; i < COUNT; i++)
        MPI_Rget_accumulate(&one, 1, MPI_LONG, &tickets[i], 1, MPI_LONG, right, at(&w, right, 0), 1, MPI_LONG, MPI_SUM,
                            w.win, &requests[i]);
    for (int i = COUNT - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(tickets[i], i);
    }
    end_epoch(&w, LOCK_ALL, 0);
    close_window(&w);
}

TEST(flush_and_unlock_complete_requests, .flavors = EVERY_FLAVOR)
{
    struct window w = OPEN_WINDOW(MIB);
    char *received = malloc(MIB);
    fill_pattern(w.base, MIB, me);
    for (int round = 0; round < 4; round++) {
        MPI_Request request;
        int done;
        memset(received, 0, MIB);
        begin_epoch(&w, LOCK_SHARED, 1);
        MPI_Rget(received, MIB, MPI_BYTE, right, at(&w, right, 0), MIB, MPI_BYTE, w.win, &request);
        if (round & 2) MPI_Request_free(&request);
        if (round & 1) MPI_Win_flush(right, w.win);
        else end_epoch(&w, LOCK_SHARED, 1);
        CHECK_PATTERN(received, MIB, right);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(done);
        if (round & 1) end_epoch(&w, LOCK_SHARED, 1);
    }
    free(received);
    close_window(&w);
}

/* The target stays outside MPI until the origin has had all its calls return. */
static void return_while_target_is_away(size_t bytes)
{
    struct window w = OPEN_WINDOW(4 * bytes);
    char *sent = new_pattern(bytes, 1), *received = malloc(2 * bytes);
    MPI_Request requests[4];
    fill_pattern((char *)w.base + bytes, bytes, 2);
    begin_epoch(&w, LOCK_SHARED, 1);
    CHECK_EQ(load_long(&w, right, 0), 0);
    barrier();
    if (me == 1) {
        raise_signal("away");
        if (!await_signal("issued", 20)) FAIL("a request call waited for its target");
    } else {
        CHECK(await_signal("away", 20));
        for (int part = 0; part < 4; part++) {
            struct transfer t = plain_transfer(RPUT + part, sent, received + part / 2 * bytes, bytes, MPI_BYTE, 1,
                                               at(&w, 1, part * bytes));
            t.op = MPI_BXOR;
            doing("%s of %zu bytes", call_names[t.call], bytes);
            issue(&t, w.win);
            requests[part] = t.request;
        }
        int done;
        MPI_Request_get_status(requests[1], &done, MPI_STATUS_IGNORE);
        if (in_setting("tcp two-hosts")) CHECK(!done);
        raise_signal("issued");
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(received, bytes, 2);
    }
    end_epoch(&w, LOCK_SHARED, 1);
    for (int part = 0; me == 1 && part < 4; part++)
        CHECK_PATTERN((char *)w.base + part * bytes, bytes, part == 1 ? 2 : 1);
    free(sent);
    free(received);
    close_window(&w);
}

#define CPU_DOMAIN "shm tcp message no-cma two-hosts"
/* A thread would answer for the target, and hide a call that waits. */
TEST(small_calls_return_at_once, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, .settings = CPU_DOMAIN,
     .env = WITHOUT_THREAD)
{
    return_while_target_is_away(8);
}
TEST(large_calls_return_at_once, .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, .settings = CPU_DOMAIN,
     .env = WITHOUT_THREAD)
{
    return_while_target_is_away(24 * MIB);
}
