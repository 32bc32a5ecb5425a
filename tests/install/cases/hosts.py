"""What the command finds out about an Open MPI, and what only some kinds of it need."""

import os
import re
import shutil
from pathlib import Path

from ..commands import (
    Word,
    export,
    mca,
    only_for,
    run,
    source,
    temporary_environment,
    write,
)
from ..host import HERE, HOST, Host
from ..jobs import MPIRUN, Launcher, checkout, checkout_beside_stock, stock_serves
from ..products import (
    BROKEN,
    COMMAND,
    SERVED,
    SHARED,
    compile_program,
    fake_ucx,
    install,
    load_shared_install,
    refused,
    shared_install,
)

PARENT_OF_A_SHELL = """#include <mpi.h>
#include <stdlib.h>
int main(void) {
    MPI_Init(NULL, NULL);
    return system("echo child has [$LD_PRELOAD]") | MPI_Finalize();
}
"""


def query(**variables: Word) -> Host:
    return Host.parse(run(COMMAND, "query", **variables).succeeds())


def test_hosts_are_described_whatever_a_job_selects() -> None:
    run(HOST.launcher, "--version").says(re.escape(HOST.version))
    assert Path(HOST.libmpi).name.startswith("libmpi")
    assert "sm" in HOST.osc.split()
    assert query(**mca(osc="^sm", mca_base_component_path="/absent", mca_component_path="/absent")) == HOST


def test_hosts_decide_the_ucx_and_not_pkg_config() -> None:
    """In NVIDIA's HPC-X, UCX lies beside Open MPI, and its ucx.pc names the place where it was built."""
    only_for(HOST.libucp, "an Open MPI that loads UCX")
    write("ucx.pc", f"libdir={fake_ucx('stale', 18)}/lib\nName: ucx\nDescription:\nVersion: 1.18\n")
    export(PKG_CONFIG_PATH=Path.cwd())
    moved = fake_ucx("it's moved", 18)
    shutil.copy(HOST.libucp, moved / "lib/libucp.so.0")
    host = query(LD_LIBRARY_PATH=moved / "lib")
    # An Open MPI with a run path keeps its own UCX.
    assert host.ucx_prefix == (HOST.ucx_prefix if host.libucp == HOST.libucp else str(moved))
    install("--prefix=prefix").says(f"with UCX[0-9. ]* in {Path(HOST.libucp).parent}\n")
    checkout().run("-n", "1", SERVED, "/proc/self/maps").says(HOST.libucp)


def test_hosts_with_a_built_in_stock_component() -> None:
    only_for(HOST.loading == "beside", "Open MPI 4 with osc/ucx built in")
    assert re.search("--mca osc ucx. still selects that.*--mca osc ucxrs. selects osc-ucx", shared_install())
    load_shared_install()
    MPIRUN.serves("ours")
    MPIRUN.serves("ours", "--mca", "osc", "ucxrs")
    stock_serves()
    run("osc-ucx", "doctor").says("--mca osc ucx +selects the stock.*--mca osc ucxrs +selects osc-ucx")
    script = checkout_beside_stock()
    script.serves("ours", "--mca", "osc", "ucx")
    script.serves("ours", **mca(osc="sm,ucx"))
    cause = "osc is 'ucx' in the command line, and this Open MPI knows osc-ucx as ucxrs"
    script.warns_of(cause, "-x", "OMPI_MCA_osc=ucx")


