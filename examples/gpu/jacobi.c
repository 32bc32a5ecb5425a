/* Jacobi iteration on GPUs, twice: in the usual way, where the host waits for the GPU before each halo exchange, and
 * with the exchange on the stream, where the host only enqueues. Both must give the same bits.
 *
 *     mpicc -O2 jacobi.c $(pkg-config --cflags --libs osc-ucx) -o jacobi -l:libcuda.so.1
 *     mpirun -n 2 ./jacobi relax.ptx [SIDE [STEPS]]
 *
 * Each rank has SIDE rows of SIDE cells, between two halo rows. It calls only CUDA's driver, so it needs no toolkit. */
#include <osc_ucx_gpu.h>
#include <stdlib.h>
#include <string.h>

/* These are declared in cuda.h. */
int cuInit(unsigned), cuDeviceGetCount(int *), cuDeviceGet(int *, int), cuDevicePrimaryCtxRetain(void **, int);
int cuCtxPushCurrent_v2(void *), cuStreamCreate(void **, unsigned), cuStreamSynchronize(void *);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *);
int cuMemcpy(void *, const void *, size_t);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

#define CUDA(call) ((call) ? fail(#call " has failed") : (void)0)

static int rank, ranks, above, below;
static long side, cells; /* in one row, and in one grid with its halos */
static void *stream, *relax;
static double *grids; /* two, on the GPU, which swap roles in every step */
static MPI_Win win;
static MPI_Group neighbours;

static void fail(const char *why)
{
    fprintf(stderr, "jacobi: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void start_gpu(const char *ptx_file)
{
    static char ptx[1 << 16];
    int count, device;
    void *context, *module;
    FILE *file = fopen(ptx_file, "r");
    if (!file || !fread(ptx, 1, sizeof ptx - 1, file)) fail("cannot read the kernel");
    fclose(file);
    CUDA(cuInit(0) || cuDeviceGetCount(&count) || cuDeviceGet(&device, rank % count));
    CUDA(cuDevicePrimaryCtxRetain(&context, device) || cuCtxPushCurrent_v2(context) || cuStreamCreate(&stream, 1));
    CUDA(cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&relax, module, "relax"));
}

static void open_window(void)
{
    MPI_Info info;
    MPI_Group all;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "cuda:device");
    MPI_Win_allocate(2 * cells * sizeof(double), sizeof(double), info, MPI_COMM_WORLD, &grids, &win);
    MPI_Info_free(&info);
    int is_served;
    MPIX_Win_notify_supported(win, &is_served);
    if (!is_served) fail("osc-ucx does not serve the window");
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, above == below ? 1 : 2, (int[]){above, below}, &neighbours);
    MPI_Group_free(&all);
}

static void launch(long next, long last)
{
    enum { THREADS = 256 };
    struct {
        double *next, *last;
        long side;
    } argument = {grids + next, grids + last, side};
    const unsigned blocks = (side * side + THREADS - 1) / THREADS;
    CUDA(cuLaunchKernel(relax, blocks, 1, 1, THREADS, 1, 1, 0, stream, (void *[]){&argument}, NULL));
}

static void put_edges(long grid)
{
    MPI_Put(grids + grid + side, side, MPI_DOUBLE, above, grid + cells - side, side, MPI_DOUBLE, win);
    MPI_Put(grids + grid + cells - 2 * side, side, MPI_DOUBLE, below, grid, side, MPI_DOUBLE, win);
}

static void usual_step(long next, long last)
{
    MPI_Win_post(neighbours, 0, win);
    launch(next, last);
    CUDA(cuStreamSynchronize(stream));
    MPI_Win_start(neighbours, 0, win);
    put_edges(next);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
}

static void step_on_stream(long next, long last)
{
    MPIX_Win_post_stream(neighbours, win, stream);
    launch(next, last);
    MPI_Win_start(neighbours, MPIX_MODE_STREAM, win);
    put_edges(next);
    MPIX_Win_complete_stream(win, stream);
    MPIX_Win_wait_stream(win, stream);
}

/* Returns both grids after the last step. */
static double *solve(const char *name, void (*step)(long, long), int steps)
{
    const size_t bytes = 2 * cells * sizeof(double);
    double *values = malloc(bytes);
    for (long i = 0; i < 2 * cells; i++) values[i] = 1000 * rank + i % 7;
    CUDA(cuMemcpy(grids, values, bytes) || cuStreamSynchronize(NULL));
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int i = 0; i < steps; i++) step((i + 1) % 2 * cells, i % 2 * cells);
    const double enqueued = MPI_Wtime();
    CUDA(cuStreamSynchronize(stream));
    if (rank == 0)
        printf("%-12s %8.1f us a step, with the host busy for %.1f\n", name, (MPI_Wtime() - start) / steps * 1e6,
               (enqueued - start) / steps * 1e6);
    CUDA(cuMemcpy(values, grids, bytes));
    return values;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int steps = argc > 3 ? atoi(argv[3]) : 1000;
    side = argc > 2 ? atoi(argv[2]) : 1024, cells = (side + 2) * side;
    if (argc < 2 || side < 2 || side > 30000 || steps < 1) fail("usage: jacobi relax.ptx [SIDE [STEPS]]");
    above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;
    start_gpu(argv[1]);
    open_window();

    double *usual = solve("usual", usual_step, steps), *streamed = solve("on a stream", step_on_stream, steps);
    if (memcmp(usual, streamed, 2 * cells * sizeof(double))) fail("the two ways differ");
    if (rank == 0) printf("both ways agree after %d steps\n", steps);

    free(usual), free(streamed);
    MPI_Group_free(&neighbours);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
