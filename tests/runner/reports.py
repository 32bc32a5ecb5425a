"""Checks of the report on a whole job, over the jobs of cases/reports.c."""

import json
import re
from typing import Any, NamedTuple

from .checks import check, require, run_case
from .job import Outcome, program, run_job, scratch_directory
from .settings import Setting, mca
from .sites import site


class Report(NamedTuple):
    text: str  # on one line
    records: list[dict[str, Any]]  # by rank
    outcome: Outcome


def report_on(setting: Setting, case: str, ranks: int, env: dict[str, str] | None = None, **parameters: object) -> Report:
    with scratch_directory() as scratch:
        path = scratch / "report.json"
        variables = mca(osc_ucx_report_file=path, **parameters) | (env or {})
        outcome = run_job(setting, ranks, [program(), f"reports.{case}"], variables)
        require(outcome.status == 0 and outcome.reports("ok"), "the job failed", outcome)
        records = sorted(map(json.loads, path.read_text().splitlines()), key=lambda record: record["rank"])
    require([record["rank"] for record in records] == list(range(ranks)), "not one record a rank", outcome)
    require(outcome.stderr.count(f"One-sided communication of {ranks} ranks") == 1, "not one report", outcome)
    return Report(" ".join(outcome.stderr.split()), records, outcome)


def require_first_advice(report: Report, pattern: str) -> None:
    require(re.search(f"advice 1: {pattern}", report.text), "the first advice is another", report.outcome)


@check("shm two-hosts")
def report_names_a_hot_counter(setting: Setting) -> None:
    where = "at displacement 24 of rank 0 in window 'tasks', called at window.c:[0-9]+"
    require_first_advice(report_on(setting, "hot_counter", 3), f"A hot counter: 3 ranks [^:]* {where}")


@check("shm tcp")
def report_names_tiny_puts(setting: Setting) -> None:
    pattern = "Tiny strided puts with a flush each: 1 rank [^:]* of 8 B [^:]* in window 'matrix'"
    require_first_advice(report_on(setting, "tiny_strided_puts", 2), pattern)


@check("shm")
def report_names_tiny_notified_puts(setting: Setting) -> None:
    pattern = f"Tiny strided puts with a flush each: 1 rank [^:]* called at {site('reports.c', 'notified put')}"
    require_first_advice(report_on(setting, "tiny_notified_puts", 2), pattern)


@check("shm")
def report_sees_past_a_polled_flag(setting: Setting) -> None:
    report = report_on(setting, "consecutive_puts_and_a_polled_flag", 2)
    require_first_advice(report, f"Tiny puts with a flush each: [^:]* called at {site('reports.c', 'consecutive put')}")
    poller = report.records[1]
    require([target["traffic"]["operations"] for target in poller["targets"]] == [1], "polls count", report.outcome)
    require("polled words of their own memory" in report.text, "the polls are not noted", report.outcome)


@check("tcp")
def report_names_tiny_gets(setting: Setting) -> None:
    for call, with_requests in (("get", "0"), ("rget", "1")):
        report = report_on(setting, "tiny_gets", 2, {"TEST_WITH_REQUESTS": with_requests})
        require_first_advice(report, f"Tiny gets with [^:]*: 1 rank [^:]* called at {site('reports.c', call)}")
        require(report.records[0]["target_wait_ns"], "no wait is seen", report.outcome)


@check("shm")
def report_names_where_windows_are_made(setting: Setting) -> None:
    report, place = report_on(setting, "window_churn", 2), site("reports.c", "churn")
    require_first_advice(report, f"Windows are made and freed [^:]*: 2 ranks [^:]* 2,000 windows each, made at {place}")
    windows = [(used["name"], used["made_at"], used["traffic"]["operations"]) for used in report.records[0]["windows"]]
    require(windows == [(None, place, 2000)], f"the windows are not grouped: {windows}", report.outcome)


@check("shm")
def report_advises_shared_memory(setting: Setting) -> None:
    where = f"in window 'blocks', made at {site('reports.c', 'private memory')}"
    report = report_on(setting, "blocks_into_private_memory", 2)
    require_first_advice(report, f"Memory that neighbours cannot map: [^:]* {where}. .* MPI_Alloc_mem")


