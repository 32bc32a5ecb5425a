"""Checks that judge a whole job from outside: how it ends, what it prints and what it leaves behind."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from .job import Outcome, program, run_job, scratch_directory
from .settings import Setting, mca


class CheckFailed(Exception):
    pass


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Setting], None]
    settings: list[str]
    slow: bool
    needs_root: bool


CHECKS: list[Check] = []


def check(settings: str, slow: bool = False, needs_root: bool = False) -> Callable[[Callable[[Setting], None]], None]:
    def register(run: Callable[[Setting], None]) -> None:
        CHECKS.append(Check(f"job.{run.__name__}", run, settings.split(), slow, needs_root))

    return register


def require(condition: object, complaint: str, outcome: Outcome) -> None:
    if not condition:
        raise CheckFailed(f"{complaint}\n{outcome}")


def run_case(setting: Setting, case: str, ranks: int = 2, **parameters: object) -> Outcome:
    return run_job(setting, ranks, [program(), case], mca(**parameters))


def require_quiet_success(outcome: Outcome) -> None:
    require(outcome.status == 0 and outcome.reports("ok"), "the job failed", outcome)
    require(not outcome.unexpected_output(), "the job printed something", outcome)


@check("shm")
def ompi_info_lists_the_parameters(setting: Setting) -> None:
    outcome = run_job(setting, 1, ["ompi_info", "--parsable", "--param", "osc", "all", "--level", "9"])
    for name in [
        "route",
        "atomic_domain",
        "async_progress",
        "memory_pool",
        "huge_pages",
        "eager_locks",
        "rules",
        "synchronous",
        "shared_memory",
        "cross_memory",
        "stall_seconds",
        "abort_on_deadlock",
        "only_mpi4py",
        "summary",
        "report",
    ]:
        require(re.search(rf":param:osc_ucx(rs)?_{name}:help:\S", outcome.stdout), f"no help for {name}", outcome)


@check("shm tcp")
def stock_parameters_are_accepted(setting: Setting) -> None:
    stock = {
        "osc_ucx_priority": 200,
        "osc_ucx_no_locks": "false",
        "osc_ucx_acc_single_intrinsic": "true",
        "osc_ucx_enable_nonblocking_accumulate": "true",
        "osc_ucx_enable_wpool_thread_multiple": "true",
        "osc_ucx_outstanding_ops_flush_threshold": 2,
        "osc_ucx_backing_directory": "/dev/shm",
        "osc_ucx_progress_iterations": 10,
        "opal_common_ucx_opal_mem_hooks": "false",
        "opal_common_ucx_tls": "any",
        "opal_common_ucx_devices": "any",
    }
    require_quiet_success(run_job(setting, 2, [program(), "counters.every_call_at_once/allocate"], mca(**stock)))


@check("shm")
def another_components_job_keeps_its_memory(setting: Setting) -> None:
    for choice in (["OMPI_MCA_osc=sm"], ["OMPI_MCA_osc=sm,ucx", "OMPI_MCA_osc_ucx_priority=10"]):
        case = "mpi_memory.a_job_on_another_component_is_untouched"
        outcome = run_job(setting, 2, ["env", *choice, program(), case])
        require(outcome.status == 0 and outcome.reports("ok"), "the job failed", outcome)


@check("shm")
def bad_values_are_named(setting: Setting) -> None:
    bad = {"route": "teleport", "atomic_domain": "gpu", "summary": "xml", "backing_directory": "/no/such/directory"}
    for name, value in bad.items():
        outcome = run_job(setting, 2, [program(), "insight.hundred_puts"], mca(**{f"osc_ucx_{name}": value}))
        require(outcome.status is not None and "Signal:" not in outcome.stderr, "the job hung or crashed", outcome)
        require(name in outcome.stderr and value in outcome.stderr, f"no message names {name} and {value}", outcome)


@check("shm two-hosts")
def unknown_names_get_one_warning(setting: Setting) -> None:
    outcome = run_case(setting, "insight.misspelt_info_keys", 3, osc_ucx_sumary="text", osc_ucx_verbose=0)
    expected = [
        "MCA parameter osc_ucx_sumary; the nearest is osc_ucx_summary",
        "info key osc_ucx_asynch_progress; the nearest is osc_ucx_async_progress",
        "info key osc_ucx_eager_lock; the nearest is osc_ucx_eager_locks",
        "info key osc_ucx_route; it is an MCA parameter, to be set with --mca",
    ]
    lines = [f"osc-ucx: rank 0: warning: ignoring the unknown {rest}" for rest in expected]
    require(outcome.status == 0 and sorted(outcome.unexpected_output()) == lines, "other warnings", outcome)


@check("shm")
def failure_to_start_ucx_is_explained(setting: Setting) -> None:
    needing_ucx = {"UCX_TLS": "no_such_transport"} | mca(osc_ucx_route="message")
    outcome = run_job(setting, 2, [program(), "insight.hundred_puts"], needing_ucx)
    require(outcome.status and "MPI_Win_allocate" in outcome.stderr, "the creation did not fail", outcome)
    require(re.search(r"osc-ucx: rank \d: MPI_Win_allocate.*(UCX|ucp_)", outcome.stderr), "no line blames UCX", outcome)


@check("shm")
def an_error_is_explained_before_the_abort(setting: Setting) -> None:
    outcome = run_case(setting, "insight.fatal_range_error")
    require(outcome.status, "the job did not abort", outcome)
    line = re.search(r"^osc-ucx: rank 0: MPI_Put on window 'under test', target 1: .*", outcome.stderr, re.MULTILINE)
    require(line and {"8192", "8216", "4096"} <= set(re.findall(r"\d+", line[0])), "no line has the numbers", outcome)


@check("shm tcp")
def summary_as_json(setting: Setting) -> None:
    route = "mapped" if setting.name == "shm" else "message"
    with scratch_directory() as scratch:
        path = scratch / "summary"
        path.write_text('{"rank": -1}\n')
        outcome = run_case(setting, "insight.hundred_puts", osc_ucx_summary="json", osc_ucx_summary_file=path)
        require_quiet_success(outcome)
        earlier, *records = (json.loads(line) for line in path.read_text().splitlines())
    require(earlier == {"rank": -1}, "the file was not appended to", outcome)
    require(sorted(record["rank"] for record in records) == [0, 1], f"not one record a rank: {records}", outcome)
    for record in records:
        counted = record.get(f"{route}_operations"), record.get(f"{route}_bytes")
        require(counted == (100, 800), f"wrong counts in {record}", outcome)


@check("tcp")
def summary_advises_the_progress_thread(setting: Setting) -> None:
    advice = "a computing target: turn on the progress thread (--mca osc_ucx_async_progress true)"
    for form in ("text", "json"):
        outcome = run_case(setting, "insight.computing_target", osc_ucx_summary=form, osc_ucx_async_progress="false")
        require(outcome.status == 0 and advice in outcome.stderr, f"no advice in the {form} summary", outcome)
    outcome = run_case(setting, "insight.computing_target", osc_ucx_summary="text")
    require("osc-ucx: rank 0:" in outcome.stderr, "no summary", outcome)
    require(advice not in outcome.stderr, "advice that was already followed", outcome)


def with_private_shm(setting: Setting) -> Setting:
    return replace(setting, wrapper=("tests/private-shm",))


@check("shm", needs_root=True)
def full_backing_directory(setting: Setting) -> None:
    cases = [f"faults.backing_directory_is_full/{flavor}" for flavor in ("allocate", "shared")]
    env = mca(osc_ucx_backing_directory="/dev/shm")
    require_quiet_success(run_job(with_private_shm(setting), 2, [program(), *cases], env))


@check("shm tcp not-dumpable", needs_root=True)
def killed_ranks_leave_nothing(setting: Setting) -> None:
    for case, directory in (
        ("killed_holding_a_lock", {}),
        ("killed_during_creation", {"osc_ucx_backing_directory": "/dev/shm"}),
    ):
        outcome = run_job(with_private_shm(setting), 3, [program(), f"faults.{case}"], mca(**directory), seconds=25)
        require(outcome.reports("note"), "the rank did not get as far as dying", outcome)
        require(outcome.status and "FAIL" not in outcome.stderr, "the job did not end as a killed one does", outcome)
        require("left behind" not in outcome.stdout, "shared memory was left behind", outcome)


@check("tcp async two-hosts")
def broken_connection_is_never_silent(setting: Setting) -> None:
    outcome = run_case(setting, "faults.connection_breaks")
    require(outcome.status is not None and "FAIL" not in outcome.stderr, "a hang or a wrong total", outcome)
    require(outcome.status == 0 or "osc-ucx: rank" in outcome.stderr, "the job ended without a message", outcome)
