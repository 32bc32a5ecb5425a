/* What UCX can do by itself; MPI only starts the ranks and carries their addresses. Cases: round_trip_BYTES (a
 * message of that size and an 8-byte answer) and stream_BYTES (the time per message when many share one answer). */
#include "harness.h"
#include <ucp/api/ucp.h>

enum { MOST_BYTES = 1 << 20, STREAM_DEPTH = 8, BATCHES = 5, MOST_ADDRESS_BYTES = 1 << 16, TAG = 1 };
static const double BATCH_SECONDS = 0.02;
static const ucp_request_param_t DEFAULTS;

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peer;
static double *payload, answer;
static long bytes, depth, received;

static void check(ucs_status_t status) {
    if (status != UCS_OK) refuse("UCX", ucs_status_string(status));
}

static void complete(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request));
        return;
    }
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
    ucp_request_free(request);
    check(status);
}

static void transfer(int sender, void *buffer, size_t length, int count) {
    ucs_status_ptr_t requests[STREAM_DEPTH];
    for (int i = 0; i < count; i++)
        requests[i] = rank == sender ? ucp_tag_send_nbx(peer, buffer, length, TAG, &DEFAULTS)
                                     : ucp_tag_recv_nbx(worker, buffer, length, TAG, ~(ucp_tag_t)0, &DEFAULTS);
    for (int i = 0; i < count; i++) complete(requests[i]);
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < n; i++) {
        transfer(ORIGIN, payload, bytes, depth);
        if (rank == TARGET) answer = ++received;
        transfer(TARGET, &answer, sizeof answer, 1);
    }
    return origin_seconds_since(start);
}

static void connect_ranks(void) {
    static char theirs[MOST_ADDRESS_BYTES];
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucp_ep_params_t to_peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (ucp_address_t *)theirs};
    ucp_worker_attr_t mine = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_init(&features, NULL, &context));
    check(ucp_worker_create(context, &single, &worker));
    check(ucp_worker_query(worker, &mine));
    MPI_Sendrecv(mine.address, mine.address_length, MPI_BYTE, !rank, TAG, theirs, sizeof theirs, MPI_BYTE, !rank, TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    ucp_worker_release_address(worker, mine.address);
    check(ucp_ep_create(worker, &to_peer, &peer));
}

static void run(const char *name) {
    if ((bytes = number_after("round_trip_", name, MOST_BYTES))) depth = 1;
    else if ((bytes = number_after("stream_", name, MOST_BYTES))) depth = STREAM_DEPTH;
    else refuse("unknown case", name);
    size_t words = bytes / sizeof *payload;
    fill(payload, words, rank == ORIGIN ? 7 : 0);
    received = 0;
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    report(name, result.ns / depth, all_equal(payload, words, 7) && answer == result.steps);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    payload = pages(MOST_BYTES);
    connect_ranks();
    if (rank == ORIGIN) puts("ready other");
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    MPI_Finalize();
    return any_wrong;
}
