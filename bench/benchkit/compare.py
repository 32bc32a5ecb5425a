"""Times the component beside other implementations of MPI one-sided communication, and checks what they move.

The peers are the components of the Open MPI on PATH and of each --ompi, and MPICH. The groups from core to epochs
run on all of them; the others run beside the stock osc/ucx on PATH, or alone. Arguments after -- go to mpirun and imply
--cluster:

    scripts/bench -- --host node1:2,node2:2

Each ratio is made within a round, and shown as the rounds' median with their lowest and highest.
bench/results/tables.md describes the cases.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from . import groups, hosts, tables
from .benchmark import Benchmark, add_comparison_options, positive
from .groups import GROUPS, Trial
from .hosts import STOCK_PREFIX, Contender
from .measure import SLOW_ON_ALL, SLOW_ON_ONE, Placement, rotated, run_trial


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--group", action="append", choices=(*GROUPS, "extra"), help="default: all; extra is all but core")
    add("--setting", action="append", help="only this setting, such as shm-allocate or tcp")
    add("--case", action="append", help="only this case, such as put_8")
    add("--node", type=positive, metavar="N", help="run the group node, on N ranks of this host instead of 2")
    add("--commit", action="append", default=[], metavar="REV", help="also time the component of this commit")
    drop_help = (
        f"after the first round, drop a peer that was over {SLOW_ON_ALL} times as slow as the best peer\n"
        f"on every case, and any peer from a case in which it was over {SLOW_ON_ONE} times as slow"
    )
    add("--drop-slow", action="store_true", help=drop_help)
    add("--cluster", action="store_true", help="one rank to a node, with no transport forced")
    add("--patience", type=float, metavar="SECONDS", help="end a job this long silent (default: 10; 60 on a cluster)")
    add("mpirun_arguments", nargs="*", help=argparse.SUPPRESS)
    add_comparison_options(parser, "results.json", with_mpich=True)


def chosen_trials(args: argparse.Namespace) -> list[Trial]:
    wanted = [*(args.group or ()), *(["node"] if args.node else ())] or GROUPS
    trials = [
        replace(trial, cases=tuple(case for case in trial.cases if case in (args.case or trial.cases)))
        for trial in (groups.cluster_trials() if args.cluster else groups.local_trials(args.node or 2))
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
        if group in groups.GROUPS_OF_OURS_ALONE:
            for round_number in range(rivals[0].rounds):
                yield from (replace(trial, rounds=1) for trial in rotated(rivals, round_number))
        else:
            yield from rivals


def entrants(trial: Trial, ours: Contender, earlier: Sequence[Contender], peers: Sequence[Contender]) -> list[Contender]:
    if trial.group == "limits":
        return [Contender(tables.LIMIT, ours.host, (ours.host.tool("mpirun"), "--mca", "osc", "sm"))]
    if trial.group in groups.GROUPS_OF_OURS_ALONE:
        return [ours]
    if trial.group not in groups.GROUPS_BESIDE_ALL_PEERS:
        peers = [peer for peer in peers if peer.host == ours.host and peer.name.startswith(STOCK_PREFIX)]
    return [ours, *earlier, *peers]


def run(benchmark: Benchmark) -> None:
    args, results = benchmark.args, benchmark.results
    args.cluster = args.cluster or bool(args.mpirun_arguments)
    if args.mpich and args.mpirun_arguments:
        sys.exit("MPICH does not take Open MPI's arguments: use --cluster inside a batch allocation")
    if args.node and (args.cluster or not 2 <= args.node <= groups.MOST_NODE_RANKS):
        sys.exit(f"--node takes 2 to {groups.MOST_NODE_RANKS} ranks, on this host only")
    trials = chosen_trials(args)
    earlier = {contender.name: contender for contender in map(hosts.earlier_component, args.commit)}
    placement = Placement(args.cluster, args.mpirun_arguments, args.patience or (60 if args.cluster else 10))
    results.about |= {f"rounds, {trial.group}": str(trial.rounds) for trial in trials}
    for trial in in_turns(trials):
        contenders = entrants(trial, benchmark.ours, list(earlier.values()), benchmark.peers)
        start = time.monotonic()
        run_trial(trial, contenders, placement, results.table(trial.group, trial.label), args.drop_slow)
        benchmark.save()
        print(f"{trial.group}, {trial.label}: {time.monotonic() - start:.0f} s", file=sys.stderr)
