"""The stream calls of `osc_ucx`, on two ranks, with the CUDA driver or its stand-in."""

import ctypes
import unittest
from array import array

import osc_ucx
from mpi4py import MPI

CUDA = ctypes.CDLL("libcuda.so.1")


def cuda(name: str, *arguments: object) -> None:
    assert getattr(CUDA, name)(*arguments) == 0, name


def made(name: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    cuda(name, ctypes.byref(handle), *arguments)
    return handle


class DeviceArray:
    """Two doubles on the GPU."""

    def __init__(self, *values: float) -> None:
        self.address = made("cuMemAlloc_v2", ctypes.c_size_t(16))
        self.__cuda_array_interface__ = {
            "shape": (2,),
            "typestr": "<f8",
            "data": (self.address.value, False),
            "version": 3,
        }
        cuda("cuMemcpy", self.address, array("d", values).tobytes(), ctypes.c_size_t(16))

    def values(self) -> list[float]:
        copy = (ctypes.c_double * 2)()
        cuda("cuMemcpy", copy, self.address, ctypes.c_size_t(16))
        return list(copy)


class Stream:
    def __init__(self) -> None:
        self.ptr = made("cuStreamCreate", 1).value or 0

    def synchronize(self) -> None:
        cuda("cuStreamSynchronize", ctypes.c_void_p(self.ptr))


class Streams(unittest.TestCase):
    def test_an_epoch_and_a_notified_put(self) -> None:
        cuda("cuInit", 0)
        cuda("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", 0))
        world, stream, cells = MPI.COMM_WORLD, Stream(), DeviceArray(0, 0)
        first, second = DeviceArray(1, world.rank), DeviceArray(2, world.rank)
        other = 1 - world.rank
        win, group = MPI.Win.Create(cells, 8, comm=world), world.group.Incl([other])

        osc_ucx.Post_stream(win, group, stream)
        osc_ucx.Start_stream(win, group)
        win.Put(first, other)
        osc_ucx.Complete_stream(win, stream.ptr)
        osc_ucx.Wait_stream(win, stream)
        stream.synchronize()
        self.assertEqual(cells.values(), [1, other])

        osc_ucx.Set_num_notify(win, 1)
        win.Lock_all()
        osc_ucx.Put_notify_stream(win, second, other, stream=stream)
        osc_ucx.Wait_notify_stream(win, 1, stream=stream)
        stream.synchronize()
        self.assertEqual(cells.values(), [2, other])
        win.Unlock_all()
        win.Free()


if __name__ == "__main__":
    unittest.main()
