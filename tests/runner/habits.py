"""Checks of what a job prints when it has one of the habits in cases/habits.c."""

import re

from .cases import all_cases
from .checks import check, require, run_case
from .job import Outcome, program, run_job
from .settings import Setting, mca

# Each case, and a word of its warning.
WARNINGS = {
    "access_outside_an_epoch": "accessed a target outside",
    "flush_outside_an_epoch": "flushed a target",
    "fence_inside_an_epoch": "MPI_Win_fence inside",
    "free_inside_an_epoch": "freed a window",
    "lock_despite_no_locks": "no_locks",
    "lock_inside_lock_all": "inside MPI_Win_lock_all",
    "overlapping_attach": "attached already",
    "swap_of_a_floating_type": "no integer",
    "derived_type_in_an_atomic": "derived datatype",
    "unit_of_zero": "unit 0",
}


def flavors_of(habit: str) -> list[str]:
    return [case.name for case in all_cases() if case.name.startswith(f"habits.{habit}/")]


def require_one_warning_each(outcome: Outcome, habits: list[str]) -> None:
    lines = outcome.unexpected_output()
    require(outcome.status == 0, "the job failed", outcome)
    require(all(re.match(r"osc-ucx: rank \d: warning: ", line) for line in lines), "a line is no warning", outcome)
    for habit in habits:
        require(sum(WARNINGS[habit] in line for line in lines) == 1, f"not one warning for {habit}", outcome)
    require(len(lines) == len(habits), "a warning too many", outcome)


@check("shm tcp rdma-shm async two-hosts soft-nic")
def habits_are_tolerated_with_one_warning_each(setting: Setting) -> None:
    habits = [habit for habit in WARNINGS if setting.shares_memory or habit != "unit_of_zero"]
    cases = [case for habit in habits for case in flavors_of(habit)]
    for ranks in (2, 4):
        require_one_warning_each(run_job(setting, ranks, [program(), *cases]), habits)


@check("shm")
def strict_rules_refuse_every_habit(setting: Setting) -> None:
    for habit in WARNINGS:
        outcome = run_case(setting, flavors_of(habit)[0], osc_ucx_rules="strict")
        require(outcome.status and "FAIL" not in outcome.stderr, f"{habit} did not end the job", outcome)
        require(re.search(r"osc-ucx: rank \d: MPI_", outcome.stderr), f"no error line for {habit}", outcome)


@check("shm")
def tolerant_rules_override_an_error_handler(setting: Setting) -> None:
    habit, returning = "lock_despite_no_locks", {"TEST_ERRORS_RETURN": "1"}
    command = [program(), flavors_of(habit)[0]]
    require_one_warning_each(run_job(setting, 2, command, returning | mca(osc_ucx_rules="tolerant")), [habit])
    outcome = run_job(setting, 2, command, returning)
    require(outcome.status and "warning" not in outcome.stderr, "tolerant in spite of MPI_ERRORS_RETURN", outcome)


@check("shm tcp")
def out_of_range_is_never_tolerated(setting: Setting) -> None:
    outcome = run_case(setting, "habits.stray_put_out_of_range", osc_ucx_rules="tolerant")
    require(outcome.status and "lie outside the target's 8 bytes" in outcome.stderr, "no range error", outcome)
