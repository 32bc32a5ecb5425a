"""What the subcommands share: their options, their contenders, and what becomes of their results."""

from __future__ import annotations

import argparse
import shlex
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from . import hosts, tables
from .hosts import DEFAULT_LAUNCHER, OURS, WORK, Contender
from .results import Results


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_launcher_options(parser: argparse.ArgumentParser, results_name: str) -> None:
    add = parser.add_argument
    launcher_help = "starts a job on the component (default: scripts/mpirun; mpirun once it is installed)"
    add("--launcher", default=shlex.quote(DEFAULT_LAUNCHER), metavar="COMMAND", help=launcher_help)
    add("--json", type=Path, default=WORK / results_name, metavar="FILE", help=f"default: target/bench/{results_name}")


def add_comparison_options(parser: argparse.ArgumentParser, results_name: str, with_mpich: bool = False) -> None:
    add = parser.add_argument
    add("--ompi", action="append", type=Path, default=[], metavar="PREFIX", help="also time this Open MPI's components")
    if with_mpich:
        add("--mpich", type=Path, metavar="PREFIX", help="also time this MPICH")
    add("--rounds", type=positive, metavar="N", help="run every contender this many times")
    add_launcher_options(parser, results_name)


@dataclass
class Benchmark:
    """One run of a subcommand. `faults` are the reasons to fail that the results do not show."""

    args: argparse.Namespace
    results: Results = field(default_factory=Results)
    faults: list[str] = field(default_factory=list)

    @cached_property
    def ours(self) -> Contender:
        return hosts.component(shlex.split(self.args.launcher))

    @cached_property
    def peers(self) -> list[Contender]:
        peers = hosts.open_mpi_peers(self.args.ompi)
        if mpich := getattr(self.args, "mpich", None):
            peers.append(hosts.mpich_peer(mpich))
        self.results.describe(peers)
        return peers

    def save(self) -> None:
        """A long run saves after each trial, so that a time limit loses only the last."""
        self.results.save(self.args.json)

    def finish(self) -> int:
        """Prints and saves the results, and returns the exit status. A peer's failure is not the component's."""
        if self.results.tables:
            self.save()
            print(tables.as_text(self.results), flush=True)
            print(f"results: {self.args.json}", file=sys.stderr)
        for fault in self.faults:
            print(fault, file=sys.stderr)
        failed = {name for table in self.results.tables.values() for name in table.failures}
        return bool(self.faults or failed & {OURS, tables.LIMIT})
