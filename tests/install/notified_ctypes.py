"""A notified put through ctypes, which loads both libraries privately. Arguments: libmpi, and libosc_ucx_mpix."""

import ctypes
import sys
from ctypes import byref, c_int, c_int64, c_void_p

mpi, mpix = (ctypes.CDLL(file) for file in sys.argv[1:])
world, no_info, integer = (
    byref(c_int.in_dll(mpi, f"ompi_mpi_{name}")) for name in ("comm_world", "info_null", "int")
)
rank, value, cell, win, one = c_int(), c_int(42), ctypes.POINTER(c_int)(), c_void_p(), c_int64(1)

mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, byref(rank))
mpi.MPI_Win_allocate(c_int64(4), 4, no_info, world, byref(cell), byref(win))
mpix.MPIX_Win_set_num_notify(win, no_info, 1)
mpi.MPI_Win_lock_all(0, win)
mpix.MPIX_Put_notify(byref(value), one, integer, 1 - rank.value, c_int64(0), one, integer, 0, win)
mpix.MPIX_Win_wait_notify_value(win, 0, one)
sys.stdout.write(f"got {cell[0]}\n")
mpi.MPI_Win_unlock_all(win)
mpi.MPI_Win_free(byref(win))
mpi.MPI_Finalize()
