"""Checks of what a job prints when it is stalled or deadlocked, as in cases/stalls.c."""

from .cases import all_cases
from .checks import check, require, require_quiet_success, run_case
from .job import program, run_job
from .settings import Setting, mca
from .sites import site


def require_deadlock(setting: Setting, case: str, ranks: int, report: list[str]) -> None:
    outcome = run_case(setting, f"stalls.{case}", ranks, osc_ucx_stall_seconds=0.2, odls_base_sigkill_timeout=0)
    require("\n    ".join(report) + "\n" in outcome.stdout, "the deadlock is not shown", outcome)
    require(outcome.stdout.count("deadlock") == 1, "the deadlock is reported more than once", outcome)


@check("shm two-hosts")
def a_cycle_of_locks_is_a_deadlock(setting: Setting) -> None:
    steps = [
        f"rank {rank} waits at {site('stalls.c', 'lock')} on window 'under test' "
        f"for the lock of rank {(rank + 2) % 3}, held by rank {(rank + 1) % 3}"
        for rank in range(3)
    ]
    require_deadlock(setting, "cycle_of_locks", 3, ["deadlock of ranks 0-2 of the job:", *steps])


@check("shm two-hosts soft-nic", slow=True)
def a_cycle_across_windows_is_a_deadlock(setting: Setting) -> None:
    report = [
        "deadlock of ranks 1-2 of the job:",
        f"rank 1 waits at {site('stalls.c', 'lock')} on window 'under test' for the lock of rank 0, held by rank 2",
        f"rank 2 waits at {site('stalls.c', 'fence')} on window 'halo' for MPI_Win_fence from rank 1",
    ]
    require_deadlock(setting, "cycle_through_a_fence", 4, report)


@check("shm")
def only_a_final_deadlock_can_end_the_job(setting: Setting) -> None:
    variables = mca(osc_ucx_stall_seconds=0.2, osc_ucx_abort_on_deadlock="true", odls_base_sigkill_timeout=0)
    outcome = run_job(setting, 2, [program(), "stalls.unattended_cycle_of_locks"], variables, seconds=30)
    require(outcome.status and "deadlock of ranks 0-1 of the job:" in outcome.stderr, "the job did not end", outcome)
    require(f" s at {site('stalls.c', 'lock')} on window" in outcome.stderr, "no stall line has the site", outcome)
    require_quiet_success(run_job(setting, 2, [program(), "stalls.cycle_that_a_thread_ends"], variables))


@check("two-hosts", slow=True)
def a_computing_target_is_no_deadlock(setting: Setting) -> None:
    case = "stalls.a_request_that_lies_unread_is_no_deadlock"
    require_quiet_success(run_case(setting, case, 4, osc_ucx_stall_seconds=0.2, osc_ucx_async_progress="false"))


@check("rdma-shm two-hosts soft-nic", slow=True)
def stalls_on_other_routes(setting: Setting) -> None:
    names = [case.name for case in all_cases() if case.name.startswith("stalls.") and case.ranks == 4]
    require_quiet_success(run_job(setting, 4, [program(), *names], mca(osc_ucx_stall_seconds=0.2)))


@check("shm tcp", slow=True)
def stalls_of_many_ranks_take_few_lines(setting: Setting) -> None:
    outcome = run_case(setting, "stalls.many_wait_for_one", 20, osc_ucx_stall_seconds=3)
    lines = outcome.unexpected_output()
    require(outcome.status == 0 and len(lines) == 1, "not one line", outcome)
    require(lines[0].endswith("MPI_Win_fence from rank 5; so are ranks 1-4, 6-19"), "the ranks are wrong", outcome)
    # Each rank waits for the second before it, so an even number would make two cycles.
    outcome = run_case(setting, "stalls.cycle_of_locks", 19, osc_ucx_stall_seconds=2, odls_base_sigkill_timeout=0)
    require(outcome.stdout.count("deadlock of ranks 0-18 of the job:") == 1, "not one deadlock", outcome)
