"""Building the test program, and running one MPI job with a time limit."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .settings import Setting, mca

ROOT = Path(__file__).resolve().parents[2]
COMMON_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # The host's vectorised reductions saturate narrow integers, and MPI_Reduce_local is the tests' model.
    **mca(op="^avx"),
    # Ranks that spin take a whole time slice for each message on a busy machine.
    **mca(mpi_yield_when_idle=1),
}
# mpirun prints this, to no effect, when the child that starts another host's daemon is quicker than it.
LAUNCHER_RACE = re.compile(r"^.* plm:\w+: Warning: setpgid\(.*\n", re.MULTILINE)


@cache
def build_directory() -> Path:
    """Builds the test program with $MPICC or else mpicc, in a directory that no other Open MPI uses."""
    wrapper = os.environ.get("MPICC", "mpicc")
    path = shutil.which(wrapper) or sys.exit(f"no {wrapper} on PATH")
    identity = os.fsencode(f"{wrapper} {Path(path).resolve()}") + subprocess.check_output([path, "--showme:version"])
    directory = ROOT / "target/mpi-tests" / hashlib.sha256(identity).hexdigest()[:12]
    make = [
        "make",
        "-s",
        f"-j{os.cpu_count()}",
        "-C",
        str(ROOT / "tests"),
        f"OUT={os.path.relpath(directory, ROOT / 'tests')}",
    ]
    if subprocess.call(make):
        sys.exit("the tests did not build")
    return directory


@cache
def is_open_mpi_6() -> bool:
    return b"Open MPI 6." in subprocess.check_output(["mpicc", "--showme:version"])


def program() -> str:
    return str(build_directory() / "rma-tests")


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Inside the checkout, where every simulated host can see it."""
    with tempfile.TemporaryDirectory(dir=build_directory(), prefix="scratch-") as name:
        yield Path(name)


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None: it ran out of time
    stdout: str
    stderr: str
    seconds: float

    def __str__(self) -> str:
        ending = "the job ran out of time" if self.status is None else f"exit status {self.status}"
        return "\n".join([ending, *self.unexpected_output()[:40]])

    def reports(self, word: str) -> list[tuple[str, str]]:
        """The case and the text of each `@WORD CASE TEXT` line."""
        rows = [line.split(" ", 2) for line in self.stdout.splitlines() if line.startswith(f"@{word} ")]
        return [(row[1], row[2]) for row in rows]

    def unexpected_output(self) -> list[str]:
        return [line for line in self.stdout.splitlines() if not line.startswith("@")] + self.stderr.splitlines()


def run_command(command: Sequence[str], seconds: float) -> Outcome:
    """Output goes to files, since a rank that outlives its launcher would hold a pipe open."""
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        start, status = time.monotonic(), None
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(seconds)
        finally:
            stop(process)
        out.seek(0)
        err.seek(0)
        # Open MPI 5 ends some of its messages with a NUL.
        stdout, stderr = (LAUNCHER_RACE.sub("", file.read(1 << 20).replace("\0", "")) for file in (out, err))
        return Outcome(status, stdout, stderr, time.monotonic() - start)


def stop(process: subprocess.Popen[bytes]) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, how)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)


def is_possible(setting: Setting) -> bool:
    return not setting.needs or run_command(setting.needs, 10).status == 0


def run_job(
    setting: Setting, ranks: int, command: Sequence[str], env: Mapping[str, str] | None = None, seconds: float = 90
) -> Outcome:
    """An LD_PRELOAD among the variables names a file of tests/shims, and is for the ranks alone."""
    with scratch_directory() as scratch:
        harness = {
            "TEST_SETTING": setting.name,
            "TEST_EFFORT": setting.effort,
            "TEST_PATIENCE": setting.patience,
            "TEST_SHARES_MEMORY": int(setting.shares_memory),
            "TEST_SCRATCH": scratch,
        }
        inherited = {name: value for name, value in os.environ.items() if name.startswith("TEST_")}
        variables = {**COMMON_ENV, **harness, **inherited, **setting.env, **(env or {})}
        variables.pop("LD_PRELOAD", None)
        if is_open_mpi_6():
            variables.pop("OMPI_MCA_oob_tcp_if_include", None)  # it would warn of the name
        shims = [
            str(build_directory() / part["LD_PRELOAD"]) for part in (setting.env, env or {}) if "LD_PRELOAD" in part
        ]
        preload = ["env", f"LD_PRELOAD={':'.join(shims)}"] if shims else []
        if setting.has_gpu:
            script = 'LD_LIBRARY_PATH=$0${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$@"'
            preload += ["sh", "-c", script, str(build_directory() / "gpu")]
        wrapper = [str(ROOT / setting.wrapper[0]), *setting.wrapper[1:]] if setting.wrapper else []
        assignments = [f"{name}={value}" for name, value in variables.items()]
        launcher = [str(ROOT / "scripts/mpirun"), "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
        words = [*wrapper, "env", *assignments, *launcher, *setting.rank_prefix, *preload, *command]
        return run_command(words, seconds * setting.patience)
