"""Times mpi4py's Put and osc_ucx.Put_notify in turn, for each way to give the buffer. Prints `CASE PUT_NS NOTIFIED_NS`."""

import statistics
import timeit

import numpy
import osc_ucx
from mpi4py import MPI

CALLS, ROUNDS = 5000, 41


class Tensor:
    """Offers only DLPack."""

    def __init__(self) -> None:
        array = numpy.zeros(1)
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


world = MPI.COMM_WORLD
win = MPI.Win.Allocate(8, comm=world)
osc_ucx.Set_num_notify(win, 1)
win.Lock_all()
cases = {"array": numpy.zeros(1), "bytes": bytes(8), "with_type": [numpy.zeros(1), MPI.DOUBLE], "dlpack": Tensor()}
for name, data in cases.items() if world.rank == 0 else []:
    names = {"win": win, "osc_ucx": osc_ucx, "data": data}
    timers = [timeit.Timer(call, globals=names) for call in ("win.Put(data, 1)", "osc_ucx.Put_notify(win, data, 1)")]
    rounds = [[timer.timeit(CALLS) / CALLS * 1e9 for timer in timers] for _ in range(ROUNDS)]
    print(name, *(f"{statistics.median(times):.0f}" for times in zip(*rounds)))
win.Unlock_all()
win.Free()
