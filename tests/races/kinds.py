"""Races in Python, marked as in kind.h. With an argument they are mended."""

import sys
from array import array

from mpi4py import MPI

is_mended = len(sys.argv) > 1
rank = MPI.COMM_WORLD.rank
win = MPI.Win.Allocate(64, 8, comm=MPI.COMM_WORLD)
if "osc_ucx_version" not in win.Get_info():
    sys.exit("another component serves the window")
data, source, result = (array("q", [1, 2]) for _ in range(3))
win.Lock_all()
if rank == 0:
    win.Put(data, 1)  # race message
    if is_mended:
        win.Flush(1)
    MPI.COMM_WORLD.send("there", 2)
if rank == 2:
    MPI.COMM_WORLD.recv(source=0)
    win.Get(result, 1)  # race message
request = win.Rput(source, 0, target=(2 * rank, 2, MPI.INT64_T))  # race source
if is_mended:
    win.Flush_local_all()
source[0] = 5
request.Wait()  # race source
win.Unlock_all()
win.Free()
