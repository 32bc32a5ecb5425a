"""Runs one MPI job, and ends it if it goes quiet."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .hosts import AS_ROOT

GRACE_SECONDS = 3


@dataclass(frozen=True)
class Job:
    output: str  # standard output and standard error together
    failure: str  # empty if the job ended well

    def tail(self, lines: int = 25) -> str:
        return "\n".join(f"    {line}" for line in self.output.splitlines()[-lines:])


class Running:
    """A job that has been started. It counts as hung once it is awaited and prints nothing for `patience` seconds."""

    def __init__(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        patience: float,
        directory: Path | None = None,
    ) -> None:
        self.process = subprocess.Popen(
            command,
            env={**os.environ, **AS_ROOT, **environment},
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.patience = patience
        self.output = bytearray()
        self.is_hung = False

    def read_more(self) -> bool:
        """Waits for output. Returns False if the job has ended or is hung."""
        assert self.process.stdout is not None
        self.is_hung = self.is_hung or not select.select([self.process.stdout], [], [], self.patience)[0]
        chunk = b"" if self.is_hung else os.read(self.process.stdout.fileno(), 1 << 16)
        self.output += chunk
        return bool(chunk)

    def await_line(self, line: str, times: int) -> bool:
        """Waits until the job has printed `line` so often. Returns False if it ends or hangs first."""
        while self.output.count(f"{line}\n".encode()) < times:
            if not self.read_more():
                return False
        return True

    def finish(self) -> Job:
        while self.read_more():
            pass
        failure = f"silent for {self.patience:g} s"
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self.process.wait(0 if self.is_hung else self.patience)
            failure = f"exit status {status}" if status else ""
        return Job(self.output.decode(errors="replace"), failure)

    def close(self) -> None:
        """SIGTERM comes first, since it makes mpirun end its ranks."""
        for how in (signal.SIGTERM, signal.SIGKILL):
            if self.process.poll() is None:
                os.killpg(self.process.pid, how)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(GRACE_SECONDS)
        assert self.process.stdout is not None
        self.process.stdout.close()


def run(
    command: Sequence[str | Path], environment: Mapping[str, str], patience: float, directory: Path | None = None
) -> Job:
    with contextlib.closing(Running(command, environment, patience, directory)) as job:
        return job.finish()
