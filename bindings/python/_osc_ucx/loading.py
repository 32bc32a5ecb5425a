"""Puts the component into the Open MPI that mpi4py is about to start."""

import ctypes
import fnmatch
import functools
import os
import sys

SWITCH = "OSC_UCX_PYTHON"
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")

# Why the component is not in this process, or None if it is.
absence: str | None = "mpi4py.MPI was imported before the package's hook, as under `python -S`"


class Unserved(Exception):
    pass


def library(name: str) -> str:
    """A library of the package. It lies in the `lib` of the prefix that holds this module."""
    directory = os.path.abspath(__file__)
    while directory != (directory := os.path.dirname(directory)):
        if os.path.exists(file := os.path.join(directory, "lib", name)):
            return file
    raise OSError(f"{name} is missing: install osc-ucx again")


def file_of(function: object) -> str:
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(function, found)
    return os.fsdecode(found[0] or b"")


def load_unless_loaded(name: str, directory: str, pattern: str) -> None:
    """Loads the library `name` through a file that is that library, or that needs it."""
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        for file in fnmatch.filter(os.listdir(directory), pattern)[:1]:
            opened = ctypes.CDLL(os.path.join(directory, file))
            ctypes.CDLL(name)
            # Open MPI must load its own files later, since they bind to other symbols now.
            ctypes.CDLL(None).dlclose(ctypes.c_void_p(opened._handle))


def load(extension: str) -> None:
    """Loading mpi4py's extension loads its MPI, but does not start that."""
    mpi = ctypes.CDLL(extension)
    text = ctypes.create_string_buffer(1 << 16)
    mpi.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    if not text.value.startswith(b"Open MPI"):
        name = " ".join(text.value.decode(errors="replace").partition("\n")[0].split())
        raise Unserved(f"it is a component of Open MPI, and mpi4py uses another MPI ({name})")
    # A program of the standard ABI has not loaded Open MPI's own interface. A process can have only one UCX, so that must
    # be the one to which Open MPI's run path leads.
    directory = os.path.dirname(file_of(mpi.MPI_Get_library_version))
    load_unless_loaded("libmpi.so.40", directory, "libmpi.so.40")
    load_unless_loaded("libucp.so.0", directory, "*mca_common_ucx.so.*")
    load_unless_loaded("libucp.so.0", directory, "libucp.so.0")
    join = ctypes.CDLL(library("libosc_ucx.so")).osc_ucx_join
    join.restype = ctypes.c_char_p
    if reason := join():
        raise Unserved(reason.decode())


@functools.cache
def serve(extension: str) -> None:
    """Whatever goes wrong, the program runs as it would without this package."""
    global absence
    if os.environ.get(SWITCH) == "off":
        absence = f"{SWITCH} is off"
        return
    try:
        load(extension)
        absence = None
    except (Unserved, OSError, AttributeError) as error:
        absence = str(error)
        if next(filter(None, map(os.environ.get, RANK_VARIABLES)), "0") == "0":
            print(f"osc-ucx: does not serve this job: {absence}. {SWITCH}=off silences this.", file=sys.stderr)
