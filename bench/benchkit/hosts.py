"""The MPI installations at hand, and the contenders that they offer."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target" / "bench"
PROGRAMS = ROOT / "bench" / "programs"
DEFAULT_LAUNCHER = str(ROOT / "scripts" / "mpirun")
OURS = "ours"
STOCK_PREFIX = "ucx-"
COMMIT_PREFIX = "commit-"

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
ONE_HOST = {
    "UCX_NET_DEVICES": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    # One host needs no network adapter, and btl/ofi's search for one adds a second to every job.
    "OMPI_MCA_btl": "^ofi,openib,uct",
}
TCP = {"UCX_TLS": "tcp,self", "OMPI_MCA_btl": "tcp,self", "MPIR_CVAR_NOLOCAL": "1"}
# Without these, the stock component declines on a machine that has no RDMA device.
ANY_DEVICE = ("--mca", "opal_common_ucx_tls", "any", "--mca", "opal_common_ucx_devices", "any")


def is_component(contender: str) -> bool:
    """Whether this names the component, of today or of an earlier commit. Every other contender is a peer."""
    return contender == OURS or contender.startswith(COMMIT_PREFIX)


def output_of(*command: str | Path) -> str:
    """The standard output of a set-up command, whose failure ends the program."""
    try:
        # conda-forge's wrappers name a compiler that is not installed with them.
        environment = {"OMPI_CC": "gcc", "MPICH_CC": "gcc", **os.environ}
        return subprocess.check_output(command, text=True, env=environment)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{command[0]} failed: {error}")


def need_packages(*packages: str) -> None:
    """Installs the Debian packages that are missing, as the project's other commands do."""
    output_of("bash", "-c", 'source "$0" && need_packages "$@"', ROOT / "scripts" / "lib" / "packages.sh", *packages)


@cache
def query(mpirun: str) -> dict[str, str]:
    """What `osc-ucx query` says of the Open MPI that this mpirun belongs to. scripts/mpirun keeps the answer."""
    script = 'source "$1" && find_host "$(type -P "$2")" && cat "$stage/facts"'
    answer = output_of("bash", "-c", script, "bench", ROOT / "scripts" / "lib" / "stage.sh", mpirun)
    return dict(line.removeprefix("host_").split("=", 1) for line in shlex.split(answer))


@dataclass(frozen=True)
class Host:
    """One installation of Open MPI or MPICH."""

    prefix: Path

    @staticmethod
    def on_path() -> Host:
        return Host(Path(query("mpirun")["prefix"]))

    def tool(self, name: str) -> str:
        return str(self.prefix / "bin" / name)

    @property
    def work(self) -> Path:
        directory = WORK / hashlib.sha256(bytes(self.prefix)).hexdigest()[:12]
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def library_path(self) -> str:
        """An LD_LIBRARY_PATH under which a program finds this Open MPI."""
        directories = output_of(self.tool("mpicc"), "--showme:libdirs").split()
        return ":".join(filter(None, [*directories, os.environ.get("LD_LIBRARY_PATH")]))

    def build(self, source: Path, flags: Sequence[str] = ()) -> Path:
        """Compiles once for each text of the source and its headers."""
        sources = [source]
        if "osc-ucx/include/" in source.read_text():
            sources, flags = [source, ROOT / "osc-ucx/mpix/osc_ucx_mpix.c"], (*flags, "-ldl")
        inputs = b"".join(file.read_bytes() for file in (*sources, *sorted(source.parent.glob("*.h"))))
        binary = self.work / f"{source.stem}-{hashlib.sha256(inputs + repr(flags).encode()).hexdigest()[:8]}"
        if not binary.exists():
            partial = binary.with_suffix(f".{os.getpid()}")
            rpath = f"-Wl,-rpath,{self.prefix}/lib"
            output_of(self.tool("mpicc"), "-O2", "-Wall", "-Wextra", *sources, "-o", partial, rpath, *flags)
            partial.replace(binary)
        return binary

    def adapter(self) -> str:
        """The software RDMA adapter, as a library to preload."""
        headers = () if str(self.prefix) == "/usr" else ("-isystem", str(self.prefix / "include"))
        return str(self.build(ROOT / "tests/shims/soft_nic.c", ("-shared", "-fPIC", "-pthread", "-ldl", *headers)))


@dataclass(frozen=True)
class Contender:
    """One implementation of one-sided communication, and the start of the command that runs a job on it."""

    name: str
    host: Host
    launcher: tuple[str, ...]
    version: str = ""


def component(launcher: Sequence[str], name: str = OURS) -> Contender:
    """This component. One empty job lets the launcher build it, outside every time limit."""
    program = shutil.which(launcher[0]) or sys.exit(f"cannot find the launcher {launcher[0]}")
    command = (os.path.abspath(program), *launcher[1:], "--mca", "osc", "ucx")
    warm_up = subprocess.run([*command, "-n", "1", "true"], env={**os.environ, **AS_ROOT}, check=False)
    if warm_up.returncode:
        sys.exit(f"{shlex.join(launcher)} cannot start a job")
    return Contender(name, Host.on_path(), command)


def earlier_component(revision: str) -> Contender:
    """The component of a commit. Its tree is unpacked once, and that tree's own launcher builds and starts it."""
    commit = output_of("git", "-C", ROOT, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    tree = WORK / "commits" / commit
    if not tree.exists():
        tree.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=tree.parent) as directory:
            output_of("git", "-C", ROOT, "archive", "--prefix=tree/", "-o", f"{directory}/tree.tar", commit)
            output_of("tar", "-xf", f"{directory}/tree.tar", "-C", directory)
            Path(directory, "tree").rename(tree)
    # These variables would put today's build in place of the commit's, or the other way round.
    unset = [word for name in ("OSC_UCX_LIBRARY", "OSC_UCX_COMMAND", "CARGO_TARGET_DIR") for word in ("-u", name)]
    return component(["env", *unset, str(tree / "scripts" / "mpirun")], COMMIT_PREFIX + commit[:7])


def open_mpi_peers(other_prefixes: Sequence[Path]) -> list[Contender]:
    """The own components of the Open MPI on PATH and of the others, each with the stock osc/ucx first."""
    peers = []
    for mpirun in ("mpirun", *(str(prefix.resolve() / "bin" / "mpirun") for prefix in other_prefixes)):
        facts = query(mpirun)
        host, version = Host(Path(facts["prefix"])), facts["version"]
        series = ".".join(version.split(".")[:2])
        peers += [
            Contender(f"{name}-{series}", host, (facts["launcher"], "--mca", "osc", name, *ANY_DEVICE), version)
            for name in ("ucx", "sm", "rdma", "pt2pt")
            if name in facts["osc"].split()
        ]
    return peers


def mpich_peer(prefix: Path) -> Contender:
    host = Host(prefix.resolve())
    version = output_of(host.tool("mpichversion"), "--version").split()[-1]
    return Contender("mpich", host, (host.tool("mpiexec"),), version)
