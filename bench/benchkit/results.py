"""The results file, and the ratios that are made from it.

The file is {KEY: TABLE}. KEY is a setting for the core cases, and GROUP/SETTING for the rest; the key "about" describes
the machine. A table has "rounds": {CONTENDER: {CASE: [NANOSECONDS, ...]}}, "times", which has the median in place of
each list, and "failures": {CONTENDER: {CASE: WHY}}.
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

from .hosts import COMMIT_PREFIX, OURS, STOCK_PREFIX, Contender, is_component

ABOUT = "about"
WHOLE_JOB = "job"  # stands for the case in a failure that may come after the last one


@dataclass(frozen=True)
class Ratio:
    """One time over another, in each round that has both. Times of different rounds are never compared."""

    rounds: Sequence[float]

    @staticmethod
    def of(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
        return Ratio([one / other for one, other in zip(numerators, denominators)])

    @staticmethod
    def mean(ratios: Iterable[Ratio]) -> Ratio:
        """The geometric mean in each round. A ratio counts with its median in the rounds that it lacks."""
        known = [ratio for ratio in ratios if ratio.rounds]
        count = max((len(ratio.rounds) for ratio in known), default=0)
        padded = ([*ratio.rounds, *[ratio.median] * (count - len(ratio.rounds))] for ratio in known)
        return Ratio([statistics.geometric_mean(one_round) for one_round in zip(*padded)])

    @property
    def median(self) -> float:
        return statistics.median(self.rounds) if self.rounds else math.nan


@dataclass(frozen=True)
class Row:
    """One case, with median times. A missing time is NaN. At a ratio above 1, the component is faster."""

    case: str
    ours: float
    stock: float
    best: float
    best_name: str
    x_stock: Ratio
    x_best: Ratio


@dataclass
class Table:
    """A contender that leaves a case out never runs it again, so the Nth figure of every list is from round N."""

    times: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)
    rounds: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def record(self, contender: str, case: str, ns: float) -> None:
        self.set_rounds(contender, case, [*self.rounds_of(contender, case), ns])

    def set_rounds(self, contender: str, case: str, figures: list[float]) -> None:
        self.rounds.setdefault(contender, {})[case] = figures
        self.times.setdefault(contender, {})[case] = statistics.median(figures)

    def rounds_of(self, contender: str, case: str) -> list[float]:
        return self.rounds.get(contender, {}).get(case, [])

    def fail(self, contender: str, case: str, why: str) -> None:
        """A peer keeps the times of earlier rounds; the component does not."""
        self.failures.setdefault(contender, {})[case] = why
        if contender == OURS:
            self.times.get(OURS, {}).pop(case, None)
            self.rounds.get(OURS, {}).pop(case, None)

    def has_failed(self, contender: str, case: str) -> bool:
        return case in self.failures.get(contender, {})

    def time(self, contender: str, case: str) -> float:
        return self.times.get(contender, {}).get(case, math.nan)

    def speedup(self, over: str, case: str) -> Ratio:
        return Ratio.of(self.rounds_of(over, case), self.rounds_of(OURS, case))

    def commits(self) -> list[str]:
        return [name for name in self.times if name.startswith(COMMIT_PREFIX)]

    def fastest(self, case: str, prefix: str = "") -> tuple[float, str]:
        """The best median, and its peer, among those whose names start with `prefix` and that were not dropped."""
        peers = [name for name in self.times if name.startswith(prefix) and not is_component(name)]
        counts = {name: len(self.rounds_of(name, case)) for name in peers if case in self.times[name]}
        kept = [name for name in counts if counts[name] == max(counts.values()) or self.has_failed(name, case)]
        return min(((self.time(name, case), name) for name in kept), default=(math.nan, ""))

    def row(self, case: str) -> Row:
        (stock, stock_name), (best, best_name) = self.fastest(case, STOCK_PREFIX), self.fastest(case)
        speedups = self.speedup(stock_name, case), self.speedup(best_name, case)
        return Row(case, self.time(OURS, case), stock, best, best_name, *speedups)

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
        """Where the file has a contender's time or failure for a case, it replaces what was known.

        A file from before the rounds were kept counts as one round.
        """
        content = json.loads(path.read_text())
        self.about.update(content.pop(ABOUT, {}))
        for key, saved in content.items():
            table = self.tables.setdefault(key, Table())
            for contender, failures in saved.get("failures", {}).items():
                for case, why in failures.items():
                    table.fail(contender, case, why)
            for contender, times in saved["times"].items():
                for case, ns in times.items():
                    table.set_rounds(contender, case, saved["rounds"][contender][case] if "rounds" in saved else [ns])

    def describe(self, contenders: Sequence[Contender]) -> None:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        self.about["processor"] = f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs"
        self.about["kernel"] = f"{platform.system()} {platform.release()}"
        for peer in contenders:
            if peer.version:
                library = "MPICH" if peer.name == "mpich" else f"Open MPI {peer.name.partition('-')[2]}"
                self.about[library] = peer.version
