"""Counts, with callgrind, the instructions, system calls and heap allocations of calls, on each route and thread level.

The instructions are the component's own and those of the C library below it, but not UCX's or Open MPI's. The system
calls are the whole process's. A count is the lowest of several rounds of a few calls, which leaves out the polls that
the component makes by the clock, and the waits for a target that is slow to answer.

With --check, a count above its budget in bench/instruction-budgets.json is a failure. So is an allocation, except on
the rdma route or in making a window, and a count on the mapped route that rises by more than half beside the stand-in
GPU of tests/gpu.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import hosts, jobs, measure
from .benchmark import Benchmark, add_launcher_options
from .hosts import ONE_HOST, OURS, PROGRAMS, ROOT, Contender
from .results import Results, Table

GROUP = "instructions"
BUDGETS = ROOT / "bench" / "instruction-budgets.json"
# The measures that have budgets, by their names in that file, and the columns of the results that hold both.
MEASURES = {"instructions": (OURS, "budget"), "system calls": ("system calls", "system call budget")}
CONTROL = "malloc"
ALLOCATOR = re.compile(r"(malloc|calloc|realloc|posix_memalign|aligned_alloc|memalign|mmap(64)?|s?brk)\b")
# These are system calls only under valgrind, which turns the vDSO off.
CLOCK = re.compile(r"clock_gettime|gettimeofday|^time\b|getcpu")
WAITING = re.compile(r"sched_yield|poll|sleep")
C_LIBRARY = re.compile(r"/(libc|ld)[.-][^/]*$")
COMPONENT = re.compile(r"osc_ucx[^/]*$")
CALLGRIND = (
    *("valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--collect-systime=yes"),
    *("--compress-strings=no", "--compress-pos=no"),
)
ENVIRONMENT = ONE_HOST | {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_osc_ucx_async_progress": "false",
    "OMPI_MCA_osc_ucx_summary": "json",
}
PATIENCE_SECONDS = 120
MOST_WITH_GPU = 1.5
# What --write adds to a count. The instructions of a call that waits differ by up to a tenth from run to run.
MARGIN, MARGIN_WITH_WAITS = 0.04, 0.2


@dataclass(frozen=True)
class Case:
    """A case of bench/programs/fast_paths.c."""

    name: str
    rounds: int = 12
    calls: int = 8
    waits: bool = False
    has_steady_instructions: bool = True

    @property
    def makes_window(self) -> bool:
        return self.name.startswith("win_")


@dataclass(frozen=True)
class Plan:
    """One job under callgrind. `variables` are assignments for the environment of its ranks."""

    route: str
    flavor: str
    cases: Sequence[Case]
    variables: Sequence[str] = ()
    thread_level: str = "single"

    @property
    def label(self) -> str:
        return self.route if self.thread_level == "single" else f"{self.route} with threads"


@dataclass
class Profile:
    instructions: float = 0
    system_calls: float = 0
    allocations: int = 0
    callees: set[str] = field(default_factory=set)


def costs_in(line: str) -> tuple[int, int]:
    """The instructions and system calls in a line of costs, which starts with a position and omits final zeros."""
    _, instructions, system_calls, *_ = [*line.split(), "0", "0"]
    return int(instructions), int(system_calls)


def read_profile(text: str, case: Case) -> Profile:
    """In callgrind's format, a line of numbers is a function's own cost, or after `calls=` the cost of a callee.

    What the C library does counts for its caller. The software adapter stands for hardware, and counts for nothing.
    """
    profile, fields = Profile(), {"ob": ""}
    lines = iter(text.splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if key in ("ob", "cob", "cfn"):
            fields[key] = value
            continue
        if key == "calls":
            callee, callee_object, line = fields["cfn"], fields.pop("cob", fields["ob"]), next(lines)
            profile.callees.add(callee)
            if ALLOCATOR.match(callee) and "soft_nic" not in fields["ob"]:
                profile.allocations += int(value.split()[0])
            if not C_LIBRARY.search(callee_object):
                continue
        elif line[:1].isdigit():
            callee = ""
        else:
            continue
        instructions, system_calls = costs_in(line)
        if COMPONENT.search(fields["ob"]):
            profile.instructions += instructions / case.calls
        if system_calls and not C_LIBRARY.search(fields["ob"]) and "soft_nic" not in fields["ob"]:
            is_counted = not CLOCK.search(callee) and not (case.waits and WAITING.search(callee))
            profile.system_calls += is_counted * system_calls / case.calls
    return profile


def lowest(rounds: Sequence[Profile]) -> Profile:
    cheapest = min(rounds, key=lambda profile: profile.instructions)
    return replace(cheapest, system_calls=min(profile.system_calls for profile in rounds))


def profiles_of(ours: Contender, plan: Plan) -> dict[Case, Profile]:
    """Only the origin runs under valgrind."""
    binary = ours.host.build(PROGRAMS / "fast_paths.c")
    cases = [str(word) for case in plan.cases for word in (case.name, case.rounds, case.calls)]
    program, rank = [str(binary), plan.flavor, plan.thread_level, *cases], ["-n", "1", "env", *plan.variables]
    with tempfile.TemporaryDirectory() as directory:
        origin = [*rank, *CALLGRIND, f"--callgrind-out-file={directory}/profile", *program]
        command = [*ours.launcher, "--oversubscribe", *origin, ":", *rank, *program]
        job = jobs.run(command, ENVIRONMENT, PATIENCE_SECONDS)
        if not measure.started(ours, job) or job.failure:
            sys.exit(f"the job under callgrind failed: {job.failure}\n{job.tail()}")
        if not re.search(rf'"{plan.route}_operations": *[1-9]', job.output):
            sys.exit(f"no operation took the {plan.route} route\n{job.tail()}")
        dumps = (Path(directory, f"profile.{number}").read_text() for number in itertools.count(1))
        found = {case: lowest([read_profile(next(dumps), case) for _ in range(case.rounds)]) for case in plan.cases}
    if not all(profile.instructions for case, profile in found.items() if case.name != CONTROL):
        sys.exit("callgrind's profile does not show each call entering the component")
    return found


def waiting(*names: str, has_steady_instructions: bool = True) -> list[Case]:
    """Cases that wait for the target. It runs without valgrind, so in some round it answers before the first poll.

    That takes a core of its own.
    """
    is_steady = has_steady_instructions and len(os.sched_getaffinity(0)) > 1
    rounds = 32 if is_steady else 8
    return [Case(name, rounds, calls=1, waits=True, has_steady_instructions=is_steady) for name in names]


def plans(ours: Contender) -> list[Plan]:
    common = [Case(name) for name in ("put", "get", "accumulate", "fetch_and_op", "flush")]
    notified, flushed = Case("notified_put"), ("flushed_put", "flushed_get", "flushed_fetch_and_op")
    only_mapped = map(Case, ("get_64", "compare_and_swap", *flushed, "lock_unlock", "lock_shared", "lock_all"))
    # How often a flush polls for the target's answer depends on the machine and the Open MPI.
    answered = waiting(*flushed, has_steady_instructions=False)
    # The adapter gets one call to a round, since a later one may wait for the target. The patience rules out take-backs.
    on_adapter = [*(replace(case, calls=1) for case in (*common, notified)), *waiting(*flushed[:2], "win_create")]
    parameters = ("OMPI_MCA_osc_ucx_atomic_domain=mixed", "OMPI_MCA_osc_ucx_offer_patience_trips=1000000")
    routes = (
        Plan("mapped", "allocate", [*common, *only_mapped, notified, *waiting("win_allocate", "win_allocate_1m")]),
        Plan("ring", "create", [*common, *answered, notified, *waiting("win_create")]),
        # A notified put leaves at once as a message, and the count for that differs between Open MPI 4.1 and 5.0.
        Plan("message", "create", [*common, *answered, *waiting("win_create")], ("UCX_TLS=tcp,self",)),
        Plan("rdma", "create", on_adapter, (*parameters, f"LD_PRELOAD={ours.host.adapter()}")),
    )
    return [replace(plan, thread_level=level) for plan in routes for level in ("single", "multiple")]


def count_beside_a_gpu(ours: Contender, mapped: Table) -> None:
    """There is one long round, since the component asks the GPU's driver only now and then."""
    libraries = ours.host.work / "gpu"
    hosts.output_of("make", "-s", "-C", ROOT / "tests" / "gpu", f"OUT={os.path.relpath(libraries, ROOT / 'tests/gpu')}")
    path = ":".join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")]))
    variables = (f"LD_LIBRARY_PATH={path}", "STAND_IN_ACTIVE=1", "UCX_MEM_CUDA_HOOK_MODE=reloc")
    cases = [Case(name, rounds=1, calls=4096) for name in ("put", "get", "fetch_and_op", CONTROL)]
    profiles = profiles_of(ours, Plan("mapped", "allocate", cases, variables))
    if profiles.pop(cases[-1]).allocations < cases[-1].calls:
        sys.exit("callgrind's profile does not show the control's allocations")
    if not any(callee.startswith("cuPointerGet") for profile in profiles.values() for callee in profile.callees):
        sys.exit("callgrind's profile does not show the component asking the GPU's driver")
    for case, profile in profiles.items():
        mapped.record("with a GPU", case.name, round(profile.instructions, 1))
        mapped.set_rounds("allocations", case.name, [mapped.time("allocations", case.name) + profile.allocations])


