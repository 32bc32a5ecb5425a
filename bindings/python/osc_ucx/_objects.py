"""What the extension leaves to Python, since it is rare."""

from typing import Any

from _osc_ucx import loading
from mpi4py import MPI

IS_OPEN_MPI = MPI.Get_library_version().startswith("Open MPI")


def exception(code: int) -> MPI.Exception:
    error = MPI.Exception(code)
    if loading.absence and error.Get_error_class() == MPI.ERR_UNSUPPORTED_OPERATION:
        error.add_note(f"osc-ucx does not serve this job: {loading.absence}")
    return error


def describe(data: Any, is_written: bool) -> tuple[int, int, str, object]:
    """The address, size, type code and owner of what has neither the buffer protocol nor DLPack."""
    if data is None:
        return 0, 0, "B", None
    memory = MPI.buffer.frombuffer(data, readonly=not is_written)
    return memory.address, memory.nbytes, getattr(data, "__cuda_array_interface__", {}).get("typestr", "B"), memory


def stream_handle(stream: Any) -> int:
    """That of a stream of cuda.core, CuPy or PyTorch."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in "ptr", "cuda_stream":
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(f"a stream is an integer or a CUDA stream, not {type(stream).__name__}")
