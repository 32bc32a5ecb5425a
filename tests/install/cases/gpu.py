"""The doctor and the installed header, on the stand-in for a GPU."""

import os
from pathlib import Path

from ..commands import export, run
from ..host import ROOT
from ..jobs import MPIRUN
from ..products import compile_program, doctor, load_shared_install


def load_stand_in() -> Path:
    directory = Path("driver").resolve()
    run("make", "--silent", "-C", ROOT / "tests/gpu", f"OUT={directory}").succeeds()
    path = ":".join(filter(None, [str(directory), os.environ.get("LD_LIBRARY_PATH")]))
    export(LD_LIBRARY_PATH=path, UCX_MEM_CUDA_HOOK_MODE="reloc")
    return directory


def test_doctor_checks_a_gpu() -> None:
    load_shared_install()
    load_stand_in()
    report = doctor().says("GPU +stand-in and stand-in; every value is right.*GPU epoch .* us on a stream")
    assert "kernels" not in report and "cannot open" not in report, report
    doctor(STAND_IN_BREAKS_KERNELS="1").says("every value is right.*- Update NVIDIA's driver: the GPU runs no kernels")
    doctor(OMPI_MCA_osc_ucx_shared_memory="false").says("- Ranks cannot open each other's device memory")


def test_stream_calls_from_c() -> None:
    load_shared_install()
    flags = run("pkg-config", "--cflags", "--libs", "osc-ucx").succeeds().split()
    driver = [f"-L{load_stand_in()}", "-l:libcuda.so.1"]
    compile_program(ROOT / "examples/gpu/jacobi.c", "jacobi", "-std=c99", "-pedantic", *flags, *driver)
    MPIRUN.run("-n", "3", "./jacobi", ROOT / "examples/gpu/relax.ptx", "16", "20").says("both ways agree")
