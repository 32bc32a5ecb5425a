"""Times a ping-pong with notified puts, beside put-flush-flag and beside MPI_Send with MPI_Recv.

Times are one way. Each size is held against the quickest peer at that size, with the quicker of two forms of the flag.
Above 1, the notified put is faster. A ratio is the median of those of the rounds, with the lowest and highest.
bench/programs/ping_pong.c describes the methods.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections.abc import Sequence
from functools import partial

from .benchmark import Benchmark, add_comparison_options
from .groups import ALLOCATE, CREATE, OVER_TCP, Trial
from .hosts import OURS, Contender
from .measure import Placement, rotated, run_trial
from .results import Ratio, Table
from .tables import print_columns, with_spread

GROUP = "ping-pong"
SETTINGS = {setting.name: setting for setting in (ALLOCATE, CREATE, OVER_TCP)}
SIZES = (8, 64, 512, 4096, 32768, 262144, 1048576)
FLAG_METHODS = ("flag", "store")
CALL, HAND_OVER = "call_8", "hand_over"
PLACEMENT = Placement(patience=3, restarts=0)


def cases(*methods: str) -> tuple[str, ...]:
    return tuple(f"{method}_{size}" for method in methods for size in SIZES)


def run_ours(name: str, ours: Contender, table: Table) -> None:
    setting, own = SETTINGS[name], cases("notify", *FLAG_METHODS)
    if setting == ALLOCATE:
        run_trial(Trial(GROUP, "memory_limits", setting, (HAND_OVER,), rounds=1), [ours], PLACEMENT, table)
        own = (CALL, *own)
    run_trial(Trial(GROUP, "ping_pong", setting, own, rounds=1), [ours], PLACEMENT, table)


def run_peers(name: str, peers: Sequence[Contender], table: Table) -> None:
    """Send and receive do not depend on the component, so they run once for each host."""
    setting, sending = SETTINGS[name], set()
    for peer in peers:
        methods = FLAG_METHODS if peer.host in sending else ("send", *FLAG_METHODS)
        # A job for each method, so that a peer which hangs in one loses only that, and costs one wait.
        for method in methods:
            run_trial(Trial(GROUP, "ping_pong", setting, cases(method), rounds=1), [peer], PLACEMENT, table)
        if cases("send")[0] in table.times.get(peer.name, {}):
            sending.add(peer.host)


def quickest(table: Table, rivals: Sequence[str]) -> tuple[str, str]:
    """The peer and the case with the best median among these cases. The peer is empty if none has a figure."""
    found = [(*table.fastest(case), case) for case in rivals]
    _, peer, case = min(found, key=lambda each: (not each[1], each[0]))
    return peer, case


def ratios(name: str, table: Table) -> dict[str, list[Ratio]]:
    """Prints the table of one setting, and returns its ratios by rival."""
    notified = {size: table.time(OURS, f"notify_{size}") for size in SIZES}
    columns = {"notified, us": {str(size): f"{ns / 1000:,.2f}" for size, ns in notified.items()}}
    found = {}
    for rival, methods in (("flag", FLAG_METHODS), ("send", ("send",))):
        best = {size: quickest(table, [f"{method}_{size}" for method in methods]) for size in SIZES}
        found[rival] = [Ratio.of(table.rounds_of(*best[n]), table.rounds_of(OURS, f"notify_{n}")) for n in SIZES]
        times = {str(size): f"{table.time(who, case) / 1000:,.2f} ({who})" for size, (who, case) in best.items()}
        columns[f"best {rival}, us"] = times
        column = {str(size): with_spread(ratio) for size, ratio in zip(SIZES, found[rival])}
        columns[f"{rival} / notified"] = column | {"geometric mean": with_spread(Ratio.mean(found[rival]))}
    own = {size: min(table.time(OURS, f"{method}_{size}") for method in FLAG_METHODS) for size in SIZES}
    columns["our flag, us"] = {str(size): f"{ns / 1000:,.2f}" for size, ns in own.items()}
    print_columns(f"{name}, bytes", columns)
    return found


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--setting", action="append", choices=SETTINGS, help="default: all")
    add_comparison_options(parser, "notify.json", with_mpich=True)


def run(benchmark: Benchmark) -> None:
    args, results = benchmark.args, benchmark.results
    for round_number, name in itertools.product(range(args.rounds or 3), args.setting or SETTINGS):
        start, table = time.monotonic(), results.table(GROUP, name)
        turns = (partial(run_ours, name, benchmark.ours), partial(run_peers, name, benchmark.peers))
        for turn in rotated(turns, round_number):
            turn(table)
        benchmark.save()
        print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    tables = results.group(GROUP)
    found = [ratios(name, table) for name, table in tables.items()]
    overall = {rival: with_spread(Ratio.mean(ratio for each in found for ratio in each[rival])) for rival in found[0]}
    print(f"all settings: flag / notified {overall['flag']}, send / notified {overall['send']}")
    if mapped := tables.get(ALLOCATE.name):
        one_way, hand_over, call = (mapped.time(OURS, case) for case in ("notify_8", HAND_OVER, CALL))
        print(
            f"8 B on a mapped target: {one_way:.0f} ns, which is the call ({call:.0f} ns) and "
            f"{(one_way - call) / hand_over:.2f} hand-overs of a cache line ({hand_over:.0f} ns each)"
        )
