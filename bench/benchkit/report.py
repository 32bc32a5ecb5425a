"""Writes results files into bench/results/tables.md, between its markers, and draws the chart.

The files come from the other subcommands. Where two hold the same figure, the later one counts, so a file that
repeats a case should repeat it for every contender. A section for which they hold nothing stays as it is.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from . import chart, tables
from .benchmark import Benchmark
from .hosts import ROOT
from .results import Results


def with_section(page: str, name: str, content: str) -> str:
    before, begin, rest = page.partition(f"<!-- begin {name} -->\n")
    _, end, after = rest.partition(f"<!-- end {name} -->")
    if not end:
        sys.exit(f"the page lacks the markers of the section '{name}'")
    return f"{before}{begin}\n{content}\n\n{end}{after}"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON")
    page_help = "the page to change; chart.svg lies beside it"
    parser.add_argument("--page", type=Path, default=ROOT / "bench" / "results" / "tables.md", help=page_help)


def run(benchmark: Benchmark) -> None:
    args, results = benchmark.args, Results()
    for file in args.files:
        try:
            results.update_from(file)
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            sys.exit(f"{file} is not a results file: {error!r}")
    sections = tables.sections(results)
    if core := results.group("core"):
        sections.setdefault("failures", "No failure was recorded.")
        args.page.with_name("chart.svg").write_text(chart.draw(core), encoding="utf-8")
    page = args.page.read_text(encoding="utf-8")
    for name, content in sections.items():
        page = with_section(page, name, content)
    args.page.write_text(page, encoding="utf-8")
    print("sections written:", ", ".join(sections))
