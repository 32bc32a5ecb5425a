/* A pipelined wavefront. Each cell of a grid depends on the cells above it and to its left, and each rank has a band of
 * rows. So a rank can start on a tile as soon as the rank above has handed it the last row of its own.
 *
 * The hand-over is written three ways: with send and receive; with a put, a flush and a flag; and with a notified put.
 * The program prints their times, and checks that each gives what one rank computes alone.
 *
 *     mpicc wavefront.c $(pkg-config --cflags --libs osc-ucx) -o wavefront && mpirun -n 2 ./wavefront */
#include <mpi.h>
#include <osc_ucx_notify.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { ROWS_PER_RANK = 8, TILE = 32, TILES = 256, COLUMNS = TILE * TILES, SWEEPS = 10, COUNTER = 0 };

/* What the rank above writes into. */
typedef struct {
    uint64_t row[COLUMNS];
    int64_t tiles_arrived; /* the flag */
} inbox;

static inbox *mine;
static MPI_Win win;
static int rank, ranks;

/* `number` counts the tiles of all sweeps, from one. */
typedef struct {
    const char *name;
    void (*give)(const uint64_t *cells, int column, int64_t number);
    void (*take)(int column, int64_t number);
} method;

static MPI_Aint place_of(int column) { return offsetof(inbox, row) + column * sizeof(uint64_t); }

static void send_tile(const uint64_t *cells, int column, int64_t number) {
    (void)column, (void)number;
    MPI_Send(cells, TILE, MPI_UINT64_T, rank + 1, 0, MPI_COMM_WORLD);
}

static void receive_tile(int column, int64_t number) {
    (void)number;
    MPI_Recv(&mine->row[column], TILE, MPI_UINT64_T, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void put_flush_flag(const uint64_t *cells, int column, int64_t number) {
    MPI_Put(cells, TILE, MPI_UINT64_T, rank + 1, place_of(column), TILE, MPI_UINT64_T, win);
    MPI_Win_flush(rank + 1, win);
    MPI_Accumulate(&number, 1, MPI_INT64_T, rank + 1, offsetof(inbox, tiles_arrived), 1, MPI_INT64_T, MPI_REPLACE, win);
    MPI_Win_flush_local(rank + 1, win);
}

static void poll_flag(int column, int64_t number) {
    (void)column;
    for (int64_t arrived = 0; arrived < number; MPI_Win_flush_local(rank, win))
        MPI_Fetch_and_op(NULL, &arrived, MPI_INT64_T, rank, offsetof(inbox, tiles_arrived), MPI_NO_OP, win);
    MPI_Win_sync(win);
}

static void put_notified(const uint64_t *cells, int column, int64_t number) {
    (void)number;
    MPIX_Put_notify(cells, TILE, MPI_UINT64_T, rank + 1, place_of(column), TILE, MPI_UINT64_T, COUNTER, win);
}

/* The notifications of one origin keep their order, so the counter tells which tiles are there. */
static void await_counter(int column, int64_t number) {
    (void)column;
    MPIX_Win_wait_notify_value(win, COUNTER, number);
}

/* Turns the row above a tile into its last row. `edge` has the cells to its left, and then those of its last column. */
static void compute_tile(const uint64_t *above, uint64_t *below, uint64_t *edge) {
    memmove(below, above, TILE * sizeof *below);
    for (int row = 0; row < ROWS_PER_RANK; row++)
        for (int column = 0; column < TILE; column++) below[column] = edge[row] = 3 * below[column] + edge[row] + 1;
}

static void fill_top(uint64_t *row, int sweep) {
    for (int column = 0; column < COLUMNS; column++) row[column] = column + sweep;
}

static int is_right(const uint64_t *last_row, int sweep) {
    static uint64_t row[COLUMNS];
    fill_top(row, sweep);
    for (int band = 0; band <= rank; band++) {
        uint64_t edge[ROWS_PER_RANK] = {0};
        for (int column = 0; column < COLUMNS; column += TILE) compute_tile(&row[column], &row[column], edge);
    }
    return !memcmp(row, last_row, sizeof row);
}

/* Returns whether every sweep was right on every rank. */
static int run(const method *way) {
    static uint64_t last_row[COLUMNS];
    double seconds = 0;
    int right = 1;
    int64_t number = 0;
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        uint64_t edge[ROWS_PER_RANK] = {0};
        if (rank == 0) fill_top(mine->row, sweep);
        MPI_Barrier(MPI_COMM_WORLD); /* the rank below has finished with its inbox */
        double start = MPI_Wtime();
        for (int column = 0; column < COLUMNS; column += TILE) {
            number++;
            if (rank > 0) way->take(column, number);
            compute_tile(&mine->row[column], &last_row[column], edge);
            if (rank < ranks - 1) way->give(&last_row[column], column, number);
        }
        MPI_Win_flush_local_all(win); /* the next sweep writes to last_row */
        MPI_Barrier(MPI_COMM_WORLD);
        seconds += MPI_Wtime() - start;
        right &= is_right(last_row, sweep);
    }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (rank == 0) printf("%-16s %9.1f us a sweep%s\n", way->name, seconds / SWEEPS * 1e6, right ? "" : ", WRONG");
    return right;
}

int main(int argc, char **argv) {
    const method ways[] = {
        {"send and receive", send_tile, receive_tile},
        {"put, flush, flag", put_flush_flag, poll_flag},
        {"notified put", put_notified, await_counter},
    };
    int is_supported, right = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Win_allocate(sizeof *mine, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    MPIX_Win_notify_supported(win, &is_supported);
    if (!is_supported) {
        fprintf(stderr, "this window has no notified access: run with osc-ucx\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    mine->tiles_arrived = 0;
    MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1);
    MPI_Win_lock_all(0, win);
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) right &= run(&ways[i]);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Finalize();
    return !right;
}
