"""The recipe for Spack 1.0 and later. It builds the checkout that holds it."""

from pathlib import Path

from spack.package import (  # type: ignore[import-not-found]
    EnvironmentModifications,
    Executable,
    Prefix,
    Spec,
    conflicts,
    depends_on,
    license,
    version,
)
from spack_repo.builtin.build_systems.generic import Package  # type: ignore[import-not-found]


class OscUcx(Package):  # type: ignore[misc, unused-ignore]
    """MPI one-sided communication for Open MPI over UCX, in place of the stock osc/ucx."""

    git = Path(__file__).resolve().parents[4].as_uri()

    license("BSD-3-Clause")

    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("rust@1.89:", type="build")
    depends_on("llvm+clang", type="build")
    depends_on("openmpi@4:6", type=("build", "link", "run"))
    depends_on("ucx@1.12:")

    conflicts("^openmpi@:4 ~legacylaunchers schedulers=slurm", msg="the installer's self-test needs mpirun")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("./scripts/install")(
            f"--prefix={prefix}",
            f"--with-ompi={spec['openmpi'].prefix}",
            f"--with-ucx={spec['ucx'].prefix}",
        )

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.extend(EnvironmentModifications.from_sourcing_file(self.prefix.join("env.sh")))
