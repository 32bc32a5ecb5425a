"""Memcheck over a sample of the cases. Open MPI and UCX have reports of their own, which do not count."""

import re
from dataclasses import replace
from xml.etree import ElementTree

from .cases import all_cases
from .checks import check, require
from .job import program, run_job, scratch_directory
from .settings import Setting, mca

SAMPLE = (
    r"every_call_at_once|readers_and_writers|each_flush|pscw_on|small_and_medium|every_wait|errors.out_of_range"
    r"|hundreds_of_regions|several_regions|freed_type|communicator_freed|shared.contiguous"
)
COMPONENT = re.compile(r"libosc_ucx|mca_(osc|hook)_ucx")
RUNTIME = re.compile(r"vgpreload|/libc[.-]")


def is_ours(error: ElementTree.Element) -> bool:
    """A bad access counts wherever the component is on the stack; other reports only where it is the culprit."""
    objects = [element.text or "" for element in error.findall("stack[1]/frame/obj")]
    if not error.findtext("kind", "").startswith("Invalid"):
        objects = [name for name in objects if not RUNTIME.search(name)][:1]
    return any(COMPONENT.search(name) for name in objects)


def describe(error: ElementTree.Element) -> str:
    frames = [frame.findtext("fn", "?") for frame in error.findall("stack[1]/frame")]
    return "\n    ".join([error.findtext("what") or error.findtext("xwhat/text", ""), *frames[:12]])


@check("shm tcp rdma-shm", slow=True)
def valgrind(setting: Setting) -> None:
    names = [case.name for case in all_cases() if re.search(SAMPLE, case.name) and not case.env]
    with scratch_directory() as scratch:
        options = ["--xml=yes", f"--xml-file={scratch}/%p.xml", "--child-silent-after-fork=yes", "--num-callers=40"]
        leaks = ["--leak-check=full", "--show-leak-kinds=definite", "--keep-debuginfo=yes"]
        command = ["valgrind", *options, *leaks, program(), *names]
        outcome = run_job(replace(setting, effort=10, patience=10), 2, command)
        require(outcome.status == 0 and len(outcome.reports("ok")) == len(names), "the job failed", outcome)
        errors = [error for log in scratch.glob("*.xml") for error in ElementTree.parse(log).findall("error")]
    ours = [describe(error) for error in errors if is_ours(error)]
    print(f"note {setting.name}: {len(ours)} reports in the component, {len(errors) - len(ours)} elsewhere", flush=True)
    require(not ours, "\n".join(ours[:10]), outcome)


@check("shm", slow=True)
def valgrind_knows_that_data_has_arrived(setting: Setting) -> None:
    case = "data_arrives_in_fresh_memory"
    names = [f"insight.{case}/{flavor}" for flavor in ("create", "dynamic")]
    with scratch_directory() as scratch:
        command = ["valgrind", "--xml=yes", f"--xml-file={scratch}/%p.xml", "--child-silent-after-fork=yes"]
        # Without the ring thread, the origin writes by cross-memory attach.
        env = mca(osc_ucx_async_progress="false")
        outcome = run_job(replace(setting, patience=10), 2, [*command, program(), *names], env)
        require(outcome.status == 0 and len(outcome.reports("ok")) == len(names), "the job failed", outcome)
        reports = sum(count_reports(ElementTree.parse(log).getroot(), case) for log in scratch.glob("*.xml"))
    require(reports == len(names), f"{reports} reports, and not only the planted one of each flavor", outcome)


def count_reports(log: ElementTree.Element, function: str) -> int:
    inside = [error for error in log.findall("error") if error.findtext("stack[1]/frame[1]/fn") == function]
    counts = {pair.findtext("unique"): int(pair.findtext("count", "0")) for pair in log.findall("errorcounts/pair")}
    return sum(counts[error.findtext("unique")] for error in inside)
