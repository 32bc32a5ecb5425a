"""Times transfers between two ranks' GPUs, beside the peers' one-sided calls and beside their send and receive.

It needs NVIDIA's driver and no toolkit. A peer needs an Open MPI that was built for CUDA. Above 1, this component is
faster. bench/programs/gpu.c describes the cases.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import replace

from .benchmark import Benchmark, add_comparison_options
from .groups import Setting, Trial
from .hosts import OURS, ROOT, STOCK_PREFIX, WORK, output_of
from .measure import Placement, run_trial
from .results import Ratio, Table
from .tables import print_columns, with_spread

GROUP = "gpu"
SHAPES = ("8", "8k", "1m", "64m", "1024x8k", "10000x512", "column")
ONE_SIDED = (*(f"{method}_{shape}" for method in ("put", "get", "acc") for shape in SHAPES), "epoch_8k")
OURS_ALONE = ("stream_8k", "copy_64m")
SENT = tuple(f"send_{shape}" for shape in SHAPES)
CUDA_AWARE = {"OMPI_MCA_opal_cuda_support": "1"}
PLACEMENT = Placement(patience=60)


def add_options(parser: argparse.ArgumentParser) -> None:
    what = "run only this component, on the tests' stand-in for a GPU: that checks the program, and times nothing real"
    parser.add_argument("--stand-in", action="store_true", help=what)
    add_comparison_options(parser, "gpu.json", with_mpich=True)


def stand_in() -> Setting:
    directory = WORK / "gpu"
    output_of("make", "--silent", "-C", ROOT / "tests/gpu", f"OUT={directory}")
    path = ":".join(filter(None, [str(directory), os.environ.get("LD_LIBRARY_PATH")]))
    return Setting("stand-in", "create", {"LD_LIBRARY_PATH": path})


def beside(table: Table, case: str, rival: str, contender: str = "") -> str:
    """The ratio of a rival case to ours. The rival is that of the quickest peer, unless a contender is named."""
    theirs, ours = table.rounds_of(contender or table.fastest(rival)[1], rival), table.rounds_of(OURS, case)
    return with_spread(Ratio.of(theirs, ours)) if theirs and ours else "-"


def run(benchmark: Benchmark) -> None:
    args = benchmark.args
    setting = stand_in() if args.stand_in else Setting("device", "create", CUDA_AWARE)
    peers = [] if args.stand_in else [peer for peer in benchmark.peers if not peer.name.startswith("sm-")]
    table = benchmark.results.table(GROUP, setting.name)
    trial = Trial(GROUP, "gpu", setting, ONE_SIDED, rounds=args.rounds or 3)
    run_trial(trial, [benchmark.ours, *peers], PLACEMENT, table)
    run_trial(replace(trial, cases=OURS_ALONE), [benchmark.ours], PLACEMENT, table)
    if senders := [peer for peer in peers if peer.name.startswith(STOCK_PREFIX)]:
        over_ucx = replace(setting, environment={**CUDA_AWARE, "OMPI_MCA_pml": "ucx"})
        run_trial(replace(trial, setting=over_ucx, cases=SENT), senders, PLACEMENT, table)
    puts = {f"put_{shape}": beside(table, f"put_{shape}", f"send_{shape}") for shape in SHAPES}
    copies = {case: beside(table, case, "copy_64m", OURS) for case in ("put_64m", "get_64m", "acc_64m")}
    times = {case: f"{table.time(OURS, case) / 1000:,.1f}" for case in (*ONE_SIDED, *OURS_ALONE)}
    columns = {"ours, us": times, "best peer / ours": {case: beside(table, case, case) for case in ONE_SIDED}}
    columns |= {"send / ours": puts, "the driver's copy / ours": copies}
    print_columns(setting.name, columns | {"epoch / ours": {"stream_8k": beside(table, "stream_8k", "epoch_8k", OURS)}})
