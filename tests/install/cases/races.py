"""The race checker of an install."""

import shlex

from ..commands import run, source
from ..host import ROOT
from ..jobs import MPIRUN
from ..products import RUN_PATH, install, odd_prefix


def test_check_is_installed() -> None:
    prefix = odd_prefix("my prefix")
    install("--prefix", prefix).succeeds()
    source(prefix / "env.sh")
    flags = shlex.split(run("osc-ucx", "check", "--cflags", "--libs").succeeds())
    assert f"{prefix}/lib/libosc_ucx_check.so" in flags, flags
    kinds = ROOT / "tests/races"
    run("mpicc", kinds / "main.c", kinds / "loads.c", "-o", "loads", RUN_PATH, *flags).succeeds()
    MPIRUN.run("-n", "3", "osc-ucx", "check", "loads").fails_with(r"a load reads them at \S+loads\.c:\d+")
    MPIRUN.run("-n", "3", "osc-ucx", "check", "./loads", "mended").says("check: 0 findings")
    # Built with the flags, it still runs without the command.
    assert not MPIRUN.run("-n", "3", "./loads", "mended").succeeds()
