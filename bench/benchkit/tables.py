"""Turns results into Markdown tables, which also read well in a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from .groups import BUSY_GROUPS, SLEEP_CASE, SWEEP_OPERATIONS, SWEEP_SIZES, TARGET_KINDS
from .hosts import COMMIT_PREFIX, OURS, STOCK_PREFIX
from .results import WHOLE_JOB, Ratio, Results, Row, Table

LIMIT = "limit"  # the contender under which physical limits are kept
FALLS_SHORT = 0.9
PAYLOADS = {"burst": 512, "8k": 8192, "strided": 8192, "tile": 32768, "1m": 1 << 20}
PEER_HEADER = ("case", "ours, ns", "stock, ns", "best peer, ns", "best peer", "x stock", "x best")
MEANS_HEADER = ("x stock, geometric mean", "x best, geometric mean", "lowest x best", f"under {FALLS_SHORT}")
COMPARISONS = (
    ("created over `MPI_Alloc_mem`, against allocated", "mpi-memory", "mpi-create", "allocate"),
    ("attached from `MPI_Alloc_mem`, against allocated", "mpi-memory", "mpi-dynamic", "allocate"),
    ("with the helper threads, against without: shm-create", "no-thread", "shm-create", "shm-create-off"),
    ("with the helper threads, against without: tcp", "no-thread", "tcp", "tcp-off"),
)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is aligned left and the rest right. No rows give no table."""
    lines = [header, *rows]
    if len(lines) == 1:
        return ""
    widths = [max(3, *(len(line[column]) for line in lines)) for column in range(len(header))]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = [[line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in (header, rule, *lines[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def print_columns(title: str, columns: Mapping[str, Mapping[str, str]]) -> None:
    """Prints a table whose columns are given by their headings, and their cells by the names of the rows."""
    names = dict.fromkeys(name for column in columns.values() for name in column)
    lines = ([name, *(column.get(name, "-") for column in columns.values())] for name in names)
    print(markdown([title, *columns], lines), end="\n\n", flush=True)


def number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def spread(value: Ratio) -> str:
    """The lowest and highest round, to follow a median. One round has no spread."""
    return f" ({number(min(value.rounds))}–{number(max(value.rounds))})" if len(value.rounds) > 1 else ""


def with_spread(value: Ratio) -> str:
    return number(value.median) + spread(value)


def marked(speedup: float) -> str:
    return f"**{number(speedup)}**" if speedup < FALLS_SHORT else number(speedup)


def ratio(speedup: Ratio) -> str:
    return marked(speedup.median) + spread(speedup)


def x_commit(commit: str) -> str:
    return f"x {commit.removeprefix(COMMIT_PREFIX)}"


def size_label(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB" if size >= 1 << 10 else f"{size} B"


def limit_of(setting: str, case: str) -> tuple[str, int]:
    """The case of the limits group that bounds a core case, and how many of it one operation needs."""
    size = PAYLOADS.get(case.rpartition("_")[2], 8)
    if case == "win_allocate":
        return "", 0
    if not setting.startswith("shm-"):
        return (f"stream_{size}" if size == PAYLOADS["1m"] else f"round_trip_{size}"), 1
    if size >= PAYLOADS["8k"]:
        return (f"sum_{size}" if "acc" in case else f"memcpy_{size}"), 1
    if setting != "shm-allocate" or case in ("fence_put", "pscw_put"):
        return "hand_over", 1 if case == "fence_put" else 2
    if case in ("acc_8", "fetch_add", "cas", "lock_put", "lock_get"):
        return "atomic", 1
    return f"memcpy_{size}", 1


def limit_cells(results: Results, setting: str, row: Row) -> list[str]:
    case, count = limit_of(setting, row.case)
    ns = count * results.group("limits").get(setting.partition("-")[0], Table()).time(LIMIT, case)
    return [case if count < 2 else f"{count} {case}", number(ns), number(row.ours / ns)]


def peer_header(table: Table) -> list[str]:
    return [*PEER_HEADER, *map(x_commit, table.commits())]


def peer_cells(table: Table, row: Row) -> list[str]:
    times = [number(row.ours), number(row.stock), number(row.best)]
    speedups = [row.x_stock, row.x_best, *(table.speedup(commit, row.case) for commit in table.commits())]
    return [row.case, *times, row.best_name, *map(ratio, speedups)]


def beside_peers(tables: Mapping[str, Table]) -> str:
    return "\n\n".join(
        f"### {label}\n\n{markdown(peer_header(table), (peer_cells(table, row) for row in table.rows()))}"
        for label, table in tables.items()
    )


def shortfalls(speedups: Mapping[str, Ratio]) -> list[str]:
    """The lowest case, and how many fall short."""
    medians = {case: speedup.median for case, speedup in speedups.items() if speedup.rounds}
    if not medians:
        return ["-", "-"]
    worst = min(medians, key=medians.__getitem__)
    short = sum(median < FALLS_SHORT for median in medians.values())
    return [f"{worst}, {number(medians[worst])}", f"{short} of {len(medians)}"]


def means(title: str, tables: Mapping[str, Table]) -> str:
    """One line for each table in which a peer has a figure."""
    earlier = list(dict.fromkeys(commit for table in tables.values() for commit in table.commits()))
    lines = []
    for label, table in tables.items():
        if rows := [row for row in table.rows() if row.x_best.rounds]:
            peers = [Ratio.mean(row.x_stock for row in rows), Ratio.mean(row.x_best for row in rows)]
            own = [Ratio.mean(table.speedup(commit, row.case) for row in table.rows()) for commit in earlier]
            short = shortfalls({row.case: row.x_best for row in rows})
            lines.append([label, *map(with_spread, peers), *short, *map(with_spread, own)])
    return markdown([title, *MEANS_HEADER, *(f"{x_commit(commit)}, geometric mean" for commit in earlier)], lines)


def tables_of(results: Results, *groups: str) -> dict[str, Table]:
    return {f"{group}, {setting}": table for group in groups for setting, table in results.group(group).items()}


def summary(results: Results) -> str:
    return means("setting", results.group("core"))


def busy_summary(results: Results) -> str:
    return means("group and setting", tables_of(results, *BUSY_GROUPS))


def busy(results: Results) -> str:
    return beside_peers(tables_of(results, *BUSY_GROUPS))


def node_summary(results: Results) -> str:
    return means("setting", results.group("node"))


def node(results: Results) -> str:
    return beside_peers(tables_of(results, "node"))


def lone_thread_summary(results: Results) -> str:
    return means("setting", results.group("lone-thread"))


def lone_thread(results: Results) -> str:
    return beside_peers(tables_of(results, "lone-thread"))


def scaling(table: Table, contender: str, kind: str) -> Ratio:
    """The rate of two threads over that of one."""
    return Ratio.of(table.rounds_of(contender, f"{kind}_1"), table.rounds_of(contender, f"{kind}_2"))


def two_targets(results: Results) -> str:
    parts = []
    for table in results.group("two-targets").values():
        lines = ([name, *(with_spread(scaling(table, name, kind)) for kind in TARGET_KINDS)] for name in table.times)
        parts.append(markdown(["2 threads over 1", *TARGET_KINDS], lines))
        parts.append(markdown(peer_header(table), (peer_cells(table, row) for row in table.rows())))
    return "\n\n".join(parts)


def commits(results: Results) -> str:
    """Every table that has an earlier commit, whatever its group."""
    lines = []
    for key, table in results.tables.items():
        for commit in table.commits():
            speedups = {row.case: table.speedup(commit, row.case) for row in table.rows()}
            lines.append([key, x_commit(commit), ratio(Ratio.mean(speedups.values())), *shortfalls(speedups)])
    return markdown(["setting", "ratio", "geometric mean", "lowest", f"under {FALLS_SHORT}"], lines)


def costs(results: Results) -> str:
    """The component beside itself: one setting's time over another's."""
    lines = []
    for label, group, setting, baseline in COMPARISONS:
        one, other = (results.group(group).get(name, Table()) for name in (setting, baseline))
        shared = [case for case in one.times.get(OURS, {}) if other.rounds_of(OURS, case)]
        if ratios := {case: Ratio.of(one.rounds_of(OURS, case), other.rounds_of(OURS, case)) for case in shared}:
            worst = max(ratios, key=lambda case: ratios[case].median)
            lines.append([label, with_spread(Ratio.mean(ratios.values())), f"{worst}, {with_spread(ratios[worst])}"])
    return markdown(["the core cases", "time, geometric mean", "highest"], lines)


def allocation(results: Results) -> str:
    rows = [row for table in results.group("allocation").values() for row in table.rows()]
    lines = [[row.case, number(row.ours), number(row.stock), ratio(row.x_stock)] for row in rows]
    return markdown(["case", "ours, ns", "stock, ns", "x stock"], lines)


def core(results: Results) -> str:
    with_limits = bool(results.group("limits"))
    parts = []
    for setting, table in results.group("core").items():
        header = [*peer_header(table), *(["limit", "limit, ns", "ours / limit"] if with_limits else [])]
        lines = [
            [*peer_cells(table, row), *(limit_cells(results, setting, row) if with_limits else [])]
            for row in table.rows()
        ]
        parts.append(f"### {setting}\n\n{markdown(header, lines)}")
    return "\n\n".join(parts)


def limits(results: Results) -> str:
    """The sizes of memcpy are in the sweep's table."""
    lines = [
        [case, setting, number(ns)]
        for setting, table in results.group("limits").items()
        for case, ns in table.times.get(LIMIT, {}).items()
        if not case.startswith("memcpy_")
    ]
    return markdown(["limit", "setting", "ns"], lines)


def worst_steps(table: Table, contender: str, operation: str) -> list[str]:
    """From one size to twice that size: the largest step in time, the largest within the caches, and the lowest."""
    times = {size: table.time(contender, f"{operation}_{size}") for size in SWEEP_SIZES}
    steps = [(times[size] / times[size // 2], size) for size in SWEEP_SIZES[1:]]
    steps = [step for step in steps if not math.isnan(step[0])]
    cached = [step for step in steps if step[1] <= PAYLOADS["1m"]]
    if not cached:
        return ["-"] * 3
    return [f"{factor:.2f} at {size_label(size)}" for factor, size in (max(steps), max(cached), min(steps))]


def sweep_summary(results: Results) -> str:
    lines = []
    for setting, table in results.group("sweep").items():
        stock = next((name for name in table.times if name.startswith(STOCK_PREFIX)), "")
        for operation in SWEEP_OPERATIONS:
            rows = [table.row(f"{operation}_{size}") for size in SWEEP_SIZES]
            ratios = [row.x_stock for row in rows if row.x_stock.rounds]
            speed = [ratio(Ratio.mean(ratios)), ratio(min(ratios, key=lambda each: each.median, default=Ratio([])))]
            steps = [*worst_steps(table, OURS, operation), worst_steps(table, stock, operation)[0]]
            lines.append([f"{setting}, {operation}", *speed, *steps])
    if lines and (memory := results.group("limits").get("shm")):
        lines.append(["memcpy alone", "", "", *worst_steps(memory, LIMIT, "memcpy"), ""])
    header = ["", "x stock, mean", "x stock, lowest", "worst cliff", "worst up to 1 MiB", "lowest step"]
    return markdown([*header, "stock's worst cliff"], lines)


def sweep(results: Results) -> str:
    columns = [
        (f"{setting} {op}", table, op) for setting, table in results.group("sweep").items() for op in SWEEP_OPERATIONS
    ]
    memory = results.group("limits").get("shm", Table())
    lines = []
    for size in SWEEP_SIZES:
        rows = [table.row(f"{operation}_{size}") for _, table, operation in columns]
        cells = [f"{number(row.ours)}; {ratio(row.x_stock)}" for row in rows]
        if not all(math.isnan(row.ours) and math.isnan(row.stock) for row in rows):
            lines.append([size_label(size), *cells, number(memory.time(LIMIT, f"memcpy_{size}"))])
    return markdown(["ns; x stock", *(title for title, _, _ in columns), "memcpy"], lines)


def patterns(results: Results) -> str:
    tables = [*results.group("patterns").items(), *results.group("contention").items()]
    rows = [(setting, row) for setting, table in tables for row in table.rows()]
    lines = [[row.case, setting, number(row.ours), number(row.stock), ratio(row.x_stock)] for setting, row in rows]
    if lines:
        lines.append(["geometric mean", "", "", "", with_spread(Ratio.mean(row.x_stock for _, row in rows))])
    return markdown(["case", "setting", "ours, ns", "stock, ns", "x stock"], lines)


def threads(results: Results) -> str:
    lines = []
    for route, table in results.group("threads").items():
        by_count = {row.case.rpartition("_")[2]: row for row in table.rows()}
        one, two = (by_count.get(count, table.row("")) for count in "12")
        rates = [number(1e3 / ns) for ns in (one.ours, two.ours, one.stock, two.stock)]
        gain = scaling(table, OURS, one.case.rpartition("_")[0])
        lines.append([route, *rates, with_spread(gain), ratio(one.x_stock), ratio(two.x_stock)])
    header = ["million puts/s", "1 thread", "2 threads", "stock, 1", "stock, 2", "2 over 1", "x stock, 1", "x stock, 2"]
    return markdown(header, lines)


def sleeping(results: Results) -> str:
    lines = []
    for setting, table in results.group("sleeping").items():
        row, percent = table.row(SLEEP_CASE), table.time(OURS, "target_cpu") / 1e7
        lines.append([setting, number(row.ours / 1e3), number(row.stock / 1e3), number(percent)])
    return markdown(["setting", "ours, µs", "stock, µs", "target's CPU, % of a core"], lines)


def apps(results: Results) -> str:
    lines = []
    for setting, table in results.group("apps").items():
        for row in table.rows():
            sm, _ = table.fastest(row.case, "sm-")
            times = [number(ns / 1e6) for ns in (row.ours, row.stock, sm, row.best)]
            lines.append([row.case, setting, *times, row.best_name, ratio(row.x_stock), ratio(row.x_best)])
    header = ["application", "setting", "ours, ms", "stock, ms", "osc/sm, ms", "best peer, ms", "best peer"]
    return markdown([*header, "x stock", "x best"], lines)


def instructions(results: Results) -> str:
    columns = (OURS, "budget", "with a GPU", "system calls", "system call budget", "allocations")
    lines = [
        [f"{route}, {case}", *(f"{table.time(column, case):g}".replace("nan", "-") for column in columns)]
        for route, table in results.group("instructions").items()
        for case in table.times["allocations"]
    ]
    header = ["route and call", "instructions", "budget", "beside a GPU", "system calls", "budget", "allocations"]
    return markdown(header, lines)


def failures(results: Results) -> str:
    lines = []
    for key, table in results.tables.items():
        for contender, failed in table.failures.items():
            for why in dict.fromkeys(failed.values()):
                cases = [case for case in failed if failed[case] == why and case != WHOLE_JOB] or ["at exit"]
                lines.append([key, contender, ", ".join(cases) if len(cases) < 4 else f"{len(cases)} cases", why])
    return markdown(["setting", "contender", "cases", "what happened"], lines)


def about(results: Results) -> str:
    facts = {name: value for name, value in results.about.items() if not name.startswith("rounds, ")}
    rounds = [f"{name.partition(', ')[2]} {value}" for name, value in results.about.items() if name not in facts]
    return markdown(["", "this run"], [*facts.items(), *([("rounds", ", ".join(rounds))] if rounds else [])])


def sections(results: Results) -> dict[str, str]:
    """The tables that have rows, by the names of their markers in bench/results/tables.md."""
    makers = (
        *(about, failures, core, busy, allocation, limits, sweep, sweep_summary, patterns, threads, sleeping),
        *(apps, instructions, costs, node, lone_thread, two_targets, commits),
        *(busy_summary, node_summary, lone_thread_summary, summary),
    )
    return {make.__name__: text for make in makers if (text := make(results))}


def as_text(results: Results) -> str:
    return "\n\n".join(f"## {name.replace('_', ' ')}\n\n{text}" for name, text in sections(results).items())
