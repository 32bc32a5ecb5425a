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


def run(
    command: Sequence[str | Path], environment: Mapping[str, str], patience: float, directory: Path | None = None
) -> Job:
    """A job counts as hung once it has printed nothing for `patience` seconds."""
    process = subprocess.Popen(
        command,
        env={**os.environ, **AS_ROOT, **environment},
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout is not None
    output = bytearray()
    try:
        while select.select([process.stdout], [], [], patience)[0]:
            chunk = os.read(process.stdout.fileno(), 1 << 16)
            if not chunk:
                break
            output += chunk
        else:
            raise subprocess.TimeoutExpired(command, patience)
        status = process.wait(patience)
        failure = f"exit status {status}" if status else ""
    except subprocess.TimeoutExpired:
        failure = f"silent for {patience:g} s"
    finally:
        stop(process)
        process.stdout.close()
    return Job(output.decode(errors="replace"), failure)


def stop(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM comes first, since it makes mpirun end its ranks."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
