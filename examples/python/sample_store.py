"""A store of training samples that is spread over the ranks, and a data loader that draws random batches from all of it.

    mpirun -n 4 python sample_store.py [--samples N] [--batch N] [--batches N] [--workers N] [--allocate]

Each rank holds a share of the samples, which differ in size. It fetches a batch with one get for each sample, while its
forked workers decode earlier batches. A forked process must not call MPI, so the workers read the batches from memory
that they share with their rank. To adapt it, replace `make_sample` and `decode`.
"""

import argparse
import mmap
import multiprocessing
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from multiprocessing.pool import AsyncResult

from mpi4py import MPI

SMALLEST, LARGEST = 64, 4096


def make_sample(number: int) -> bytes:
    """Stands for reading a sample from a file. Most are short, as sentences or molecules are."""
    source = random.Random(number)
    return source.randbytes(min(LARGEST, SMALLEST + int(source.expovariate(1 / 512))))


def decode(batch: memoryview, sizes: Sequence[int]) -> list[int]:
    """Stands for what a worker makes of each sample."""
    return [zlib.crc32(batch[end - size : end]) for size, end in zip(sizes, accumulate(sizes))]


class SampleStore:
    """Any rank reads any sample without its owner's help. Making and closing it are collective."""

    def __init__(self, comm: MPI.Intracomm, own_data: bytearray, own_sizes: Sequence[int], allocate: bool) -> None:
        """`own_data` holds this rank's samples, one after the other. It is used in place, unless `allocate` is set."""
        # The rank, the offset and the size of every sample. Samples are numbered in the order of the ranks.
        self.places = [
            (rank, end - size, size)
            for rank, sizes in enumerate(comm.allgather(own_sizes))
            for size, end in zip(sizes, accumulate(sizes))
        ]
        self.window = MPI.Win.Allocate(len(own_data), comm=comm) if allocate else MPI.Win.Create(own_data, comm=comm)
        self.window.Lock_all(MPI.MODE_NOCHECK)
        if allocate:
            self.window.tomemory()[:] = own_data
            self.window.Sync()
        comm.Barrier()

    def read(self, numbers: Iterable[int], into: memoryview) -> list[int]:
        """Lays the samples one after the other, and returns their sizes. One flush for all lets the gets travel together."""
        get, start, sizes = self.window.Get, 0, []
        for number in numbers:
            rank, offset, size = self.places[number]
            get(into[start : start + size], rank, offset)
            start += size
            sizes.append(size)
        self.window.Flush_local_all()
        return sizes

    def close(self) -> None:
        self.window.Unlock_all()
        self.window.Free()


# The places for batches. The workers inherit them when they are forked.
slots: list[memoryview] = []


def decode_slot(slot: int, sizes: Sequence[int]) -> list[int]:
    return decode(slots[slot], sizes)


class Loader:
    def __init__(self, store: SampleStore, batch_size: int, workers: int) -> None:
        self.store = store
        self.reading_seconds = 0.0
        largest = max(size for _, _, size in store.places)
        slots[:] = [memoryview(mmap.mmap(-1, batch_size * largest)) for _ in range(workers + 1)]
        self.workers = multiprocessing.get_context("fork").Pool(workers)

    def load(self, batches: Iterable[Sequence[int]]) -> Iterator[list[int]]:
        """Yields the decoded batches in their order, and reads ahead by one batch for each worker."""
        pending: deque[AsyncResult[list[int]]] = deque()
        for index, numbers in enumerate(batches):
            if len(pending) == len(slots):
                yield pending.popleft().get()
            began = MPI.Wtime()
            sizes = self.store.read(numbers, slots[index % len(slots)])
            self.reading_seconds += MPI.Wtime() - began
            pending.append(self.workers.apply_async(decode_slot, (index % len(slots), sizes)))
        yield from (result.get() for result in pending)

    def close(self) -> None:
        self.workers.close()
        self.workers.join()


def parse_arguments() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default, what in [
        ("samples", 20_000, "of each rank"),
        ("batch", 1024, "samples in a batch"),
        ("batches", 100, "that each rank loads"),
        ("workers", 1, "of each rank"),
    ]:
        parser.add_argument(
            f"--{name}", type=positive, default=default, metavar="N", help=f"{what} (default {default})"
        )
    what = "copy the samples into memory from MPI, which is quicker to read within a host"
    parser.add_argument("--allocate", action="store_true", help=what)
    return parser.parse_args()


def main() -> int:
    args, world = parse_arguments(), MPI.COMM_WORLD
    own = [make_sample(world.rank * args.samples + index) for index in range(args.samples)]
    expected = [checksum for part in world.allgather([zlib.crc32(sample) for sample in own]) for checksum in part]
    store = SampleStore(world, bytearray().join(own), [len(sample) for sample in own], args.allocate)
    loader = Loader(store, args.batch, args.workers)
    chance = random.Random(world.rank)
    batches = [chance.choices(range(len(expected)), k=args.batch) for _ in range(args.batches)]

    world.Barrier()
    began = MPI.Wtime()
    loaded = list(loader.load(batches))
    world.Barrier()
    seconds = MPI.Wtime() - began

    wrong = world.allreduce(sum(got != [expected[number] for number in asked] for asked, got in zip(batches, loaded)))
    reading_seconds = world.allreduce(loader.reading_seconds, MPI.MAX)
    version = store.window.Get_info().get("osc_ucx_version")
    if world.rank == 0:
        total = world.size * args.batches * args.batch
        print(f"served by {f'osc-ucx {version}' if version else MPI.get_vendor()[0]}")
        print(f"{total / seconds:,.0f} samples/s loaded, {total / reading_seconds:,.0f} samples/s while reading")
        print(f"{wrong} batches are WRONG" if wrong else f"all {total:,} samples are right")
    loader.close()
    store.close()
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
