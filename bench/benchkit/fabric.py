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

import re
import shlex
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from . import apps, hosts, jobs, recipes
from .groups import CORE_CASES, Setting, Trial
from .hosts import ONE_HOST, OURS, PROGRAMS, ROOT, STOCK_PREFIX, Contender, Host
from .measure import Placement, run_trial
from .options import add_comparison_options, new_parser
from .results import Results, Table

GROUPS = ("trips", "time", "neighbours", "nwchem")
# So long that the CPU's time does not count.
COUNTED_TRIP_NS = 4_000_000
TIMED_TRIP_NS = 3_000
PATIENCE_SECONDS = 120


def adapter(host: Host) -> str:
    headers = () if str(host.prefix) == "/usr" else ("-isystem", str(host.prefix / "include"))
    return str(host.build(ROOT / "tests" / "shims" / "soft_nic.c", ("-shared", "-fPIC", "-pthread", "-ldl", *headers)))


def on_adapter(contender: Contender, trip_ns: int, is_crowded: bool = False) -> Contender:
    """The contender, with its jobs spread over two hosts."""
    variables = (f"SOFT_NIC_TRIP_NS={trip_ns}", f"OMPI_MCA_mpi_yield_when_idle={int(is_crowded)}")
    wrapper = ("env", *variables, f"LD_PRELOAD={adapter(contender.host)}", str(ROOT / "scripts" / "two-hosts"))
    return replace(contender, launcher=(*wrapper, *contender.launcher))


def cells(contender: Contender, program: str, ranks: int, cases: Sequence[str] = ()) -> dict[str, str]:
    binary = contender.host.build(PROGRAMS / f"{program}.c", ("-rdynamic", "-ldl", "-lm"))
    whose = "ours" if contender.name == OURS else "stock"
    job = jobs.run([*contender.launcher, "-n", str(ranks), str(binary), whose, *cases], ONE_HOST, PATIENCE_SECONDS)
    if job.failure:
        sys.exit(f"{program} failed on {contender.name}: {job.failure}\n{job.tail()}")
    return dict(re.findall(r"^(\w+) (\d\S*)$", job.output, re.MULTILINE))


def print_table(title: str, columns: Mapping[str, Mapping[str, str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print(f"| {row} | {' | '.join(column.get(row, '-') for column in columns.values())} |", flush=True)


def print_times(table: Table, contenders: Sequence[Contender], cases: Sequence[str]) -> None:
    """Each peer's time is also given as a multiple of ours."""
    columns = {}
    for name in (contender.name for contender in contenders):
        times = {case: table.time(name, case) for case in cases if not table.has_failed(name, case)}
        columns[f"{name}, us"] = {case: f"{ns / 1000:,.1f}" for case, ns in times.items()}
        if name != OURS and not table.failures.get(OURS):
            ratios = {case: ns / table.time(OURS, case) for case, ns in times.items()}
            if core := [ratio for case, ratio in ratios.items() if case in CORE_CASES]:
                ratios[f"geometric mean of {len(core)} core cases"] = statistics.geometric_mean(core)
            columns[f"{name} / ours"] = {case: f"{ratio:.2f}" for case, ratio in ratios.items()}
    print_table("time", columns)


def main() -> int:
    parser = new_parser("bench/fabric", __doc__)
    parser.add_argument("--group", action="append", choices=GROUPS, help="default: all but nwchem")
    parser.add_argument("--case", action="append", default=[], help="only this row of trips or time")
    add_comparison_options(parser, "fabric.json")
    args = parser.parse_args()
    groups, results = args.group or GROUPS[:-1], Results()
    stock = [peer for peer in hosts.all_open_mpi_peers(args.ompi) if peer.name.startswith(STOCK_PREFIX)]
    contenders = [hosts.component(shlex.split(args.launcher)), *stock]
    timed = [on_adapter(contender, TIMED_TRIP_NS) for contender in contenders]
    if "trips" in groups:
        columns = {}
        for contender in (on_adapter(contender, COUNTED_TRIP_NS, is_crowded=True) for contender in contenders):
            counter = {} if args.case else cells(contender, "hot_counter", 9)
            columns[contender.name] = cells(contender, "round_trips", 3, args.case) | counter
        print_table("trips/operations", columns)
    if "time" in groups:
        table = results.table("fabric", "time")
        cases: list[str] = []
        for program, known in (("rmabench", CORE_CASES), ("patterns", ("halo_3d", "halo_sendrecv"))):
            if chosen := tuple(case for case in known if case in (args.case or known)):
                trial = Trial("fabric", program, Setting("soft-nic", "allocate"), chosen, args.rounds or 3)
                run_trial(trial, timed, Placement(patience=30), table)
                cases += chosen
        print_times(table, timed, cases)
    if "neighbours" in groups:
        print_table("spanning hosts / one host", {OURS: cells(timed[0], "neighbours", 3)})
    if "nwchem" in groups:
        table, recipe = results.table("fabric", "nwchem"), recipes.nwchem_recipes()[0]
        for _ in range(args.rounds or 2):
            for contender in timed:
                apps.time_round(replace(recipe, preload=adapter(contender.host)), [contender], "shm", table)
        print_times(table, timed, [recipe.name])
    results.save(args.json)
    failures = [(name, why) for table in results.tables.values() for name, why in table.failures.items()]
    for name, why in failures:
        print(f"{name} failed: {why}", file=sys.stderr)
    return any(name == OURS for name, _ in failures)


if __name__ == "__main__":
    sys.exit(main())
