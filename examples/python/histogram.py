"""A histogram spread over the ranks: each rank adds its counts to every owner's bins, between two fences.

scripts/mpirun -n 2 python histogram.py
"""

import sys
from array import array

from mpi4py import MPI

BINS_PER_RANK = 64
SAMPLES_PER_RANK = 10_000


def counts_of(rank: int, bins: int) -> "array[int]":
    """The samples are squares, so that any rank can work out what another has counted."""
    counts = array("q", [0] * bins)
    for number in range(rank * SAMPLES_PER_RANK, (rank + 1) * SAMPLES_PER_RANK):
        counts[number * number % 1009 % bins] += 1
    return counts


def main() -> None:
    world = MPI.COMM_WORLD
    bins = world.size * BINS_PER_RANK
    my_bins = array("q", [0] * BINS_PER_RANK)
    window = MPI.Win.Create(my_bins, my_bins.itemsize, comm=world)
    info = window.Get_info()
    version = info.get("osc_ucx_version")
    info.free()

    counts = memoryview(counts_of(world.rank, bins))
    window.Fence()
    for owner in range(world.size):
        window.Accumulate(counts[owner * BINS_PER_RANK : (owner + 1) * BINS_PER_RANK], owner, op=MPI.SUM)
    window.Fence()
    window.Free()

    expected = [sum(column) for column in zip(*(counts_of(rank, bins) for rank in range(world.size)))]
    if list(my_bins) != expected[world.rank * BINS_PER_RANK :][:BINS_PER_RANK]:
        sys.exit(f"rank {world.rank} holds the wrong counts")
    if version is None:
        sys.exit("another component serves the window")
    if world.rank == 0:
        print(f"{sum(expected)} samples in {bins} bins, on osc-ucx {version}")


if __name__ == "__main__":
    main()
