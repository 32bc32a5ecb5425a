"""Times the component beside other implementations of MPI one-sided communication, and checks what they move.

The peers are the components of the Open MPI on PATH and of each --ompi, and MPICH. The groups from core to epochs
run on all of them; the others run beside the stock osc/ucx on PATH, or alone. Arguments after -- go to mpirun and imply
--cluster:

    scripts/bench -- --host node1:2,node2:2

docs/performance-tables.md describes the cases. bench/report turns the results file into the docs' tables and chart.
"""

from __future__ import annotations

import argparse
import itertools
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from . import groups, hosts, tables
from .groups import GROUPS, Trial
from .hosts import OURS, STOCK_PREFIX, Contender
from .measure import Placement, run_trial
from .options import add_comparison_options, new_parser
from .results import Results


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("scripts/bench", __doc__)
    add = parser.add_argument
    add("--group", action="append", choices=(*GROUPS, "extra"), help="default: all; extra is all but core")
    add("--setting", action="append", help="only this setting, such as shm-allocate or tcp")
    add("--case", action="append", help="only this case, such as put_8")
    add("--mpich", type=Path, metavar="PREFIX", help="also time this MPICH")
    add("--cluster", action="store_true", help="one rank to a node, with no transport forced")
    add("--patience", type=float, metavar="SECONDS", help="end a job this long silent (default: 10; 60 on a cluster)")
    add("mpirun_arguments", nargs="*", help=argparse.SUPPRESS)
    add_comparison_options(parser, "results.json")
    args = parser.parse_args()
    args.cluster = args.cluster or bool(args.mpirun_arguments)
    if args.mpich and args.mpirun_arguments:
        parser.error("MPICH does not take Open MPI's arguments: use --cluster inside a batch allocation")
    return args


def chosen_trials(args: argparse.Namespace) -> list[Trial]:
    wanted = args.group or GROUPS
    trials = [
        replace(trial, cases=tuple(case for case in trial.cases if case in (args.case or trial.cases)))
        for trial in (groups.cluster_trials() if args.cluster else groups.local_trials())
        if trial.group in wanted or ("extra" in wanted and trial.group != "core")
        if not args.setting or trial.setting.name in args.setting
    ]
    trials = [replace(trial, rounds=args.rounds or trial.rounds) for trial in trials if trial.cases]
    known = {name for trial in trials for name in (trial.setting.name, *trial.cases)}
    if unknown := [name for name in (*(args.setting or ()), *(args.case or ())) if name not in known]:
        sys.exit(f"no such setting or case in the chosen groups: {', '.join(unknown)}")
    return sorted(trials, key=lambda trial: GROUPS.index(trial.group))


def in_turns(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Where the component is compared with itself, the settings alternate, as contenders otherwise do."""
    for group, members in itertools.groupby(trials, key=lambda trial: trial.group):
        rivals = list(members)
        alternate = group in groups.GROUPS_OF_OURS_ALONE
        yield from ([replace(trial, rounds=1) for trial in rivals] * rivals[0].rounds if alternate else rivals)


def entrants(trial: Trial, ours: Contender, peers: Sequence[Contender]) -> list[Contender]:
    if trial.group == "limits":
        return [Contender(tables.LIMIT, ours.host, (ours.host.tool("mpirun"), "--mca", "osc", "sm"))]
    if trial.group in groups.GROUPS_OF_OURS_ALONE:
        return [ours]
    if trial.group not in groups.GROUPS_BESIDE_ALL_PEERS:
        return [ours, *(peer for peer in peers if peer.host == ours.host and peer.name.startswith(STOCK_PREFIX))]
    return [ours, *(peer for peer in peers if trial.setting == groups.ALLOCATE or not peer.name.startswith("sm-"))]


def main() -> int:
    args = parse_arguments()
    trials = chosen_trials(args)
    peers = hosts.all_open_mpi_peers(args.ompi) + ([hosts.mpich_peer(args.mpich)] if args.mpich else [])
    ours = hosts.component(shlex.split(args.launcher))
    placement = Placement(args.cluster, args.mpirun_arguments, args.patience or (60 if args.cluster else 10))
    results = Results()
    results.describe(peers)
    for trial in in_turns(trials):
        start = time.monotonic()
        run_trial(trial, entrants(trial, ours, peers), placement, results.table(trial.group, trial.setting.name))
        results.about[f"rounds, {trial.group}"] = str(
            max(other.rounds for other in trials if other.group == trial.group)
        )
        results.save(args.json)
        print(f"{trial.group}, {trial.setting.name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    print(tables.as_text(results))
    print(f"results: {args.json}", file=sys.stderr)
    return any(name in table.failures for table in results.tables.values() for name in (OURS, tables.LIMIT))


if __name__ == "__main__":
    sys.exit(main())