def test_hosts_without_dlopen() -> None:
    only_for(not HOST.has_dlopen, "an Open MPI without dlopen")
    components = Path("prefix/lib/osc-ucx/components")
    refused("LD_PRELOAD cannot name", "--prefix=a b")
    install("--prefix=prefix").says("its own mpirun still runs the stock one.*/osc-ucx/preload PROGRAM")
    MPIRUN.serves("ours", "--mca", "osc", "ucx", components / "osc-ucx/preload")
    source("prefix/env.sh")
    assert not os.environ.get("LD_PRELOAD")
    Launcher("mpiexec").serves("ours")
    shutil.copy(SERVED, "here")
    MPIRUN.run("-n", "1", "here", ":", "-n", "1", "here").says("^ours$")
    run("osc-ucx", "doctor").says("it is preloaded")
    Launcher(components / "osc-ucx/bin/mpirun").serves("ours")
    install("--prefix=prefix").says("self-test passed")
    (components / "libosc_ucx.so").unlink()
    MPIRUN.job().says("osc-ucx: .* runs without the component: .*libosc_ucx.so.*other")


def test_hosts_without_dlopen_preload_only_their_ranks() -> None:
    only_for(not HOST.has_dlopen, "an Open MPI without dlopen")
    load_shared_install()
    compile_program(write("parent.c", PARENT_OF_A_SHELL), "parent", "-fsanitize=address")
    export(ASAN_OPTIONS="detect_leaks=0")
    MPIRUN.run("-n", "1", "sh", "-c", "./parent").says(r"^child has \[]$")
    MPIRUN.run("-n", "1", "-x", f"LD_PRELOAD={BROKEN}", "./parent").says(rf"^child has \[{BROKEN}]$")


def test_hosts_without_dlopen_in_a_virtual_environment() -> None:
    activate = Path(HOST.prefix, "bin/activate")
    only_for(not HOST.has_dlopen and activate.exists(), "the PyPI wheel of Open MPI")
    shared_install()
    for first, second in ((activate, SHARED / "env.sh"), (SHARED / "env.sh", activate)):
        with temporary_environment():
            source(first)
            source(second)
            MPIRUN.serves("ours")


def test_hosts_without_dlopen_keep_other_preloads() -> None:
    only_for(not HOST.has_dlopen, "an Open MPI without dlopen")
    script = checkout_beside_stock()
    script.serves("ours", "env", f"LD_PRELOAD={BROKEN}")
    script.run("-n", "1", "env", LD_PRELOAD=BROKEN).says(f"libosc_ucx.so:{BROKEN}")
    script.warns_of("the program's arguments name LD_PRELOAD", "sh", "-c", 'LD_PRELOAD= exec "$0"')
    if HOST.is_version_4:
        script.warns_of("orte_fork_agent is 'env'", "--mca", "orte_fork_agent", "env")
    else:
        script.warns_of("odls_base_exec_agent is 'env'", "--prtemca", "odls_base_exec_agent", "env")


def test_hosts_show_the_parameters_in_ompi_info() -> None:
    """On version 6, ompi_info links no libmpi, so the component has to find that by itself."""
    load_shared_install()
    preload = [] if HOST.has_dlopen else [SHARED / "lib/osc-ucx/components/osc-ucx/preload"]
    run(*preload, "ompi_info", "--parsable", "--param", "osc", "all").says("osc_ucx_route:help:How to reach")


def test_hosts_serve_the_standard_abi() -> None:
    directory = Path(HOST.libmpi).parent
    libraries = sorted(directory.glob("libmpi_abi.so.1*"))
    only_for(libraries, "Open MPI 6 with the standard ABI")
    includes = run("mpicc", "--showme:incdirs").succeeds().split()[0]
    header = Path(run("find", "-L", includes, "-path", "*abi/mpi.h", "-print", "-quit").says("mpi.h"))
    run(
        "cc", f"-I{header.parent}", HERE / "served.c", libraries[0], f"-Wl,-rpath,{directory}", "-o", "served"
    ).succeeds()
    load_shared_install()
    MPIRUN.run("-n", "2", "./served").says("^ours$")
    flags = [*run("pkg-config", "--cflags", "--libs", "osc-ucx").succeeds().split(), f"-Wl,-rpath,{directory}"]
    run("cc", f"-I{header.parent}", HERE / "../../examples/c/wavefront.c", libraries[0], *flags).succeeds()
    MPIRUN.run("-n", "2", "./a.out").says("notified put")
