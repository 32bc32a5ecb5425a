"""Runs real applications on the component, on two ranks, and checks their results and who served their windows.

NWChem in three variants, a Fortran coarray program and mpi4py's one-sided tests each run on shared memory and on TCP,
under the Open MPI on PATH. With --compare, NWChem and the coarray halo exchange are timed beside the peers instead.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import hosts, jobs, recipes
from .benchmark import Benchmark, add_comparison_options
from .hosts import ONE_HOST, OURS, STOCK_PREFIX, TCP, Contender
from .measure import rotated
from .recipes import Recipe
from .results import Table

RANKS = 2
SETTINGS: dict[str, dict[str, str]] = {"shm": {}, "tcp": TCP}
APPLICATIONS = ("nwchem", "coarrays", "mpi4py")
CHECK_PATIENCE, COMPARE_PATIENCE = 120, 15


def window_fault(output: str, contender: Contender) -> str:
    counts = [(int(made), int(ours)) for made, ours in re.findall(r"windows: (\d+) made, (\d+) served", output)]
    if len(counts) != RANKS or not all(made for made, _ in counts):
        return "not every rank reported its windows"
    if any(served != (made if contender.name == OURS else 0) for made, served in counts):
        return f"the wrong component served: windows made and served by osc-ucx are {counts}"
    return ""


def launch(recipe: Recipe, contender: Contender, setting: str, patience: float) -> jobs.Job:
    """The applications are linked against the system's Open MPI, whose ABI both hosts have."""
    host = contender.host
    counter = host.build(recipes.INPUTS / "count_windows.c", ("-shared", "-fPIC"))
    for_ranks = {
        "LD_LIBRARY_PATH": host.library_path(),
        "LD_PRELOAD": f"{counter} {recipe.preload}".strip(),
        "OMP_NUM_THREADS": "1",
        **recipe.environment,
    }
    exported = [word for name, value in for_ranks.items() for word in ("-x", f"{name}={value}")]
    command = [*contender.launcher, *exported, "-n", str(RANKS), *recipe.command]
    with tempfile.TemporaryDirectory() as scratch:
        job = jobs.run(command, {**ONE_HOST, **SETTINGS[setting]}, patience, Path(scratch))
    return jobs.Job(job.output, job.failure or recipe.fault_in(job.output) or window_fault(job.output, contender))


def check(benchmark: Benchmark) -> None:
    args, ours, faults = benchmark.args, benchmark.ours, benchmark.faults
    chosen = recipes.nwchem_recipes() if "nwchem" in args.app else []
    chosen += [recipes.coarray_recipe()] if "coarrays" in args.app else []
    chosen += [recipes.mpi4py_recipe()] if "mpi4py" in args.app else []
    for setting in args.setting:
        for recipe in chosen:
            start = time.monotonic()
            job = launch(recipe, ours, setting, CHECK_PATIENCE)
            verdict = f"FAILED: {job.failure}\n{job.tail(40)}" if job.failure else "ok"
            print(f"{recipe.name}, {setting} ({time.monotonic() - start:.1f} s): {verdict}", flush=True)
            if job.failure:
                faults.append(f"{recipe.name} failed in the setting {setting}")
    print(f"{len(args.setting) * len(chosen) - len(faults)} passed, {len(faults)} failed")


def seconds_in(output: str) -> float:
    """The application's own figure, which leaves out starting the job."""
    found = re.search(r"(?:Total times .*wall:|halo PASS)\s*(\d*\.\d+)", output)
    return float(found[1]) if found else sys.exit("the application printed no time")


def time_once(recipe: Recipe, contender: Contender, setting: str, table: Table) -> None:
    if not table.has_failed(contender.name, recipe.name):
        job = launch(recipe, contender, setting, COMPARE_PATIENCE)
        if job.failure:
            table.fail(contender.name, recipe.name, job.failure)
        else:
            table.record(contender.name, recipe.name, seconds_in(job.output) * 1e9)


def rivals(recipe: Recipe, setting: str, peers: Sequence[Contender]) -> list[Contender]:
    """osc/sm has no network path, nor the dynamic window of every coarray program. NWChem is slow, so it gets few.

    On one host osc/rdma keeps allocated windows in shared memory, even if all its transports are TCP.
    """
    if recipe.name != "nwchem":
        return [peer for peer in peers if not peer.name.startswith("sm-" if setting == "shm" else ("sm-", "rdma-"))]
    return [peer for peer in peers if peer.name.startswith((STOCK_PREFIX, "sm-") if setting == "shm" else STOCK_PREFIX)]


def compare(benchmark: Benchmark) -> None:
    args, results = benchmark.args, benchmark.results
    chosen = recipes.nwchem_recipes()[:1] if "nwchem" in args.app else []
    chosen += [recipes.coarray_recipe("halo")] if "coarrays" in args.app else []
    rounds = args.rounds or 3
    results.about["rounds, apps"] = str(rounds)
    for setting in args.setting:
        for round_number, recipe in itertools.product(range(rounds), chosen):
            for contender in rotated([benchmark.ours, *rivals(recipe, setting, benchmark.peers)], round_number):
                time_once(recipe, contender, setting, results.table("apps", setting))
            benchmark.save()


def report_cost(args: argparse.Namespace, ours: Contender) -> None:
    """Whole jobs are timed, since the report is written after the application has stopped its own clock."""
    plain = recipes.nwchem_recipes()[0]
    reported = replace(plain, environment={"OMPI_MCA_osc_ucx_report": "true"})
    for setting in args.setting:
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for turn in range(args.rounds or 5):
            for is_on in (turn % 2 == 0, turn % 2 != 0):
                start = time.monotonic()
                job = launch(reported if is_on else plain, ours, setting, CHECK_PATIENCE)
                seconds[is_on].append(time.monotonic() - start)
                if job.failure or is_on != ("One-sided communication of" in job.output):
                    sys.exit(f"{job.failure or 'the report does not follow its parameter'}\n{job.tail(40)}")
        off, on = (statistics.median(seconds[is_on]) for is_on in (False, True))
        spread = f"runs without it took {min(seconds[False]):.2f} to {max(seconds[False]):.2f} s"
        print(f"nwchem, {setting}: {off:.2f} s, and {on:.2f} s with the report: {on / off - 1:+.1%} ({spread})")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--app", action="append", choices=APPLICATIONS, help="default: all")
    parser.add_argument("--setting", action="append", choices=SETTINGS, help="default: both")
    parser.add_argument("--compare", action="store_true", help="time beside the peers")
    parser.add_argument("--report-cost", action="store_true", help="time NWChem with and without osc_ucx_report")
    add_comparison_options(parser, "apps.json")


def run(benchmark: Benchmark) -> None:
    args = benchmark.args
    if args.compare and "mpi4py" in (args.app or ()):
        sys.exit("mpi4py's tests are not timed")
    args.app, args.setting = args.app or APPLICATIONS, args.setting or list(SETTINGS)
    hosts.need_packages("libopenmpi-dev", "openmpi-bin", "nwchem-openmpi")
    if args.report_cost:
        report_cost(args, benchmark.ours)
    elif args.compare:
        compare(benchmark)
    else:
        check(benchmark)
