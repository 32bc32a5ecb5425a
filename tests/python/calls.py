"""The calls of `osc_ucx`, on two ranks. Each rank works on the other's window."""

import ctypes
import gc
import threading
import unittest
import weakref
from array import array
from typing import Any

import numpy
import osc_ucx
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
OTHER = 1 - WORLD.rank


class Tensor:
    """Offers only DLPack, as PyTorch's tensors do."""

    def __init__(self, data: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class OldTensor:
    """The same from before DLPack had versions."""

    def __init__(self, data: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = lambda stream=None: data.__dlpack__(), data.__dlpack_device__


class Calls(unittest.TestCase):
    def setUp(self) -> None:
        self.cells = numpy.zeros(8)
        self.win = MPI.Win.Create(self.cells, 8, comm=WORLD)
        self.assertTrue(osc_ucx.Notify_supported(self.win))
        osc_ucx.Set_num_notify(self.win, 2 + WORLD.rank)
        self.win.Lock_all()

    def tearDown(self) -> None:
        self.win.Unlock_all()
        self.win.Free()

    def test_every_form_of_a_buffer_and_a_target(self) -> None:
        data = numpy.array([1.0, 2.0, 3.0])
        every_other = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
        absolute = MPI.DOUBLE.Create_hindexed([1], [MPI.Get_address(data[2:])]).Commit()
        forms: list[tuple[Any, Any, list[float]]] = [
            (data, None, [1, 2, 3, 0]),
            (array("d", data), 1, [0, 1, 2, 3]),
            ((ctypes.c_double * 3)(*data), 1, [0, 1, 2, 3]),
            (Tensor(data), (1,), [0, 1, 2, 3]),
            (OldTensor(data[1:]), None, [2, 3, 0, 0]),
            (Tensor(numpy.asfortranarray([[1.0, 2.0], [3.0, 4.0]])), None, [1, 3, 2, 4]),
            ([data.tobytes(), MPI.DOUBLE], numpy.int64(1), [0, 1, 2, 3]),
            ((data.tobytes(), "d"), None, [1, 2, 3, 0]),
            ([data, 2], [1, 1, every_other], [0, 1, 0, 2]),
            ([data, (2, 1)], (2, 2), [0, 0, 2, 3]),
            ([data, (None, 2), MPI.DOUBLE], None, [3, 0, 0, 0]),
            ([data, 1, 1, MPI.DOUBLE], None, [2, 0, 0, 0]),
            ([data, 1, every_other], (0, 2, MPI.DOUBLE), [1, 3, 0, 0]),
            ([MPI.BOTTOM, 1, absolute], (0, 1, MPI.DOUBLE), [3, 0, 0, 0]),
            (None, None, [0, 0, 0, 0]),
        ]
        for number, (origin, target, expected) in enumerate(forms, 1):
            osc_ucx.Put_notify(self.win, origin, OTHER, target, notification=1)
            osc_ucx.Wait_notify_value(self.win, number, notification=1)
            self.assertEqual(list(self.cells[:4]), expected, number)
            self.cells[:] = 0
            self.win.Flush(OTHER)
            WORLD.Barrier()
        self.assertEqual([osc_ucx.Get_notify_value(self.win, counter) for counter in (0, 1)], [0, len(forms)])

    def test_every_operation(self) -> None:
        win, two, found = self.win, numpy.array([2.0]), numpy.zeros(4)
        osc_ucx.Accumulate_notify(win, two, OTHER)
        osc_ucx.Raccumulate_notify(win, two, OTHER, op=MPI.PROD).Wait()
        osc_ucx.Get_accumulate_notify(win, two, found[0:1], OTHER)
        osc_ucx.Rget_accumulate_notify(win, None, Tensor(found[1:2]), OTHER, 0, MPI.NO_OP).Wait()
        osc_ucx.Rput_notify(win, two, OTHER, 1).Wait()
        win.Flush(OTHER)
        osc_ucx.Get_notify(win, found[2:3], OTHER)
        MPI.Request.Waitall([osc_ucx.Rget_notify(win, found[3:4], OTHER, 1), osc_ucx.Notify_threshold(win, 7)])
        osc_ucx.Put_notify(win, [None, 5, MPI.DOUBLE], MPI.PROC_NULL, (0, 5))
        win.Flush_local(OTHER)
        self.assertEqual(list(found), [4, 6, 6, 2])
        self.assertEqual((osc_ucx.Reset_notify_value(win), osc_ucx.Get_notify_value(win)), (7, 0))
        self.assertEqual(osc_ucx.Get_num_notify(win, OTHER), 2 + OTHER)

    def test_the_origin_gives_the_default_target(self) -> None:
        found, every_other = numpy.ones(3), MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
        osc_ucx.Rget_accumulate_notify(self.win, numpy.array([1.0, 2.0]), [found, 1, every_other], OTHER).Wait()
        osc_ucx.Wait_notify_value(self.win, 1)
        self.assertEqual((list(found), list(self.cells[:3])), ([0, 1, 0], [1, 2, 0]))

    def test_a_request_keeps_its_buffer_and_can_be_cancelled(self) -> None:
        data = numpy.ones(8)
        reference, request = weakref.ref(data), MPI.Request(osc_ucx.Rput_notify(self.win, data, OTHER))
        del data
        gc.collect()
        self.assertIsNotNone(reference())
        request.Wait()
        self.assertIsNone(reference())
        self.win.Flush(OTHER)
        osc_ucx.Rput_notify(self.win, [numpy.zeros(1, "datetime64[s]"), MPI.INT64_T], OTHER).Wait()
        request, status = osc_ucx.Notify_threshold(self.win, 99), MPI.Status()
        request.Cancel()
        request.Wait(status)
        self.assertTrue(status.Is_cancelled())

    def test_other_threads_run_during_a_wait(self) -> None:
        """The wait would never end if it kept the interpreter's lock."""
        thread = threading.Timer(0.05, osc_ucx.Put_notify, (self.win, None, WORLD.rank))
        thread.start()
        osc_ucx.Wait_notify_value(self.win, 1)
        thread.join()
        self.assertEqual(osc_ucx.Get_notify_value(self.win), 1)

    def test_bad_arguments_raise_and_write_nothing(self) -> None:
        win, data = self.win, numpy.ones(2)
        frozen = numpy.broadcast_to(data, 2)
        mistakes: list[tuple[Any, Any]] = [
            (TypeError, lambda: osc_ucx.Put_notify(WORLD, data, OTHER)),
            (TypeError, lambda: osc_ucx.Put_notify(win, "text", OTHER)),
            (ValueError, lambda: osc_ucx.Put_notify(win, [data, 3], OTHER)),
            (ValueError, lambda: osc_ucx.Put_notify(win, [data, (2, 1)], OTHER)),
            (ValueError, lambda: osc_ucx.Put_notify(win, [data, -1], OTHER)),
            (ValueError, lambda: osc_ucx.Put_notify(win, [bytes(12), MPI.DOUBLE], OTHER)),
            (ValueError, lambda: osc_ucx.Put_notify(win, [None, 1, MPI.DOUBLE], OTHER)),
            ((ValueError, BufferError), lambda: osc_ucx.Put_notify(win, numpy.ones(4)[::2], OTHER)),
            (BufferError, lambda: osc_ucx.Put_notify(win, Tensor(numpy.ones(4)[::2]), OTHER)),
            (BufferError, lambda: osc_ucx.Get_notify(win, bytes(8), OTHER)),
            (BufferError, lambda: osc_ucx.Get_notify(win, Tensor(frozen), OTHER)),
            (MPI.ERR_TYPE, lambda: osc_ucx.Put_notify(win, [data, 1, MPI.DATATYPE_NULL], OTHER)),
            (MPI.ERR_RANK, lambda: osc_ucx.Put_notify(win, data, 2)),
            (MPI.ERR_ARG, lambda: osc_ucx.Put_notify(win, data, OTHER, notification=9)),
            (MPI.ERR_RMA_RANGE, lambda: osc_ucx.Rput_notify(win, data, OTHER, 7)),
            (MPI.ERR_RMA_SYNC, lambda: osc_ucx.Set_num_notify(win, 1)),
            (MPI.ERR_WIN, lambda: osc_ucx.Get_notify_value(MPI.WIN_NULL)),
        ]
        for number, (expected, mistake) in enumerate(mistakes):
            with (
                self.subTest(number),
                self.assertRaises(MPI.Exception if type(expected) is int else expected) as caught,
            ):
                mistake()
            if type(expected) is int:
                self.assertEqual(caught.exception.Get_error_class(), expected, number)
        win.Flush_all()
        WORLD.Barrier()
        self.assertEqual((self.cells.sum(), osc_ucx.Get_notify_value(win)), (0, 0))


if __name__ == "__main__":
    unittest.main()