@check("shm")
def report_outlives_a_job_that_is_cut_short(setting: Setting) -> None:
    for ending, ranks in (("abort", 2), ("signals", 2), ("exit", 1)):
        with scratch_directory() as scratch:
            path = scratch / "report.json"
            outcome = run_case(
                setting, f"reports.ends_by_{ending}", ranks, osc_ucx_report_file=path, odls_base_sigkill_timeout=0
            )
            records = [json.loads(line) for line in path.read_text().splitlines()]
        found = [(record["is_cut_short"], record["windows"][0]["traffic"]["operations"]) for record in records]
        require(outcome.status and found == [(True, 100)] * ranks, f"after {ending}, the file has {found}", outcome)
        require(ending != "signals" or "handler ran" in outcome.stdout, "the program's handler did not run", outcome)


@check("shm")
def report_finds_the_caller_of_the_longest_call(setting: Setting) -> None:
    report = report_on(setting, "late_for_a_fence", 2)
    place = site("reports.c", "fence")
    require(f"MPI_Win_fence on rank 0, called at {place}." in report.text, "the fence is not named", report.outcome)
    require(report.records[0]["sync_site"] == place, "the wait has another site", report.outcome)
    lock_site = report.records[0]["windows"][0]["lock_site"]
    require(lock_site == site("reports.c", "lock"), f"the lock's site is {lock_site}", report.outcome)


@check("shm")
def report_tells_mapped_regions_from_the_ring(setting: Setting) -> None:
    report = report_on(setting, "mapped_and_private_regions", 2)
    counts = [sum(size["operations"] for size in route) for route in report.records[0]["by_route_and_size"]]
    require(counts == [3, 2, 0, 0], f"wrong routes: {counts}", report.outcome)


@check("tcp")
def report_names_a_computing_target(setting: Setting) -> None:
    report = report_on(setting, "computing_target", 2, osc_ucx_async_progress="false")
    require_first_advice(report, "A target computes with progress off: [^:]* for rank 1, .* osc_ucx_async_progress true")
    require(f"in the call at {site('reports.c', 'late target')}" in report.text, "no site", report.outcome)


@check("tcp", slow=True)
def report_blames_no_target_that_answers(setting: Setting) -> None:
    report = report_on(setting, "computing_target", 2)
    require("no advice" in report.text, "advice that was already followed", report.outcome)
    require(not any(record["away_ns"] for record in report.records), "a rank with a thread was away", report.outcome)
    report = report_on(setting, "target_that_shares_its_core", 2, osc_ucx_async_progress="false")
    require(any(target["late_ns"] for target in report.records[0]["targets"]), "it was never late", report.outcome)
    require("no advice" in report.text, "it is blamed for the lack of a CPU", report.outcome)
    require("had no CPU" in report.text, "the lack of a CPU is not noted", report.outcome)


@check("shm tcp")
def report_has_no_advice_for_a_healthy_job(setting: Setting) -> None:
    report = report_on(setting, "healthy", 2)
    require("no advice" in report.text and "'halo'" in report.text, "advice, or no window", report.outcome)


@check("shm")
def report_grows_only_with_the_targets(setting: Setting) -> None:
    report = report_on(setting, "many_windows_on_some_ranks", 4)
    require("4 ranks, 3 with windows" in report.text, "the rank with no window is not counted", report.outcome)
    for record in report.records[1:]:
        targets = [(target["rank"], target["traffic"]["operations"]) for target in record["targets"]]
        require(targets == [(record["rank"] % 3 + 1, 41)], f"wrong targets: {targets}", report.outcome)
        counts = [window["traffic"]["operations"] for window in record["windows"]]
        require(len(counts) == 33 and sum(counts) == 41, f"wrong windows: {counts}", report.outcome)


@check("tcp")
def report_counts_every_call(setting: Setting) -> None:
    report = report_on(setting, "every_call", 2)
    require(" message 4 16 2 0 0 22 16.2 KiB " in report.text, "wrong counts", report.outcome)


@check("shm", slow=True)
def report_holds_up_no_failing_job(setting: Setting) -> None:
    with scratch_directory() as scratch:
        outcome = run_case(setting, "faults.killed_holding_a_lock", 3, osc_ucx_report_file=scratch / "report.json")
        require(outcome.status and outcome.reports("note"), "the job did not end as a killed one does", outcome)
        outcome = run_case(setting, "insight.hundred_puts", osc_ucx_report_file=scratch / "absent/report.json")
    require(outcome.status == 0 and "cannot use osc_ucx_report_file" in outcome.stderr, "no message", outcome)
