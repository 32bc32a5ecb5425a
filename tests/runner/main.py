"""The command line of tests/run."""

import argparse
import dataclasses
import re
import shlex
import time

from .cases import Case, all_cases, run_cases
from .settings import SETTINGS, Setting
from .tally import Tally, label_of

ALL_RANKS = (1, 2, 3, 4)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/run", description="Runs the MPI tests on the Open MPI that is on PATH.")
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="run only tests whose name matches one of these")
    parser.add_argument("-x", "--exclude", action="append", default=[], metavar="PATTERN", help="leave these out")
    parser.add_argument("-s", "--setting", action="append", choices=SETTINGS, help="default: all but soft-roce")
    parser.add_argument("-n", "--ranks", action="append", type=int, help="job size; the default depends on the setting")
    parser.add_argument("--full", action="store_true", help="1 to 4 ranks in every setting, and five times the iterations")
    parser.add_argument("--under", default="", metavar="COMMAND", help="run each rank under this command")
    parser.add_argument("-l", "--list", action="store_true", help="name the tests and run none")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each test that passes")
    return parser.parse_args()


def wanted(name: str, args: argparse.Namespace) -> bool:
    chosen = not args.patterns or any(re.search(pattern, name) for pattern in args.patterns)
    return chosen and not any(re.search(pattern, name) for pattern in args.exclude)


def run_setting(setting: Setting, cases: list[Case], args: argparse.Namespace, tally: Tally) -> None:
    offered = args.ranks or (ALL_RANKS if args.full else setting.ranks)
    if args.full:
        setting = dataclasses.replace(setting, effort=5 * setting.effort, patience=3 * setting.patience)
    jobs: dict[int, list[Case]] = {}
    for case in cases:
        for ranks in case.job_sizes(offered) if case.suits(setting) else []:
            if not args.ranks or ranks in args.ranks:
                jobs.setdefault(ranks, []).append(case)
    for ranks, group in sorted(jobs.items()):
        if args.list:
            print("\n".join(label_of(case.name, setting.name, ranks) for case in group))
            continue
        start = time.monotonic()
        run_cases(group, setting, ranks, shlex.split(args.under), tally)
        print(f"ran  {len(group)} cases, {setting.name}, {ranks} ranks, {time.monotonic() - start:.1f} s", flush=True)


def main() -> int:
    args = parse_arguments()
    tally = Tally(args.verbose)
    cases = [case for case in all_cases() if not case.scripted and wanted(case.name, args)]
    if not args.full and not args.patterns:
        cases = [case for case in cases if not case.slow]
    for name in args.setting or [name for name, setting in SETTINGS.items() if setting.by_default]:
        run_setting(SETTINGS[name], cases, args, tally)
    return 0 if args.list else tally.close()
