from typing import Protocol, TypeAlias

from mpi4py import MPI
from mpi4py.typing import BufSpec, TargetSpec

class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...

class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...

_Stream: TypeAlias = int | _CudaStream | _CupyStream | _TorchStream
_Target: TypeAlias = TargetSpec | None

def Notify_supported(win: MPI.Win) -> bool: ...
def Set_num_notify(win: MPI.Win, count: int) -> None: ...
def Get_num_notify(win: MPI.Win, rank: int) -> int: ...
def Get_notify_value(win: MPI.Win, notification: int = 0) -> int: ...
def Reset_notify_value(win: MPI.Win, notification: int = 0) -> int: ...
def Wait_notify_value(win: MPI.Win, value: int, notification: int = 0) -> None: ...
def Notify_threshold(win: MPI.Win, value: int, notification: int = 0) -> MPI.Request: ...
def Put_notify(
    win: MPI.Win, origin: BufSpec, target_rank: int, target: _Target = None, notification: int = 0
) -> None: ...
def Rput_notify(
    win: MPI.Win, origin: BufSpec, target_rank: int, target: _Target = None, notification: int = 0
) -> MPI.Request: ...
def Get_notify(
    win: MPI.Win, origin: BufSpec, target_rank: int, target: _Target = None, notification: int = 0
) -> None: ...
def Rget_notify(
    win: MPI.Win, origin: BufSpec, target_rank: int, target: _Target = None, notification: int = 0
) -> MPI.Request: ...
def Accumulate_notify(
    win: MPI.Win,
    origin: BufSpec,
    target_rank: int,
    target: _Target = None,
    op: MPI.Op | None = None,
    notification: int = 0,
) -> None: ...
def Raccumulate_notify(
    win: MPI.Win,
    origin: BufSpec,
    target_rank: int,
    target: _Target = None,
    op: MPI.Op | None = None,
    notification: int = 0,
) -> MPI.Request: ...
def Get_accumulate_notify(
    win: MPI.Win,
    origin: BufSpec | None,
    result: BufSpec,
    target_rank: int,
    target: _Target = None,
    op: MPI.Op | None = None,
    notification: int = 0,
) -> None: ...
def Rget_accumulate_notify(
    win: MPI.Win,
    origin: BufSpec | None,
    result: BufSpec,
    target_rank: int,
    target: _Target = None,
    op: MPI.Op | None = None,
    notification: int = 0,
) -> MPI.Request: ...
def Post_stream(win: MPI.Win, group: MPI.Group, stream: _Stream) -> None: ...
def Start_stream(win: MPI.Win, group: MPI.Group) -> None: ...
def Complete_stream(win: MPI.Win, stream: _Stream) -> None: ...
def Wait_stream(win: MPI.Win, stream: _Stream) -> None: ...
def Put_notify_stream(
    win: MPI.Win, origin: BufSpec, target_rank: int, target: _Target = None, notification: int = 0, *, stream: _Stream
) -> None: ...
def Wait_notify_stream(win: MPI.Win, value: int, notification: int = 0, *, stream: _Stream) -> None: ...
