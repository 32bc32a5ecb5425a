"""Command-line options that several commands share."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from .hosts import DEFAULT_LAUNCHER, WORK


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(command, description=description, formatter_class=argparse.RawTextHelpFormatter)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_launcher_options(parser: argparse.ArgumentParser, results_name: str) -> None:
    add = parser.add_argument
    launcher_help = "starts a job on the component (default: scripts/mpirun; mpirun once it is installed)"
    add("--launcher", default=shlex.quote(DEFAULT_LAUNCHER), metavar="COMMAND", help=launcher_help)
    add("--json", type=Path, default=WORK / results_name, metavar="FILE", help=f"default: target/bench/{results_name}")


def add_comparison_options(parser: argparse.ArgumentParser, results_name: str) -> None:
    add = parser.add_argument
    add("--ompi", action="append", type=Path, default=[], metavar="PREFIX", help="also time this Open MPI's components")
    add("--rounds", type=positive, metavar="N", help="keep the best of this many runs")
    add_launcher_options(parser, results_name)
