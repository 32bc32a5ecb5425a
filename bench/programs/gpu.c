/* Transfers between two ranks' GPUs. It calls only NVIDIA's driver, which it finds at run time.
 *
 * A case is METHOD_SHAPE. The methods:
 *   put, get, acc   the operations, and one flush
 *   epoch           both ranks put in an epoch of post and start, after a wait for their stream
 *   stream          the same with the stream calls of this component, and no wait
 *   send            MPI_Isend and MPI_Irecv
 *   copy            the driver's own copy within rank 0, which is the limit */
#include "../../osc-ucx/include/osc_ucx_gpu.h"
#include "harness.h"

#define DRIVER(name, ...) (((int (*)())dlsym(driver, name))(__VA_ARGS__) ? refuse(name, "the driver has failed") : (void)0)

enum { BATCHES = 7, MOST_BYTES = 64 << 20, MOST_PIECES = 10000 };
static const double BATCH_SECONDS = 0.02;

/* The pieces lie a piece apart. A strided one is a single column of doubles. */
static const struct shape {
    const char *name;
    int pieces, doubles, stride;
} shapes[] = {{"8", 1, 1, 1},          {"8k", 1, 1 << 10, 1},      {"1m", 1, 1 << 17, 1},  {"64m", 1, 1 << 23, 1},
              {"1024x8k", 1024, 1024, 1}, {"10000x512", 10000, 64, 1}, {"column", 1, 10000, 64}},
  *shape;

static void *driver, *stream;
static double *buffer, *exposed, *values;
static MPI_Datatype piece;
static MPI_Group other;
static enum method { PUT, GET, ACC, EPOCH, STREAM, SEND, COPY, METHODS } method;
static const char *const methods[METHODS] = {"put_", "get_", "acc_", "epoch_", "stream_", "send_", "copy_"};

static long start_of_piece(int index) { return 2L * index * shape->doubles; }

static void move_pieces(void) {
    static MPI_Request requests[MOST_PIECES];
    const int target = 1 - rank;
    for (int i = 0; i < shape->pieces; i++) {
        double *own = buffer + start_of_piece(i), *theirs = exposed + start_of_piece(i);
        const MPI_Aint at = start_of_piece(i);
        if (method == GET) MPI_Get(own, 1, piece, target, at, 1, piece, win);
        else if (method == ACC) MPI_Accumulate(own, 1, piece, target, at, 1, piece, MPI_SUM, win);
        else if (method == COPY) DRIVER("cuMemcpyAsync", theirs, own, sizeof(double) * shape->doubles, stream);
        else if (method != SEND) MPI_Put(own, 1, piece, target, at, 1, piece, win);
        else if (rank == ORIGIN) MPI_Isend(own, 1, piece, target, 0, MPI_COMM_WORLD, &requests[i]);
        else MPI_Irecv(theirs, 1, piece, target, 0, MPI_COMM_WORLD, &requests[i]);
    }
    if (method == SEND) MPI_Waitall(shape->pieces, requests, MPI_STATUSES_IGNORE);
}

static void step(void) {
    if (method == EPOCH) {
        DRIVER("cuStreamSynchronize", stream);
        MPI_Win_post(other, 0, win), MPI_Win_start(other, 0, win);
        move_pieces();
        MPI_Win_complete(win), MPI_Win_wait(win);
    } else if (method == STREAM) {
        MPIX_Win_post_stream(other, win, stream), MPI_Win_start(other, MPIX_MODE_STREAM, win);
        move_pieces();
        MPIX_Win_complete_stream(win, stream), MPIX_Win_wait_stream(win, stream);
    } else if (method == SEND) {
        /* As after a flush, the origin knows that the data has arrived. */
        move_pieces(), MPI_Barrier(MPI_COMM_WORLD);
    } else if (rank == ORIGIN) {
        move_pieces();
        if (method == COPY) DRIVER("cuStreamSynchronize", stream);
        else MPI_Win_flush(TARGET, win);
    }
}

static double timed(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    while (n-- > 0) step();
    DRIVER("cuStreamSynchronize", stream);
    return origin_seconds_since(start);
}

static void copy_all(double *to, const double *from) {
    DRIVER("cuMemcpy", to, from, (size_t)MOST_BYTES);
    DRIVER("cuStreamSynchronize", NULL);
}

/* Sources hold ones, and all else zeros. The pieces must hold `expected`, and the gaps nothing. */
static int holds(const double *received, double expected) {
    const long doubles = MOST_BYTES / sizeof(double);
    copy_all(values, received);
    for (int i = 0; i < shape->pieces; i++)
        for (long j = 0; j < shape->doubles; j++) values[start_of_piece(i) + j * shape->stride] -= expected;
    return all_equal(values, doubles, 0);
}

static void run(const char *name) {
    for (method = 0; method < METHODS && after(methods[method], name) == name;) method++;
    for (shape = shapes; method < METHODS && strcmp(shape->name, after(methods[method], name));)
        if (++shape == shapes + LENGTH(shapes)) refuse("unknown case", name);
    if (method == METHODS || (method == COPY && shape->stride > 1)) refuse("unknown case", name);
    if (shape->stride > 1) MPI_Type_vector(shape->doubles, 1, shape->stride, MPI_DOUBLE, &piece);
    else MPI_Type_contiguous(shape->doubles, MPI_DOUBLE, &piece);
    MPI_Type_commit(&piece);
    for (int is_source = 0; is_source < 2; is_source++) {
        fill(values, MOST_BYTES / sizeof(double), is_source);
        copy_all(is_source == (method == GET) ? exposed : buffer, values);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (method <= ACC) MPI_Win_lock_all(0, win);
    timing result = measure(timed, BATCHES, BATCH_SECONDS);
    if (method <= ACC) MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    const int receiver = method == GET || method == COPY ? ORIGIN : TARGET;
    report(name, result.ns, rank != receiver || holds(method == GET ? buffer : exposed, method == ACC ? result.steps : 1));
    MPI_Type_free(&piece);
}

int main(int argc, char **argv) {
    int count, device;
    void *context;
    MPI_Group all;
    MPI_Init(&argc, &argv);
    begin(argc, 2);
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) refuse("this program needs a GPU", dlerror());
    DRIVER("cuInit", 0), DRIVER("cuDeviceGetCount", &count), DRIVER("cuDeviceGet", &device, rank % count);
    DRIVER("cuDevicePrimaryCtxRetain", &context, device), DRIVER("cuCtxPushCurrent_v2", context);
    DRIVER("cuStreamCreate", &stream, 1);
    DRIVER("cuMemAlloc_v2", &buffer, (size_t)MOST_BYTES), DRIVER("cuMemAlloc_v2", &exposed, (size_t)MOST_BYTES);
    values = pages(MOST_BYTES);
    MPI_Win_create(exposed, MOST_BYTES, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_excl(all, 1, &rank, &other);
    announce_component();
    for (int a = FIRST_CASE; a < argc; a++) run(argv[a]);
    return finish();
}
