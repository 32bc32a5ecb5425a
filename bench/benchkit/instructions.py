"""Counts, with callgrind, the instructions and heap allocations of 8-byte operations on the mapped route.

Instructions run from the component's entry point to its return, with whatever it calls but Open MPI's own part of
opal_progress. With --check, a count above its budget in bench/instruction-budgets.json, or any allocation, is a failure.
So is a count that rises by more than half beside a GPU, which the stand-in of tests/gpu plays with an active context.
"""

from __future__ import annotations

import json
import os
import platform
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import hosts, jobs, measure, tables
from .hosts import ONE_HOST, OURS, PROGRAMS, ROOT, Contender
from .options import add_launcher_options, new_parser
from .results import Results

BUDGETS = ROOT / "bench" / "instruction-budgets.json"
BINDINGS = {"put": "MPI_Put", "get": "MPI_Get", "fetch_and_op": "MPI_Fetch_and_op", "flush": "MPI_Win_flush"}
CONTROL = "malloc"
HOST_PROGRESS = "opal_progress"
ALLOCATOR = re.compile(r"(malloc|calloc|realloc|posix_memalign|aligned_alloc|memalign|mmap(64)?|s?brk)\b")
CALLGRIND = ("valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--compress-strings=no", "--compress-pos=no")
PATIENCE_SECONDS = 120
WITH_GPU = "with a GPU"
MOST_WITH_GPU = 1.5


@dataclass(frozen=True)
class Call:
    """All calls from one place to one function, and the instructions that ran below them."""

    caller: str
    callee: str
    callee_object: str
    count: int
    instructions: int

    @property
    def is_into_component(self) -> bool:
        return "osc_ucx" in Path(self.callee_object).name


def calls_in(profile: str) -> Iterator[Call]:
    fields: dict[str, str] = {}
    lines = iter(profile.splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if key == "calls":
            callee_object, cost = fields.pop("cob", fields["ob"]), next(lines).split()[1:] or ["0"]
            yield Call(fields["fn"], fields["cfn"], callee_object, int(value.split()[0]), int(cost[0]))
        elif key in ("ob", "fn", "cob", "cfn"):
            fields[key] = value


def beside_a_gpu(ours: Contender) -> list[str]:
    """The start of a command that runs a rank on the stand-in for NVIDIA's libraries."""
    libraries = ours.host.work / "gpu"
    hosts.output_of("make", "-s", "-C", ROOT / "tests" / "gpu", f"OUT={os.path.relpath(libraries, ROOT / 'tests/gpu')}")
    path = ":".join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")]))
    return ["env", f"LD_LIBRARY_PATH={path}", "STAND_IN_ACTIVE=1", "UCX_MEM_CUDA_HOOK_MODE=reloc"]


def profile(ours: Contender, cases: Sequence[str], prefix: Sequence[str]) -> dict[str, tuple[float, list[Call]]]:
    """By case: how often it ran, and its calls. Only the origin runs under valgrind."""
    program = [str(ours.host.build(PROGRAMS / "fast_paths.c")), "allocate", *cases]
    with tempfile.TemporaryDirectory() as directory:
        origin = [*prefix, *CALLGRIND, f"--callgrind-out-file={directory}/profile", *program]
        command = [*ours.launcher, "--oversubscribe", "-n", "1", *origin, ":", "-n", "1", *program]
        job = jobs.run(command, {**ONE_HOST, "OMPI_MCA_mpi_yield_when_idle": "1"}, PATIENCE_SECONDS)
        if not measure.started(ours, job) or job.failure:
            sys.exit(f"the job under callgrind failed: {job.failure}\n{job.tail()}")
        repeats = measure.figures(job)
        dumps = (Path(directory, f"profile.{number}").read_text() for number in range(1, len(cases) + 1))
        return {case: (float(repeats[case]), list(calls_in(dump))) for case, dump in zip(cases, dumps)}


def allocations(calls: Sequence[Call]) -> int:
    return sum(call.count for call in calls if ALLOCATOR.match(call.callee))


def host_progress(calls: Sequence[Call]) -> int:
    """Open MPI runs its event loop by the clock, so this share differs from run to run."""
    entered = sum(call.instructions for call in calls if call.callee == HOST_PROGRESS)
    return entered - sum(call.instructions for call in calls if call.caller == HOST_PROGRESS and call.is_into_component)


def instructions(case: str, repeats: float, calls: Sequence[Call]) -> tuple[float, float]:
    """For one call: those in the component, and those in the whole MPI call."""
    binding = re.compile(rf"P?{BINDINGS[case]}\b")
    entries = [call for call in calls if binding.match(call.caller) and call.is_into_component]
    if sum(call.count for call in entries) != repeats:
        sys.exit(f"callgrind's profile does not show each {BINDINGS[case]} entering the component")
    whole = sum(call.instructions for call in calls if binding.match(call.callee) and not binding.match(call.caller))
    own = sum(call.instructions for call in entries) - host_progress(calls)
    return round(own / repeats, 1), round(whole / repeats, 1)


def count(ours: Contender, budgets: dict[str, int]) -> Results:
    profiles = profile(ours, [*BINDINGS, CONTROL], [])
    repeats, calls = profiles.pop(CONTROL)
    if allocations(calls) < repeats:
        sys.exit("callgrind's profile does not show the control's allocations")
    with_gpu = profile(ours, [*BINDINGS], beside_a_gpu(ours))
    if not any(call.callee.startswith("cuPointerGet") for _, calls in with_gpu.values() for call in calls):
        sys.exit("callgrind's profile does not show the component asking the GPU's driver")
    results = Results()
    table = results.table("instructions", "mapped")
    for case, (repeats, calls) in profiles.items():
        own, whole = instructions(case, repeats, calls)
        table.record(OURS, case, own)
        table.record(WITH_GPU, case, instructions(case, *with_gpu[case])[0])
        table.record("whole call", case, whole)
        table.record("allocations", case, allocations(calls))
        if case in budgets:
            table.record("budget", case, budgets[case])
    return results


def main() -> int:
    parser = new_parser("bench/instructions", __doc__)
    parser.add_argument("--check", action="store_true", help="fail if a budget is passed")
    add_launcher_options(parser, "instructions.json")
    args = parser.parse_args()
    budgets = json.loads(BUDGETS.read_text()).get(platform.machine(), {})
    results = count(hosts.component(shlex.split(args.launcher)), budgets)
    results.save(args.json)
    print(tables.instructions(results))

    table = results.table("instructions", "mapped")
    faults = [f"{case} is over its budget" for case in budgets if table.time(OURS, case) > budgets[case]]
    faults += [f"{case} allocates" for case in BINDINGS if table.time("allocations", case)]
    costly = (case for case in BINDINGS if table.time(WITH_GPU, case) > MOST_WITH_GPU * table.time(OURS, case))
    faults += [f"{case} costs too much beside a GPU" for case in costly]
    if not budgets:
        print(f"no budgets for {platform.machine()}: only allocations are checked")
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(args.check and faults)


if __name__ == "__main__":
    sys.exit(main())