def count(ours: Contender, chosen: Sequence[Plan], results: Results) -> None:
    for plan in chosen:
        table = results.table(GROUP, plan.label)
        for case, profile in profiles_of(ours, plan).items():
            if case.has_steady_instructions:
                table.record(OURS, case.name, round(profile.instructions, 1))
            table.record("system calls", case.name, round(profile.system_calls, 3))
            table.record("allocations", case.name, profile.allocations)
    if not results.table(GROUP, "message").time("system calls", "flushed_put") >= 1:
        sys.exit("callgrind's profile does not show the system call that sends a put over TCP")
    count_beside_a_gpu(ours, results.table(GROUP, "mapped"))


def budgets_for(plan: Plan, table: Table, column: str) -> dict[str, int]:
    """The margin is rounded down, so that a call with few system calls cannot gain one."""
    counts = {case: table.time(column, case.name) for case in plan.cases if table.rounds_of(column, case.name)}
    return {
        case.name: math.ceil(count) + int(count * (MARGIN_WITH_WAITS if case.waits and column == OURS else MARGIN))
        for case, count in counts.items()
    }


def faults_in(plan: Plan, table: Table, has_budgets: bool) -> Iterator[str]:
    for case in plan.cases:
        for name, (column, budget_column) in MEASURES.items():
            counted, budget = table.time(column, case.name), table.time(budget_column, case.name)
            if counted > budget:
                yield f"{case.name} takes {counted:g} {name}, over its budget of {budget:g}"
            if has_budgets and math.isnan(budget) and not math.isnan(counted):
                yield f"{case.name} has no budget of {name}: set one with --write"
        if table.time("allocations", case.name) and plan.route != "rdma" and not case.makes_window:
            yield f"{case.name} allocates"
        if table.time("with a GPU", case.name) > MOST_WITH_GPU * table.time(OURS, case.name):
            yield f"{case.name} costs too much beside a GPU"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="fail if a budget is passed")
    parser.add_argument("--write", action="store_true", help="set each budget for this processor a little above its count")
    add_launcher_options(parser, "instructions.json")


def run(benchmark: Benchmark) -> None:
    hosts.need_packages("valgrind")
    results, by_machine, machine = benchmark.results, json.loads(BUDGETS.read_text()), platform.machine()
    chosen = plans(benchmark.ours)
    count(benchmark.ours, chosen, results)
    if benchmark.args.write:
        by_machine[machine] = {
            name: {plan.label: budgets_for(plan, results.table(GROUP, plan.label), column) for plan in chosen}
            for name, (column, _) in MEASURES.items()
        }
        BUDGETS.write_text(json.dumps(by_machine, indent=2) + "\n")
    if not (budgets := by_machine.get(machine, {})):
        print(f"no budgets for {machine}: only allocations are checked")
    for plan in chosen:
        table = results.table(GROUP, plan.label)
        for name, (_, budget_column) in MEASURES.items():
            for case, budget in budgets.get(name, {}).get(plan.label, {}).items():
                table.record(budget_column, case, budget)
        if benchmark.args.check:
            benchmark.faults += [f"{plan.label}: {fault}" for fault in faults_in(plan, table, bool(budgets))]
