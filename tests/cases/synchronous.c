/* With osc_ucx_synchronous, an operation is complete on both sides when its call returns. */
#include "device.h"
#include "window.h"

#include <osc_ucx_notify.h>

#define SYNCHRONOUS                                                                   \
    .flavors = CREATE | ALLOCATE | DYNAMIC, .ranks = 2, .settings = "shm tcp soft-nic", \
    .env = "OMPI_MCA_osc_ucx_synchronous=true"

/* Rank 0 makes one call on rank 1's first word, and nothing completes it before both ranks look. */
static void check_call(const struct window *w, enum call call, bool notifies)
{
    long operand = 5, before = 3, result = -1;
    longs(w)[0] = before;
    barrier();
    struct transfer t = plain_transfer(call, &operand, &result, 1, MPI_LONG, 1, at(w, 1, 0));
    t.compare = &before;
    t.notifies = notifies;
    if (me == 0) {
        CHECK_EQ(issue(&t, w->win), MPI_SUCCESS);
        if (fetches(call)) CHECK_EQ(result, before);
    }
    barrier();
    if (me == 1) CHECK_EQ(longs(w)[0], is_get(call) ? before : takes_op(call) ? before + operand : operand);
    if (me == 0 && has_request(call)) MPI_Wait(&t.request, MPI_STATUS_IGNORE);
}

TEST(every_call_in_every_epoch, SYNCHRONOUS)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    CHECK_TEXT(window_info(w.win, "osc_ucx_synchronous"), "true");
    for (enum epoch kind = 0; kind < EPOCH_KINDS; kind++) {
        begin_epoch(&w, kind, 1);
        for (enum call call = 0; call < CALL_KINDS; call++) {
            doing("%s in %s", call_names[call], epoch_names[kind]);
            check_call(&w, call, false);
        }
        end_epoch(&w, kind, 1);
    }
    close_window(&w);
}

TEST(every_notified_call, SYNCHRONOUS)
{
    struct window w = OPEN_WINDOW(sizeof(long));
    MPIX_Win_set_num_notify(w.win, MPI_INFO_NULL, 1);
    begin_epoch(&w, LOCK_ALL, 1);
    for (enum call call = 0; call < FETCH_AND_OP; call++) {
        doing("%s", call_names[call]);
        check_call(&w, call, true);
    }
    end_epoch(&w, LOCK_ALL, 1);
    close_window(&w);
}

TEST(device_memory, .flavors = CREATE, .ranks = 2, .settings = "gpu gpu-two-hosts",
     .env = "OMPI_MCA_osc_ucx_synchronous=true")
{
    struct memory source = new_memory(ON_DEVICE, sizeof(long)), exposed = new_memory(ON_DEVICE, sizeof(long));
    struct window w = window_over(&exposed, sizeof(long));
    reset_memory(&source, sizeof(long), 1), reset_memory(&exposed, sizeof(long), 2);
    long sent[2];
    MPI_Allgather(source.model, 1, MPI_LONG, sent, 1, MPI_LONG, MPI_COMM_WORLD);
    begin_epoch(&w, LOCK_ALL, 1);
    put_long(&w, right, 0, source.address);
    barrier();
    exposed.model[0] = sent[left];
    verify_memory(&exposed, sizeof(long));
    end_epoch(&w, LOCK_ALL, 1);
    close_window_over(&w, &exposed);
    free_memory(&source);
}

TEST(an_info_key_does_not_turn_it_on, .flavors = ALLOCATE, .ranks = 2, .settings = "shm")
{
    struct window w = OPEN_WINDOW(sizeof(long), .info = "osc_ucx_synchronous=true");
    CHECK_TEXT(window_info(w.win, "osc_ucx_synchronous"), "false");
    close_window(&w);
}
