"""Measures what operations would cost on InfiniBand, beside the stock component, between two simulated hosts.

The adapter is tests/shims/soft_nic.c, so these are a stand-in's figures: trust its counts, and its times only roughly.
It needs root. The groups:

    trips       dependent round trips/network operations. `*`: it waits for a target that is outside MPI.
                `(N)`: it then takes N trips. Trips are time divided by delay, so long chains read a little high.
    time        the core cases and a halo exchange, with a round trip of 3 us
    neighbours  the time on a target of the same host in a window that spans hosts, over that in one that does not
    nwchem      NWChem's time, with the same round trip
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from . import apps, hosts, jobs, recipes, tables
from .benchmark import Benchmark, add_comparison_options
from .groups import CORE_CASES, Setting, Trial
from .hosts import ONE_HOST, OURS, PROGRAMS, ROOT, STOCK_PREFIX, Contender
from .measure import Placement, rotated, run_trial, started
from .results import Ratio, Table

GROUPS = ("trips", "time", "neighbours", "nwchem")
TRIP_CASES = (
    *CORE_CASES,
    *("lock_acc", "dynamic_put_8", "dynamic_put_burst", "dynamic_acc_8"),
    *("self_acc_8", "self_lock_put", "near_acc_8", "near_created_acc_8"),
)
NEIGHBOUR_CASES = ("put_8", "get_8", "fetch_add", "put_8k", "acc_8k", "lock_put")
TIMED_CASES = {"rmabench": CORE_CASES, "patterns": ("halo_3d", "halo_sendrecv")}
# A counted trip is so long that the CPU's time does not matter.
COUNTED_TRIP_NS = 4_000_000
TIMED_TRIP_NS = 3_000
PATIENCE_SECONDS = 120


def on_adapter(contender: Contender, trip_ns: int, is_crowded: bool = False) -> Contender:
    """The contender, with its jobs spread over two hosts."""
    variables = (f"SOFT_NIC_TRIP_NS={trip_ns}", f"OMPI_MCA_mpi_yield_when_idle={int(is_crowded)}")
    wrapper = ("env", *variables, f"LD_PRELOAD={contender.host.adapter()}", str(ROOT / "scripts" / "two-hosts"))
    return replace(contender, launcher=(*wrapper, *contender.launcher))


def cells(contender: Contender, measurement: str, ranks: int, cases: Sequence[str]) -> dict[str, str]:
    if not cases:
        return {}
    binary = contender.host.build(PROGRAMS / "fabric.c", ("-rdynamic", "-ldl", "-lm"))
    job = jobs.run([*contender.launcher, "-n", str(ranks), binary, measurement, *cases], ONE_HOST, PATIENCE_SECONDS)
    if not started(contender, job) or job.failure:
        sys.exit(f"{measurement} failed on {contender.name}: {job.failure}\n{job.tail()}")
    return dict(re.findall(r"^(?!ready)(\w+) (\d\S*)$", job.output, re.MULTILINE))


def print_times(table: Table) -> None:
    """Each peer's time is also given as a multiple of ours."""
    columns = {}
    for name, times in table.times.items():
        columns[f"{name}, us"] = {case: tables.number(ns / 1000) for case, ns in times.items()}
        if name != OURS:
            ratios = {case: table.speedup(name, case) for case in times}
            if core := [ratio for case, ratio in ratios.items() if case in CORE_CASES]:
                ratios[f"geometric mean of {len(core)} core cases"] = Ratio.mean(core)
            columns[f"{name} / ours"] = {case: tables.with_spread(ratio) for case, ratio in ratios.items()}
    tables.print_columns("time", columns)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--group", action="append", choices=GROUPS, help="default: all but nwchem")
    parser.add_argument("--case", action="append", help="only this row")
    add_comparison_options(parser, "fabric.json")


def run(benchmark: Benchmark) -> None:
    args = benchmark.args
    groups = args.group or GROUPS[:-1]
    contenders = [benchmark.ours, *(peer for peer in benchmark.peers if peer.name.startswith(STOCK_PREFIX))]
    timed = [on_adapter(contender, TIMED_TRIP_NS) for contender in contenders]

    def chosen(cases: Sequence[str]) -> tuple[str, ...]:
        return tuple(case for case in cases if case in (args.case or cases))

    if "trips" in groups:
        columns = {}
        for contender in (on_adapter(contender, COUNTED_TRIP_NS, is_crowded=True) for contender in contenders):
            counter = cells(contender, "counter", 9, chosen(["fetch_add"]))
            columns[contender.name] = cells(contender, "trips", 3, chosen(TRIP_CASES)) | counter
        tables.print_columns("trips/operations", columns)
    if "time" in groups:
        table = benchmark.results.table("fabric", "time")
        for program, cases in TIMED_CASES.items():
            trial = Trial("fabric", program, Setting("soft-nic", "allocate"), chosen(cases), args.rounds or 3)
            run_trial(trial, timed, Placement(patience=30), table)
        print_times(table)
    if "neighbours" in groups:
        ratios = cells(timed[0], "neighbours", 3, chosen(NEIGHBOUR_CASES))
        tables.print_columns("spanning hosts / one host", {OURS: ratios})
    if "nwchem" in groups:
        hosts.need_packages("nwchem-openmpi")
        table, recipe = benchmark.results.table("fabric", "nwchem"), recipes.nwchem_recipes()[0]
        for round_number in range(args.rounds or 3):
            for contender in rotated(timed, round_number):
                apps.time_once(replace(recipe, preload=contender.host.adapter()), contender, "shm", table)
        print_times(table)
