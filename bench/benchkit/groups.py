"""What is measured: the groups of cases, and the settings that each runs in."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from .hosts import TCP

CORE_CASES = (
    *("put_8", "get_8", "acc_8", "fetch_add", "cas", "rget_8", "put_burst", "acc_burst"),
    *("put_8k", "get_8k", "acc_8k", "get_acc_8k", "put_1m", "get_1m", "acc_1m"),
    *("put_strided", "get_strided", "acc_tile", "lock_put", "lock_get", "fence_put", "pscw_put", "win_allocate"),
)
SMALL_CASES = (*CORE_CASES[:8], "lock_put", "lock_get")
TARGET_KINDS = ("targets_put", "targets_lock")
NODE_CASES = (
    *("fence_empty", "fence_halo_8", "fence_halo_32k", "fence_column", "all_to_all_8", "all_to_all_8k"),
    *("pscw_halo_8", "pscw_halo_32k", "lock_all_put", "hot_shared_lock", "hot_exclusive_lock", "random_exclusive_lock"),
    *("hot_counter", "random_fetch_add", "random_updates", "random_gets", "random_get_8k", "random_tiles", "hot_tiles"),
    *("win_allocate", "win_create"),
)
MOST_NODE_RANKS = 256
PATTERN_CASES = ("random_update", "many_gets", "halo_3d", "idle_flush", "idle_flush_all")
CONTENTION_CASES = ("one_counter", "one_lock")
SWEEP_OPERATIONS = ("put", "get", "acc")
SWEEP_SIZES = tuple(1 << power for power in range(3, 25))
SWEEP_CASES = tuple(f"{operation}_{size}" for operation in SWEEP_OPERATIONS for size in SWEEP_SIZES)
MEMORY_LIMITS = ("atomic", "hand_over", "sum_8192", "sum_32768", "sum_1048576", *(f"memcpy_{n}" for n in SWEEP_SIZES))
UCX_LIMITS = ("round_trip_8", "round_trip_512", "round_trip_8192", "round_trip_32768", "stream_1048576")
SLEEP_CASE = "asleep_3"
LATENESS_MICROSECONDS = (0, 10, 100, 1000)
LATE_KINDS = ("fence_block", "fence_column", "flush_block", "flush_column")
LATE_CASES = tuple(f"{kind}_{lateness}" for kind in LATE_KINDS for lateness in LATENESS_MICROSECONDS)
COMPUTING_KINDS = (
    *("put_8", "get_8", "fetch_add", "acc_burst", "acc_8k", "put_1m"),
    *("put_strided", "get_strided", "lock_put"),
)
COMPUTING_CASES = tuple(f"computing_{case}" for case in COMPUTING_KINDS)
EPOCH_KINDS = ("put_fence", "put_pscw", "get_fence", "get_pscw")
EPOCH_CASES = tuple(f"{kind}_{size}" for kind in EPOCH_KINDS for size in (1 << 12, 1 << 16, 1 << 20))
ALLOCATION_CASES = ("alloc_mem_1024", "alloc_mem_1048576", "window_512", "malloc_512")

BUSY_GROUPS = ("late", "computing", "both-ways", "epochs")
GROUPS_BESIDE_ALL_PEERS = ("core", "lone-thread", "two-targets", "node", *BUSY_GROUPS)
GROUPS_OF_OURS_ALONE = ("mpi-memory", "no-thread")
GROUPS = (
    *GROUPS_BESIDE_ALL_PEERS,
    *GROUPS_OF_OURS_ALONE,
    *("allocation", "limits", "sweep", "patterns", "contention", "threads", "sleeping"),
)
FLAVORS = ("allocate", "create", "dynamic")
BUILD_FLAGS = {
    "gpu": ("-ldl",),
    "threads": ("-pthread",),
    "memory_limits": ("-O3", "-march=native"),
    "ucx_limits": ("-lucp", "-lucs"),
}


@dataclass(frozen=True)
class Setting:
    name: str
    flavor: str
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One program in one setting, which every contender of its group runs."""

    group: str
    program: str
    setting: Setting
    cases: tuple[str, ...]
    rounds: int = 5
    ranks: int = 2
    binding: str = ""  # "core" or "none", or empty for the default
    program_arguments: tuple[str, ...] = ()  # they come before the cases

    @property
    def label(self) -> str:
        """The name of the trial's table within its group."""
        return f"{self.setting.name}, {self.ranks} ranks" if self.group == "node" else self.setting.name


