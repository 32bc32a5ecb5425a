"""The ways to run a job, each of which leads the component down other routes."""

from dataclasses import dataclass, replace


def mca(**parameters: object) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": str(value) for name, value in parameters.items()}


@dataclass(frozen=True)
class Setting:
    name: str
    env: dict[str, str]
    ranks: tuple[int, ...]  # the job sizes of a normal run
    effort: int = 100  # per cent of the usual iteration counts
    patience: int = 1  # multiplies every time limit
    wrapper: tuple[str, ...] = ()  # the job runs under this command, whose path starts at the checkout
    rank_prefix: tuple[str, ...] = ()  # and each rank under this one
    only: str = ""  # a pattern for the cases that run in it
    slow: str = "^$"  # a pattern for the cases that count as slow in it
    needs: tuple[str, ...] = ()  # the setting is skipped where this command fails
    shares_memory: bool = True
    has_gpu: bool = False  # the ranks find the stand-ins of tests/gpu
    by_default: bool = True


LOOPBACK = {"UCX_NET_DEVICES": "lo"} | mca(btl_tcp_if_include="lo", oob_tcp_if_include="lo")
SHM = LOOPBACK | mca(pml="ob1")
TCP = SHM | {"UCX_TLS": "tcp,self"} | mca(btl="tcp,self")
NIC = mca(osc_ucx_route="rdma", osc_ucx_atomic_domain="nic")
PML_UCX = LOOPBACK | mca(pml="ucx", opal_common_ucx_tls="any", opal_common_ucx_devices="any")

NO_SINGLE_COPY = mca(btl_vader_single_copy_mechanism="none", smsc="^cma")
CONFINED = SHM | mca(btl="tcp,self")
# A few cases of each kind, for the settings that are slow or change little.
SAMPLE = r"every_call_at_once|readers_and_writers|each_flush|pscw_on|property|every_wait|expected_route"
THREADS = r"^absent\.|^progress\.|^host\.|fork_and_system"
MPI_MEMORY = rf"({SAMPLE}|^errors\.|^active\.|^dynamic\.).*/(create|dynamic)"
# The nic domain moves each block of a strided target by itself.
MANY_BLOCKS = r"property.large|many_irregular|struct_of_mixed"


def confined(name: str, *prefix: str) -> Setting:
    """One host, with each rank cut off from the others as some container runtime does it."""
    only = rf"{SAMPLE}|^shared\.|^confined\."
    return Setting(name, CONFINED, (2, 3), effort=25, rank_prefix=prefix, only=only, needs=(*prefix, "true"))


TWO_HOSTS = Setting(
    "two-hosts",
    mca(pml="ob1"),
    (2, 4),
    effort=25,
    wrapper=("scripts/two-hosts",),
    needs=("unshare", "--net", "--mount", "true"),
    shares_memory=False,
)
# Nothing is forced: the component sees two InfiniBand adapters on each host, and chooses as it would on a cluster.
ADAPTERS = {"SOFT_NIC_ADAPTERS": "2", "SOFT_NIC_JITTER_NS": "1000", "SOFT_NIC_PCIE_NS": "200000"}
SOFT_NIC = replace(
    TWO_HOSTS,
    name="soft-nic",
    env=TWO_HOSTS.env | {"LD_PRELOAD": "soft_nic.so"} | ADAPTERS,
    slow=MANY_BLOCKS,
)
TWO_ADAPTERS = replace(
    SOFT_NIC,
    name="two-adapters",
    env=SOFT_NIC.env | {"UCX_NET_DEVICES": "all"},
    ranks=(2,),
    only=r"every_call_at_once|readers_and_writers|each_flush|pscw_on|every_wait",
)
BAD_LINK = replace(TWO_HOSTS, ranks=(2,), effort=10, patience=2, only=f"({SAMPLE}).*/create")
GPU_CASES = r"^(gpu\w*|device)\."


def with_gpu(name: str, base: Setting, only: str = GPU_CASES, **variables: str) -> Setting:
    """The stand-in's functions are too short for UCX's default way of hooking them."""
    env = base.env | {"UCX_MEM_CUDA_HOOK_MODE": "reloc"} | variables
    return replace(base, name=name, env=env, ranks=(2,), effort=25, only=only, has_gpu=True)


ONE_HOST = Setting("shm", SHM, (1, 2, 3, 4))

SETTINGS = {
    setting.name: setting
    for setting in [
        ONE_HOST,
        Setting("tcp", TCP, (1, 2, 3, 4), effort=50),
        Setting("rdma-shm", SHM | NIC, (2, 3), effort=50),
        Setting("rdma-tcp", TCP | NIC, (2,), effort=25, slow=rf"{MANY_BLOCKS}|^absent\.|wait_for_the_post"),
        Setting("mixed", SHM | mca(osc_ucx_atomic_domain="mixed"), (2, 3), effort=25),
        Setting("rdma-cpu", SHM | mca(osc_ucx_route="rdma", osc_ucx_atomic_domain="cpu"), (2,), effort=50),
        Setting("message", SHM | mca(osc_ucx_route="message"), (2,), effort=50),
        Setting("no-cma", SHM | mca(osc_ucx_cross_memory="false"), (2,), effort=50),
        Setting("async", TCP | mca(osc_ucx_async_progress="true"), (2,), effort=50, only=f"{SAMPLE}|{THREADS}"),
        Setting("no-thread", TCP | mca(osc_ucx_async_progress="false"), (2,), effort=25, only=SAMPLE),
        Setting("mpi-memory", SHM | {"TEST_MPI_MEMORY": "1"}, (2, 3), effort=25, only=MPI_MEMORY),
        Setting("pml-ucx", PML_UCX, (2,), effort=25),
        Setting("seccomp", SHM | NO_SINGLE_COPY | {"LD_PRELOAD": "no_cross_memory.so"}, (2,), effort=25, only=SAMPLE),
        # Without random addresses, each rank could take itself for another.
        confined("pid-namespaces", "setarch", "-R", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"),
        confined("user-namespaces", "unshare", "--map-current-user", "--ipc"),
        confined("host-names", "unshare", "--uts", "sh", "-c", 'hostname "rank$$" && exec "$@"', "sh"),
        replace(confined("not-dumpable"), env=CONFINED | {"LD_PRELOAD": "not_dumpable.so"}),
        TWO_HOSTS,
        SOFT_NIC,
        TWO_ADAPTERS,
        with_gpu("gpu", ONE_HOST, f"{GPU_CASES}|{SAMPLE}", STAND_IN_ACTIVE="1"),
        with_gpu("gpu-no-cache", ONE_HOST, UCX_MEMTYPE_CACHE="n"),
        with_gpu("gpu-two-hosts", TWO_HOSTS),
        # UCX would otherwise open the other host's device memory as a neighbour's.
        with_gpu("gpu-rdma", TWO_HOSTS, UCX_SHM_DEVICES="memory", **mca(osc_ucx_route="rdma")),
        # The software adapter cannot reach device memory, and neither can a UCX without its CUDA transports.
        with_gpu("gpu-soft-nic", SOFT_NIC, UCX_TLS="tcp,sm,self"),
        replace(ONE_HOST, name="real-gpu", ranks=(2,), only=GPU_CASES, needs=("nvidia-smi", "-L"), by_default=False),
        replace(BAD_LINK, name="packet-loss", wrapper=("scripts/two-hosts", "--loss", "2")),
        replace(BAD_LINK, name="delay", wrapper=("scripts/two-hosts", "--delay", "1+1")),
        Setting("soft-roce", {}, (2,), effort=25, patience=10, wrapper=("scripts/soft-roce",), by_default=False),
    ]
}
