"""The archives of scripts/package. scripts/hosts builds and runs the portable ones."""

import platform
import shutil
from pathlib import Path

from ..commands import Result, needs, run, source, write
from ..host import HOST, OURS, ROOT
from ..jobs import MPIRUN
from ..products import compile_library, packages


def test_archive_installs_without_rust_and_can_be_deleted() -> None:
    [archive] = packages().glob("*.tar.gz")
    run("tar", "-xf", archive).succeeds()
    [unpacked] = Path.cwd().glob("osc-ucx-*")
    run(unpacked / "install", "--prefix=prefix", PATH=f"{HOST.prefix}/bin:/usr/bin:/bin").succeeds()
    shutil.rmtree(unpacked)
    source("prefix/env.sh")
    MPIRUN.serves("ours", "--mca", "osc", OURS)


def package_calling(function: str, architecture: str, *linker_options: str) -> Result:
    """Makes a portable archive of a library that calls this function of glibc."""
    compile_library(f"int {function}(void); int call(void) {{ return {function}(); }}", "small.so", *linker_options)
    shutil.copy("small.so", "libosc_ucx_check.so")
    script = ROOT / "scripts/package"
    return run(script, f"--portable={architecture}", "dist", OSC_UCX_LIBRARY="small.so", OSC_UCX_COMMAND="small.so")


def test_portable_archive_refuses_what_would_not_run() -> None:
    own = platform.machine()
    other = "x86_64" if own == "aarch64" else "aarch64"
    probe = write("probe.c", "int gettid(void); int main(void) { return gettid(); }\n")
    needs(run("cc", probe).status == 0, "glibc 2.30")
    package_calling("gettid", own).fails_with("needs glibc 2.30, which is newer than 2.28")
    package_calling("getpid", own, "-Wl,-rpath,/opt/ucx").fails_with("looks for libraries in /opt/ucx")
    package_calling("getpid", other).fails_with(f"is not built for {other}")
    package_calling("getpid", "sparc").fails_with("unknown architecture 'sparc'")
    assert not Path("dist").exists()
    package_calling("getpid", own).says(f"{own}-glibc2.28.tar.gz$")
