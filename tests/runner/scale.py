"""Costs per rank in jobs of growing size, as a table."""

from .checks import check, require, require_quiet_success
from .job import program, run_job
from .settings import Setting, mca

COLUMNS = ["ranks", "collectives per creation", "empty fence", "fence", "lock_all", "endpoints", "bytes per window"]
BYTES_PER_PEER = 64
KERNEL_MAPPINGS = 65530
MONITORING = mca(pml="ob1,monitoring", pml_monitoring_enable=1)


@check("tcp shm", slow=True)
def scale(setting: Setting) -> None:
    print(f"\n{setting.name}: messages that the busiest rank sends, with one target touched\n")
    print(f"| {' | '.join(COLUMNS)} |\n|{'---:|' * len(COLUMNS)}")
    window_bytes = {}
    for ranks in (4, 16, 32):
        exact_counts = MONITORING | mca(osc_ucx_async_progress="false")
        outcome = run_job(setting, ranks, [program(), "scale.costs"], exact_counts, seconds=300)
        require_quiet_success(outcome)
        figures = outcome.reports("note")[0][1].split()
        window_bytes[ranks] = int(figures[-1])
        print(f"| {ranks} | {' | '.join(figures)} |", flush=True)
    slope = (window_bytes[32] - window_bytes[16]) / 16
    print(f"\nEach further peer costs {slope:.0f} bytes per window.\n")
    if setting.name == "tcp":
        require(slope <= BYTES_PER_PEER, f"an untouched peer costs more than {BYTES_PER_PEER} bytes", outcome)


@check("shm", slow=True)
def mappings(setting: Setting) -> None:
    added = {}
    for ranks in (4, 16, 32):
        outcome = run_job(setting, ranks, [program(), "footprint.mappings_of_many_windows"], seconds=900)
        require_quiet_success(outcome)
        added[ranks] = int(outcome.reports("note")[0][1].split()[0])
        print(f"{ranks} ranks: 2,000 windows of 4 MiB add {added[ranks]} mappings", flush=True)
    at_128 = added[32] + (128 - 32) * (added[32] - added[16]) // 16
    print(f"At that slope, 128 ranks need {at_128} of the {KERNEL_MAPPINGS} that Linux allows by default.")
    require(at_128 <= KERNEL_MAPPINGS // 2, "128 ranks would take over half of the mappings", outcome)
