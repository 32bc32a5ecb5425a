"""The ways to run a job, each of which leads the component down other routes."""

from dataclasses import dataclass, field


def mca(**parameters: object) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": str(value) for name, value in parameters.items()}


@dataclass(frozen=True)
class Setting:
    name: str
    env: dict[str, str]
    ranks: tuple[int, ...]  # the job sizes of a normal run
    effort: int = 100  # per cent of the usual iteration counts
    patience: int = 1  # multiplies every time limit
    wrapper: list[str] = field(default_factory=list)  # a command in scripts/ that the job runs under
    shares_memory: bool = True
    by_default: bool = True


LOOPBACK = {"UCX_NET_DEVICES": "lo"} | mca(btl_tcp_if_include="lo", oob_tcp_if_include="lo")
SHM = LOOPBACK | mca(pml="ob1")
TCP = SHM | {"UCX_TLS": "tcp,self"} | mca(btl="tcp,self")
NIC = mca(osc_ucx_route="rdma", osc_ucx_atomic_domain="nic")
PML_UCX = LOOPBACK | mca(pml="ucx", opal_common_ucx_tls="any", opal_common_ucx_devices="any")

SETTINGS = {
    setting.name: setting
    for setting in [
        Setting("shm", SHM, (1, 2, 3, 4)),
        Setting("tcp", TCP, (1, 2, 3, 4), effort=50),
        Setting("rdma-shm", SHM | NIC, (2, 3), effort=50),
        Setting("rdma-tcp", TCP | NIC, (2, 3), effort=25),
        Setting("rdma-cpu", SHM | mca(osc_ucx_route="rdma", osc_ucx_atomic_domain="cpu"), (2,), effort=50),
        Setting("message", SHM | mca(osc_ucx_route="message"), (2,), effort=50),
        Setting("no-cma", SHM | mca(osc_ucx_cross_memory="false"), (2,), effort=50),
        Setting("async", TCP | mca(osc_ucx_async_progress="true"), (2,), effort=50),
        Setting("pml-ucx", PML_UCX, (2,), effort=25),
        Setting("two-hosts", mca(pml="ob1"), (2, 4), effort=25, wrapper=["two-hosts"], shares_memory=False),
        Setting("soft-roce", {}, (2,), effort=25, patience=10, wrapper=["soft-roce"], by_default=False),
    ]
}
