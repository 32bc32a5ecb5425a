"""The command line of tests/run."""

import argparse
import os
import re
import subprocess
import time
from dataclasses import replace

from . import habits, races, reports, scale, stalls, valgrind  # noqa: F401 (they register their checks)
from .cases import all_cases, run_cases
from .checks import CHECKS, Check, CheckFailed
from .job import ROOT, is_possible
from .sample import sample
from .settings import SETTINGS, Setting
from .tally import Tally, label_of

ALL_RANKS = (1, 2, 3, 4)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run", description="Runs the MPI tests on the Open MPI on PATH.")
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="run the tests that these regular expressions find, slow ones too")
    add("-x", "--exclude", action="append", default=[], metavar="PATTERN", help="leave these out")
    add("-s", "--setting", action="append", choices=SETTINGS, help="default: all but soft-roce")
    add("-n", "--ranks", action="append", type=int, help="job size; the default depends on the setting")
    add_extent = parser.add_mutually_exclusive_group().add_argument
    add_extent("--sample", action="store_true", help="each case once in each setting; flavors and job sizes take turns")
    add_extent(
        "--full", action="store_true", help="the slow tests too, on 1 to 4 ranks, with five times the iterations"
    )
    add("--seed", type=int, help="for the property test and the soak")
    add("--soak", type=int, metavar="SECONDS", help="run only the soak, this long; default: two-hosts, 4 ranks")
    add("-l", "--list", action="store_true", help="name the tests and run none")
    add("-v", "--verbose", action="store_true", help="print each test that passes")
    args = parser.parse_args()
    for pattern in (*args.patterns, *args.exclude):
        try:
            re.compile(pattern)
        except re.error as error:
            parser.error(f"'{pattern}' is no regular expression: {error}")
    if args.seed is not None:
        os.environ["TEST_SEED"] = str(args.seed)
    if args.soak:
        os.environ["TEST_SOAK_SECONDS"] = str(args.soak)
        args.patterns, args.setting, args.ranks = ["^soak"], args.setting or ["two-hosts"], args.ranks or [4]
    return args


def wanted(name: str, slow: bool, args: argparse.Namespace) -> bool:
    chosen = any(re.search(pattern, name) for pattern in args.patterns) if args.patterns else args.full or not slow
    return chosen and not any(re.search(pattern, name) for pattern in args.exclude)


def run_program(setting: Setting, args: argparse.Namespace, tally: Tally) -> None:
    cases = [case for case in all_cases() if case.suits(setting) and wanted(case.name, case.is_slow(setting), args)]
    offered = args.ranks or (ALL_RANKS if args.full and not setting.only else setting.ranks)
    if args.full:
        setting = replace(setting, effort=5 * setting.effort, patience=3 * setting.patience)
    for ranks in args.ranks or ALL_RANKS:
        group = [case for case in cases if ranks in case.job_sizes(offered)]
        if args.sample:
            group = [case for case in group if (case.name, setting.name, ranks) in sample()]
        if args.list:
            print("".join(label_of(case.name, setting.name, ranks) + "\n" for case in group), end="")
        elif group:
            start = time.monotonic()
            run_cases(group, setting, ranks, tally)
            print(
                f"ran  {len(group)} cases: -s {setting.name} -n {ranks} ({time.monotonic() - start:.1f} s)", flush=True
            )


def run_check(check: Check, setting: Setting, args: argparse.Namespace, tally: Tally) -> None:
    label, start = f"-s {setting.name} {check.name}", time.monotonic()
    if args.list:
        print(label)
    elif check.needs_root and not is_possible(SETTINGS["two-hosts"]):
        tally.skip(label, "needs root and namespaces")
    else:
        try:
            check.run(setting)
            tally.ok(label, time.monotonic() - start)
        except CheckFailed as failure:
            tally.fail(label, str(failure))


def main() -> int:
    args = parse_arguments()
    tally = Tally(args.verbose)
    # Builds the component now, so that no job prints the compiler's messages.
    if not args.list and subprocess.call([ROOT / "scripts/mpirun", "--version"], stdout=subprocess.DEVNULL):
        return 1
    for setting in [SETTINGS[name] for name in args.setting or SETTINGS if args.setting or SETTINGS[name].by_default]:
        if not is_possible(setting):
            tally.skip(f"-s {setting.name}", "needs root and namespaces")
            continue
        run_program(setting, args, tally)
        for check in CHECKS:
            if args.sample and (check.slow or setting.name != check.settings[0]):
                continue
            if setting.name in check.settings and not args.ranks and wanted(check.name, check.slow, args):
                run_check(check, setting, args, tally)
    return 0 if args.list else tally.close()
