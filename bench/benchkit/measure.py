"""Runs a trial's program on all contenders, round after round.

A machine's speed can change from one second to the next. So the jobs of a round all start first, and then take turns at
each case while the others sleep.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from . import jobs
from .groups import ALLOCATE, BUILD_FLAGS, OVER_TCP, Trial
from .hosts import ONE_HOST, OURS, PROGRAMS, Contender, is_component
from .results import WHOLE_JOB, Table

# A peer is started again after a case that it hangs or crashes in, but not for ever.
MOST_RESTARTS = 3
# With --drop-slow, a peer is dropped that is this many times slower than the best on every case, or on a single one.
SLOW_ON_ALL, SLOW_ON_ONE = 2, 10

NO_CASE = ""

T = TypeVar("T")


@dataclass(frozen=True)
class Placement:
    """Where jobs run: on this host's loopback, or wherever mpirun puts one rank to a node."""

    cluster: bool = False
    mpirun_arguments: Sequence[str] = ()
    patience: float = 10
    restarts: int = MOST_RESTARTS

    def arguments_for(self, contender: Contender) -> list[str]:
        if not self.cluster:
            return []
        if contender.name == "mpich":
            return ["-ppn", "1"]
        mapping = [] if any("-map-by" in word for word in self.mpirun_arguments) else ["--map-by", "node"]
        exported = [word for name in os.environ if name.startswith("UCX_") for word in ("-x", name)]
        return [*self.mpirun_arguments, *mapping, *exported]


def binding_arguments(trial: Trial, contender: Contender) -> list[str]:
    """Open MPI binds two ranks to cores by itself. More ranks than that may outnumber the cores."""
    if contender.name == "mpich":
        return ["-bind-to", trial.binding or "core"]
    binding = {"core": "core:overload-allowed"}.get(trial.binding, trial.binding)
    return [*(["--oversubscribe"] if trial.ranks > 2 else []), *(["--bind-to", binding] if binding else [])]


def launch(
    trial: Trial, contender: Contender, cases: Sequence[str], placement: Placement
) -> Generator[str, None, jobs.Job]:
    """Yields whenever the job sleeps: the case that it runs when it is resumed, or NO_CASE."""
    binary = contender.host.build(PROGRAMS / f"{trial.program}.c", BUILD_FLAGS.get(trial.program, ()))
    command = [*contender.launcher, *placement.arguments_for(contender), *binding_arguments(trial, contender)]
    command += ["-n", str(trial.ranks), str(binary), trial.setting.flavor, *trial.program_arguments, *cases]
    if placement.cluster:
        # A pipe reaches no other host, so there a job runs all its cases at once.
        return jobs.run(command, trial.setting.environment, placement.patience)
    with contextlib.ExitStack() as stack:
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "turns")
        os.mkfifo(path)
        environment = {**ONE_HOST, **trial.setting.environment, "BENCH_TURNS": path}
        with open(path, "r+b", buffering=0) as turns:
            job = stack.enter_context(contextlib.closing(jobs.Running(command, environment, placement.patience)))
            for nth, case in enumerate([*cases, NO_CASE], 1):
                if not job.await_line("waiting", nth):
                    break
                yield case
                turns.write(bytes(trial.ranks))
        return job.finish()


def started(contender: Contender, job: jobs.Job) -> bool:
    """Whether the job got a window. Ends the program if the wrong component served one."""
    versions = re.findall(r"^ready (\S+)$", job.output, re.MULTILINE)
    if any((version != "other") != is_component(contender.name) for version in versions):
        sys.exit(f"{contender.name}: another component ran in its place\n{job.tail()}")
    return bool(versions)


def figures(job: jobs.Job) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) (\d+\.\d+|wrong)$", job.output, re.MULTILINE))


def is_fair(trial: Trial, contender: str, case: str) -> bool:
    """osc/sm has only allocated windows. osc/rdma locks, posts and allocates in shared memory, even beside TCP."""
    if contender.startswith("sm-"):
        return trial.setting == ALLOCATE and case != "win_create"
    leaves_tcp = contender.startswith("rdma-") and {"lock", "pscw", "allocate"} & set(case.split("_"))
    return not (leaves_tcp and trial.setting.name == OVER_TCP.name)


def play(trial: Trial, contender: Contender, placement: Placement, table: Table) -> Generator[str, None, None]:
    """One contender's round, which yields as `launch` does. A case that has failed is not tried again."""
    name = contender.name
    remaining = [case for case in trial.cases if is_fair(trial, name, case) and not table.has_failed(name, case)]
    for restarts_left in range(placement.restarts, -1, -1):
        if not remaining:
            return
        job = yield from launch(trial, contender, remaining, placement)
        has_window, printed = started(contender, job), figures(job)
        for case, figure in printed.items():
            if figure == "wrong":
                table.fail(name, case, "wrong data")
            else:
                table.record(name, case, float(figure))
        if name == OURS and job.failure:
            table.fail(name, WHOLE_JOB, job.failure)
            print(f"the component failed in {trial.group}, {trial.setting.name}: {job.failure}", file=sys.stderr)
            print(job.tail(), file=sys.stderr)
        remaining = [case for case in remaining if case not in printed]
        given_up = remaining[:1] if has_window and restarts_left else remaining
        for case in given_up:
            table.fail(name, case, job.failure if has_window else f"no window ({job.failure})")
        remaining = remaining[len(given_up) :]


def rotated(members: Sequence[T], round_number: int) -> list[T]:
    """Each round starts with another member, so that none always has the same place."""
    first = round_number % len(members)
    return [*members[first:], *members[:first]]


def cases_worth_repeating(trial: Trial, contender: str, table: Table) -> tuple[str, ...]:
    """The cases in which a peer's first round was near enough to the best peer's that it may yet be the best."""
    if is_component(contender):
        return trial.cases
    timed = [case for case in trial.cases if table.rounds_of(contender, case)]
    slowness = {case: table.time(contender, case) / table.fastest(case)[0] for case in timed}
    if all(factor > SLOW_ON_ALL for factor in slowness.values()):
        return ()
    return tuple(case for case in timed if slowness[case] <= SLOW_ON_ONE)


def run_trial(
    trial: Trial, contenders: Sequence[Contender], placement: Placement, table: Table, drops_slow: bool = False
) -> None:
    entries = [(trial, contender) for contender in contenders]
    for round_number in range(trial.rounds):
        if drops_slow and round_number == 1:
            entries = [(replace(trial, cases=cases_worth_repeating(trial, c.name, table)), c) for c in contenders]
        with contextlib.ExitStack() as stack:
            players = [
                stack.enter_context(contextlib.closing(play(share, contender, placement, table)))
                for share, contender in entries
            ]
            upcoming = {player: next(player, None) for player in players}
            for case in (*trial.cases, NO_CASE):
                for player in rotated(players, round_number):
                    if upcoming[player] == case:
                        upcoming[player] = next(player, None)
