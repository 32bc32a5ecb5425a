"""Notified access and calls on GPU streams, for mpi4py's windows.

Each function is the method of `MPI.Win` that has its name without `_notify` or `_stream`, with the window first.
A program needs no import to run on osc-ucx: the package loads the component with mpi4py.
"""

import ctypes
import os

from _osc_ucx import loading
from mpi4py import MPI

# The extension finds MPI and the MPIX_ calls among the global symbols, so a preloaded profiler comes first.
ctypes.CDLL(MPI.__file__, os.RTLD_GLOBAL)
ctypes.CDLL(loading.library("libosc_ucx_mpix.so"), os.RTLD_GLOBAL)

from ._calls import (
    Accumulate_notify,
    Complete_stream,
    Get_accumulate_notify,
    Get_notify,
    Get_notify_value,
    Get_num_notify,
    Notify_supported,
    Notify_threshold,
    Post_stream,
    Put_notify,
    Put_notify_stream,
    Raccumulate_notify,
    Reset_notify_value,
    Rget_accumulate_notify,
    Rget_notify,
    Rput_notify,
    Set_num_notify,
    Start_stream,
    Wait_notify_stream,
    Wait_notify_value,
    Wait_stream,
)

__all__ = [
    "Accumulate_notify",
    "Complete_stream",
    "Get_accumulate_notify",
    "Get_notify",
    "Get_notify_value",
    "Get_num_notify",
    "Notify_supported",
    "Notify_threshold",
    "Post_stream",
    "Put_notify",
    "Put_notify_stream",
    "Raccumulate_notify",
    "Reset_notify_value",
    "Rget_accumulate_notify",
    "Rget_notify",
    "Rput_notify",
    "Set_num_notify",
    "Start_stream",
    "Wait_notify_stream",
    "Wait_notify_value",
    "Wait_stream",
]
