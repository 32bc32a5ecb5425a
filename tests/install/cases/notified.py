"""Programs that use notified access, built as the manual says."""

import os
import shutil
import sys
from pathlib import Path

from ..commands import Word, export, needs, only_for, run, write
from ..host import HERE, HOST, ROOT
from ..jobs import MPIRUN
from ..products import RUN_PATH, SHARED, WARNINGS, compile_program, load_shared_install

PROFILED = "the profiler saw a put, with the code 0"


def profiler() -> list[str]:
    """The options of mpirun that preload it."""
    flags = run("pkg-config", "--cflags", "--libs", "osc-ucx").succeeds().split()
    compile_program(HERE / "profiler.c", "profiler.so", "-shared", "-fPIC", *flags)
    return ["-x", "LD_PRELOAD=./profiler.so"]


def test_notified_access_from_c() -> None:
    load_shared_install()
    flags = run("pkg-config", "--cflags", "--libs", "osc-ucx").says(f"^-I{SHARED}/").split()
    compile_program(ROOT / "examples/c/wavefront.c", "wavefront", "-std=c99", "-pedantic", *flags)
    MPIRUN.run("-n", "2", *profiler(), "./wavefront").says(f"(?=.*{PROFILED}).*notified put")
    MPIRUN.run("-n", "2", "--mca", "osc", "sm", "./wavefront").fails_with("no notified access")


def test_notified_access_from_fortran() -> None:
    needs(shutil.which("gfortran"), "gfortran")
    export(OMPI_FC="gfortran")
    probe = run("mpifort", "-c", write("probe.f90", "use mpi_f08; end\n"))
    only_for(probe.status == 0, "an Open MPI whose modules this gfortran reads")
    load_shared_install()
    module = run("pkg-config", "--variable=fortran_module", "osc-ucx").succeeds()
    libraries = run("pkg-config", "--libs", "osc-ucx").succeeds().split()
    run("mpifort", *WARNINGS, module, HERE / "notified.f90", *libraries, "-o", "notified", RUN_PATH).succeeds()
    MPIRUN.run("-n", "2", *profiler(), "./notified").says(f"{PROFILED}.*notified.*notified")
    MPIRUN.run("-n", "2", "--mca", "osc", "sm", "./notified").says("not supported.*not supported")


def test_notified_access_builds_in_a_bare_checkout() -> None:
    load_shared_install()
    export(PKG_CONFIG_PATH=str(ROOT / "osc-ucx/include"))
    flags = run("pkg-config", "--cflags", "--libs", "osc-ucx").says("osc_ucx_mpix.c").split()
    compile_program(ROOT / "examples/c/wavefront.c", "wavefront", "-std=c99", "-pedantic", *flags)
    MPIRUN.run("-n", "2", "./wavefront").says("notified put")
    needs(shutil.which("c++"), "a C++ compiler")
    program = write("program.cc", "#include <osc_ucx_gpu.h>\nint main() { return MPIX_Win_wait_stream(0, 0); }\n")
    includes = [f"-isystem{directory}" for directory in run("mpicc", "--showme:incdirs").succeeds().split()]
    run("c++", *WARNINGS, "-pedantic", "-DOMPI_SKIP_MPICXX", *includes, program, *flags, HOST.libmpi).succeeds()


def test_notified_access_through_ctypes() -> None:
    load_shared_install()
    program: list[Word] = [sys.executable, HERE / "notified_ctypes.py", HOST.libmpi, SHARED / "lib/libosc_ucx_mpix.so"]
    MPIRUN.run("-n", "2", *program).says("got 42.*got 42")


def test_notified_programs_from_before_the_library_still_run() -> None:
    load_shared_install()
    compile_program(HERE / "frozen_table.c", "frozen", "-ldl")
    MPIRUN.run("-n", "2", "./frozen").says("got 42.*got 42")


def test_notified_access_from_moved_files() -> None:
    load_shared_install()
    run("osc-ucx", "files", "written", OSC_UCX_LIBRARY=os.environ["INSTALL_TEST_LIBRARY"]).succeeds()
    moved = Path("written").rename("moved").resolve()
    assert (moved / "lib/libosc_ucx.so").exists()
    run(moved / "bin/osc-ucx", "check", "--cflags", "--libs").says(f"{moved}/share.*{moved}/lib")
    export(PKG_CONFIG_PATH=str(moved / "share/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "osc-ucx").succeeds().split()
    compile_program(ROOT / "examples/c/wavefront.c", "wavefront", *flags)
    run("ldd", "wavefront").says(f"libosc_ucx_mpix.so => {moved}/")