ALLOCATE, CREATE, DYNAMIC = (Setting(f"shm-{flavor}", flavor) for flavor in FLAVORS)
OVER_TCP = Setting("tcp", "create", TCP)
LOCAL_SETTINGS = (ALLOCATE, CREATE, DYNAMIC, OVER_TCP)
CLUSTER_SETTINGS = tuple(Setting(f"cluster-{flavor}", flavor) for flavor in FLAVORS)
NO_THREAD = {"OMPI_MCA_osc_ucx_async_progress": "false"}
NO_CROSS_MEMORY = {"OMPI_MCA_osc_ucx_cross_memory": "false"}


def variant(setting: Setting, name: str, environment: Mapping[str, str]) -> Setting:
    return Setting(name, setting.flavor, {**setting.environment, **environment})


def common_trials(settings: tuple[Setting, ...]) -> Iterator[Trial]:
    for setting in settings:
        yield Trial("core", "rmabench", setting, CORE_CASES)
        yield Trial("patterns", "patterns", setting, PATTERN_CASES)
        yield Trial("contention", "contention", setting, CONTENTION_CASES, ranks=4)
        if setting.flavor != "dynamic":
            yield Trial("sweep", "rmabench", setting, SWEEP_CASES, program_arguments=("sweep",))
            yield Trial("late", "late", setting, LATE_CASES)
            yield Trial("computing", "rmabench", setting, COMPUTING_CASES)
            yield Trial("both-ways", "epochs", setting, tuple(f"both_{case}" for case in EPOCH_CASES))
            yield Trial("epochs", "epochs", setting, EPOCH_CASES)


def thread_trial(setting: Setting, prefix: str = "threads") -> Trial:
    return Trial("threads", "threads", setting, (f"{prefix}_1", f"{prefix}_2"), binding="none")


def sleeping_trial(setting: Setting) -> Trial:
    return Trial("sleeping", "sleeping", setting, (SLEEP_CASE,), rounds=1)


def local_trials(node_ranks: int) -> Iterator[Trial]:
    yield from common_trials(LOCAL_SETTINGS)
    yield Trial("lone-thread", "rmabench", ALLOCATE, SMALL_CASES, program_arguments=("multiple",))
    target_cases = tuple(f"{kind}_{threads}" for kind in TARGET_KINDS for threads in (1, 2))
    yield Trial("two-targets", "threads", ALLOCATE, target_cases, ranks=3, binding="none")
    for setting in (ALLOCATE, CREATE):
        yield Trial("node", "node", setting, NODE_CASES, ranks=node_ranks, binding="core")
    for flavor in ("allocate", "mpi-create", "mpi-dynamic"):
        yield Trial("mpi-memory", "rmabench", Setting(flavor, flavor), CORE_CASES)
    for setting in (CREATE, OVER_TCP):
        yield Trial("no-thread", "rmabench", setting, CORE_CASES)
        yield Trial("no-thread", "rmabench", variant(setting, f"{setting.name}-off", NO_THREAD), CORE_CASES)
    yield Trial("allocation", "allocation", ALLOCATE, ALLOCATION_CASES)
    yield Trial("limits", "memory_limits", replace(ALLOCATE, name="shm"), MEMORY_LIMITS)
    yield Trial("limits", "ucx_limits", OVER_TCP, UCX_LIMITS)

    # Two threads and a polling target are three spinners, and Open MPI counts only the two ranks.
    crowded = {"OMPI_MCA_mpi_yield_when_idle": "1"} if len(os.sched_getaffinity(0)) < 3 else {}
    yield thread_trial(replace(ALLOCATE, name="mapped"), "threads_alone")
    yield thread_trial(variant(CREATE, "ring", crowded))
    yield thread_trial(variant(OVER_TCP, "message", crowded))
    yield thread_trial(variant(CREATE, "rdma", {**crowded, "OMPI_MCA_osc_ucx_route": "rdma"}))

    for setting in (ALLOCATE, CREATE, DYNAMIC, variant(CREATE, "shm-create-no-cma", NO_CROSS_MEMORY), OVER_TCP):
        yield sleeping_trial(setting)


def cluster_trials() -> Iterator[Trial]:
    """No transport or route is forced: UCX and the component choose, as they do for an application."""
    created = CLUSTER_SETTINGS[FLAVORS.index("create")]
    yield from common_trials(CLUSTER_SETTINGS)
    yield Trial("limits", "ucx_limits", replace(created, name="cluster"), UCX_LIMITS)
    yield thread_trial(created)
    yield sleeping_trial(created)
