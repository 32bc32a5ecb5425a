"""The race checker: each kind of tests/races with its race and mended, and what the command says and returns."""

import os
import re
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from .checks import CheckFailed, check, require
from .job import ROOT, Outcome, build_directory, run_job, scratch_directory
from .settings import Setting

KINDS = ROOT / "tests/races"
MPIX = ROOT / "osc-ucx/mpix/osc_ucx_mpix.c"
WITHOUT_THREADS = tuple(KINDS / f"{name}.c" for name in ("operations", "buffers", "orderings", "loads"))
WITH_THREADS = (*WITHOUT_THREADS, KINDS / "threads.c")
FOUND, UNCHECKED = 66, 67
# A finding, as the sorted pair of its places.
Pair = tuple[str, ...]


@cache
def checker() -> str:
    """The command, with the checker's library beside it."""
    if given := os.environ.get("OSC_UCX_COMMAND"):
        return given
    subprocess.run(["cargo", "build", "--quiet", "--release", "-p", "osc-cli", "-p", "osc-check"], cwd=ROOT, check=True)
    return str(ROOT / "target/release/osc-ucx")


def output_of(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    if done.returncode or done.stderr:
        raise CheckFailed(f"{command[0]} said:\n{done.stderr}")
    return done.stdout


@cache
def build(compiler: str, has_flags: bool, *sources: Path) -> str:
    is_fortran = sources[0].suffix == ".f90"
    binary = build_directory() / f"races-{sources[-1].stem}-{compiler}-{has_flags}"
    flags = shlex.split(output_of(checker(), "check", "--cflags", "--libs")) if has_flags else []
    flags += [f"-Wl,-rpath,{directory}" for directory in output_of("mpicc", "--showme:libdirs").split()]
    flags += [] if is_fortran else ["-fopenmp", f"-I{ROOT}/osc-ucx/include", str(MPIX), "-ldl"]
    wrapper = "mpifort" if is_fortran else "mpicc"
    warnings = ["-Wall", "-Wextra", "-Werror"]
    output_of(wrapper, "-g", "-O1", *warnings, *sources, "-o", binary, *flags, OMPI_CC=compiler, OMPI_FC=compiler)
    return str(binary)


def run_checked(setting: Setting, command: Sequence[str], ranks: int = 3) -> Outcome:
    """The shim wraps only calls from C."""
    return run_job(setting, ranks, [checker(), "check", *command], {"LD_PRELOAD": "require_component.so"})


def marked_pairs(sources: Sequence[Path], has_flags: bool) -> list[Pair]:
    places: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for source in sources:
        for number, line in enumerate(source.read_text().splitlines(), 1):
            mark = re.search(r"(?://|!|#) race (\w+) ?(\w*)$", line)
            if mark and mark[2] != ("plain" if has_flags else "flags"):
                places[source, mark[1]] += [f"{source.name}:{number}"] * (2 if mark[2] == "twice" else 1)
    return sorted(tuple(sorted(pair)) for pair in places.values() if len(pair) == 2)


def found_pairs(outcome: Outcome) -> list[Pair]:
    return sorted(tuple(sorted(pair)) for pair in re.findall(r"suppression: (\S+) & (\S+)", outcome.stderr))


def require_races(setting: Setting, command: Sequence[str], sources: Sequence[Path], has_flags: bool) -> Outcome:
    """Each marked race is told once, and nothing else. Mended, the program has no finding."""
    mended = run_checked(setting, [*command, "mended"])
    require(mended.status == 0 and "check: 0 findings" in mended.stderr, "the mended kinds do not pass", mended)
    racy = run_checked(setting, command)
    expected, found = marked_pairs(sources, has_flags), found_pairs(racy)
    difference = f"missed {set(expected) - set(found)}, and found besides {set(found) - set(expected)}"
    require(expected and found == expected, difference, racy)
    require(racy.status == FOUND and f"check: {len(found)} finding" in racy.stderr, "the job ended wrongly", racy)
    for outcome in mended, racy:
        require("synchronous is not in effect" not in outcome.stderr, "another component has served", outcome)
        says_so = "not checked: loads, stores" in outcome.stderr
        require(says_so != has_flags, "it must say whether loads and stores were checked", outcome)
    return racy


def require_kinds(setting: Setting, compiler: str, has_flags: bool) -> Outcome:
    sources = WITH_THREADS if has_flags else WITHOUT_THREADS
    return require_races(setting, [build(compiler, has_flags, KINDS / "main.c", *sources)], sources, has_flags)


@check("shm two-hosts soft-nic")
def races_are_found_with_no_rebuild(setting: Setting) -> None:
    outcome = require_kinds(setting, "gcc", has_flags=False)
    for text in [
        r"race on bytes 8\.\.16 of rank 1 in the window made at main\.c:\d+\n    rank \d: MPI_Put writes them at /\S+:\d+ ",
        r"missing: MPI_Win_fence between the two",
        r"missing: MPI_Win_flush or an unlock .*, before rank 0 lets rank 2 go on",
        r"accumulates of different types on .*\n.*\n.* applies MPI_SUM to them as 8-byte",
        r"accumulates with different operations on",
        r"misaligned accumulates on",
        r"not checked: whether the target loads what the operation at \S+loads\.c:\d+ .* a local flush",
        r"buffer freed too early: bytes 0\.\.16 of a buffer of MPI_Put",
        r"buffer changed too early: bytes 0\.\.16 of a buffer of MPI_Get",
    ]:
        require(re.search(text, outcome.stderr), f"no finding says '{text}'", outcome)


@check("two-hosts shm")
def races_are_found_with_the_flags_of_gcc(setting: Setting) -> None:
    outcome = require_kinds(setting, "gcc", has_flags=True)
    require(
        re.search(r"not checked: the load at \S+loads\.c:\d+ .* polling", outcome.stderr), "polls go unsaid", outcome
    )
    advice = r"local_flush\)\n.*\n +missing: MPI_Win_flush or an unlock .*, before rank 0 lets rank 2 go on"
    require(re.search(advice, outcome.stderr), "the local flush is not named as the fault", outcome)


@check("shm two-hosts")
def races_are_found_with_the_flags_of_clang(setting: Setting) -> None:
    require_kinds(setting, "clang-14", has_flags=True)


@check("shm two-hosts")
def races_are_found_in_fortran(setting: Setting) -> None:
    source = KINDS / "kinds.f90"
    for has_flags in False, True:
        require_races(setting, [build("gfortran", has_flags, source)], [source], has_flags)


@check("shm two-hosts")
def races_are_found_in_python(setting: Setting) -> None:
    source = KINDS / "kinds.py"
    python = subprocess.check_output([ROOT / "examples/python/environment"], text=True).strip()
    libraries = ":".join(output_of("mpicc", "--showme:libdirs").split())
    require_races(setting, ["env", f"LD_LIBRARY_PATH={libraries}", python, str(source)], [source], has_flags=False)


@check("shm")
def races_can_be_suppressed(setting: Setting) -> None:
    program = build("gcc", False, KINDS / "main.c", *WITHOUT_THREADS)
    first, *others = marked_pairs([KINDS / "buffers.c"], has_flags=False)
    with scratch_directory() as scratch:
        files = {name: scratch / name for name in ("some", "rest", "bad")}
        files["some"].write_text(
            f"# known\r\nraces/o*.c\r\na_flag_is_polled_by_loads\r\n{first[1]} & {first[0]}\r\n", encoding="utf-16"
        )
        files["rest"].write_text("buffers.c")
        files["bad"].write_text("buffers.c\nbuffers.c:twelve\n")
        outcome = run_checked(setting, [f"--suppress={files['some']}", program])
        require(outcome.status == FOUND and found_pairs(outcome) == others, "the wrong ones were left", outcome)
        outcome = run_checked(setting, ["--suppress", str(files["some"]), "--suppress", str(files["rest"]), program])
        require(
            outcome.status == 0 and re.search(r"0 findings .*, and \d+ suppressed", outcome.stderr), "some", outcome
        )
        outcome = run_checked(setting, [f"--suppress={files['bad']}", program], ranks=1)
        require(outcome.status == 1 and "bad: line 2: 'buffers.c:twelve'" in outcome.stderr, "a bad rule", outcome)


@check("shm")
def races_are_told_before_an_abort_and_no_check_is_no_pass(setting: Setting) -> None:
    source = KINDS / "abort.c"
    outcome = run_checked(setting, [build("gcc", False, KINDS / "main.c", source)])
    require(outcome.status == 3 and found_pairs(outcome) == marked_pairs([source], False), "not told", outcome)
    outcome = run_checked(setting, ["true"], ranks=1)
    require(outcome.status == UNCHECKED and "nothing was checked" in outcome.stderr, "it passed", outcome)
