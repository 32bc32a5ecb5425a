"""The results file: {"KEY": {"times": {CONTENDER: {CASE: NANOSECONDS}}, "failures": {CONTENDER: {CASE: WHY}}}}.

KEY is a setting for the core cases, and GROUP/SETTING for the rest. The key "about" describes the machine.
"""

from __future__ import annotations

import json
import math
import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .hosts import OURS, STOCK_PREFIX, Contender

ABOUT = "about"
WHOLE_JOB = "job"  # stands for the case in a failure that may come after the last one


@dataclass(frozen=True)
class Row:
    """One case. A missing time is NaN, and so is every ratio made from it. Above 1, the component is faster."""

    case: str
    ours: float
    stock: float
    best: float
    best_name: str

    @property
    def x_stock(self) -> float:
        return self.stock / self.ours

    @property
    def x_best(self) -> float:
        return self.best / self.ours


@dataclass
class Table:
    times: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)

    def record(self, contender: str, case: str, ns: float) -> None:
        """Keeps the best of the rounds."""
        best = self.times.setdefault(contender, {})
        best[case] = min(ns, best.get(case, ns))

    def fail(self, contender: str, case: str, why: str) -> None:
        """A peer keeps the time of an earlier round; the component does not."""
        self.failures.setdefault(contender, {})[case] = why
        if contender == OURS:
            self.times.get(OURS, {}).pop(case, None)

    def has_failed(self, contender: str, case: str) -> bool:
        return case in self.failures.get(contender, {})

    def time(self, contender: str, case: str) -> float:
        return self.times.get(contender, {}).get(case, math.nan)

    def fastest(self, case: str, prefix: str = "") -> tuple[float, str]:
        """The time and name of the fastest peer whose name starts with `prefix`."""
        peers = [name for name, cases in self.times.items() if name != OURS and case in cases]
        return min(((self.time(name, case), name) for name in peers if name.startswith(prefix)), default=(math.nan, ""))

    def row(self, case: str) -> Row:
        stock, _ = self.fastest(case, STOCK_PREFIX)
        return Row(case, self.time(OURS, case), stock, *self.fastest(case))

    def rows(self) -> list[Row]:
        fullest_first = sorted(self.times.values(), key=len, reverse=True)
        cases = [case for listed in fullest_first for case in listed] + list(self.failures.get(OURS, {}))
        return [self.row(case) for case in dict.fromkeys(cases) if case != WHOLE_JOB]


@dataclass
class Results:
    tables: dict[str, Table] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)

    def group(self, name: str) -> dict[str, Table]:
        """The tables of one group, by setting."""
        keys = {key: key.rpartition("/") for key in self.tables}
        return {part[2]: self.tables[key] for key, part in keys.items() if (part[0] or "core") == name}

    def table(self, group: str, setting: str) -> Table:
        return self.tables.setdefault(setting if group == "core" else f"{group}/{setting}", Table())

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        tables = {key: asdict(table) for key, table in self.tables.items()}
        path.write_text(json.dumps({ABOUT: self.about, **tables}, indent=1) + "\n")

    def update_from(self, path: Path) -> None:
        """Where the file has a contender's time or failure for a case, it replaces what was known."""
        content = json.loads(path.read_text())
        self.about.update(content.pop(ABOUT, {}))
        for key, saved in content.items():
            table = self.tables.setdefault(key, Table())
            for contender, failures in saved.get("failures", {}).items():
                for case, why in failures.items():
                    table.fail(contender, case, why)
            for contender, times in saved["times"].items():
                table.times.setdefault(contender, {}).update(times)

    def describe(self, contenders: Sequence[Contender]) -> None:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        self.about["processor"] = f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs"
        self.about["kernel"] = f"{platform.system()} {platform.release()}"
        for peer in contenders:
            if peer.version:
                library = "MPICH" if peer.name == "mpich" else f"Open MPI {peer.name.partition('-')[2]}"
                self.about[library] = peer.version


def geometric_mean(ratios: Iterable[float]) -> float:
    known = [ratio for ratio in ratios if not math.isnan(ratio)]
    return statistics.geometric_mean(known) if known else math.nan
