"""Runs a sample of the tests with the Open MPI on PATH, or with an option more of them. See docs/testing.md."""

import argparse
import os
import shutil
import sys
from shlex import join, quote

from .job import ROOT
from .outside import CACHE_HOME
from .steps import Steps

LINTERS = CACHE_HOME / "osc-ucx/linters"
OMPI_5 = CACHE_HOME / "osc-ucx/openmpi-5.0.11"

# The crates' tests with this prefix need an RDMA device, and run only on request.
WITHOUT_HARDWARE = "-- --skip ::with_rdma_"
# One test of each way to install, to launch and to diagnose. tests/install/run takes parts of names.
INSTALL_SAMPLE = (
    "in_place_and_back prefix_serves_plain_mpirun prefix_from_the_checkout prefix_modulefile_sets "
    "launcher_reaches_another_host launcher_extends cluster_passes_over_tcp absent_install_on_one_host "
    "parameters_ check_is_installed notified_access stream_calls released_ refuses_bad_options site_has_man_pages"
)
# These build a package first.
CI_INSTALL_SAMPLE = f"{INSTALL_SAMPLE} in_place_by_dpkg python_over_this"

# What differs between hosts: how Open MPI loads the component, its objects and datatypes, and its UCX.
HOST_INSTALL_TESTS = (
    "in_place_and_back prefix_serves_plain_mpirun launcher_reaches_another_host launcher_extends "
    "hosts_show_the_parameters parameters_choose"
)
HOST_SAMPLE_SETTINGS = "-s shm -s tcp -s pml-ucx -s soft-nic -s gpu -s gpu-rdma"
HOST_SETTINGS = f"{HOST_SAMPLE_SETTINGS} -s two-hosts -s gpu-no-cache -s gpu-two-hosts -s gpu-soft-nic"
ABI_CASES = r"large_counts|datatypes|requests\.every|windows\.info|counters\.every_call|notify\.a_counter"
HOST_CASES = (
    rf"{ABI_CASES}|host|windows|reductions|mpi_memory|registration|errors\.user|routes\.put_and_get|gpu|device"
    r"|fabric\.(puts_keep|a_target_inside|small_windows)|notify\.(without|beside|under)|job\.(ompi_info|stock|races_are_found_with_no)"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/test", description=__doc__, allow_abbrev=False)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--short", action="store_true", help="for one more Open MPI: only what depends on it and on its UCX")
    add("--ci", action="store_true", help="as .ci/run: add the linters, loom, and samples of other suites and hosts")
    what = "every test, the linters, loom, every planted fault, the outside suites, and Open MPI 5.0 and 6"
    add("--all", action="store_true", help=f"{what}; needs Debian 12, micromamba and root")
    what = "no samples of the install and MPI tests, but the slow ones too, and most settings on 1 to 4 ranks"
    parser.add_argument("--full", action="store_true", help=what)
    parser.add_argument("--list", action="store_true", help="print the steps and run none")
    return parser.parse_args()


def build(steps: Steps, args: argparse.Namespace) -> bool:
    """The library is built once, as it is released, since the instruction budgets need that. Most of that build uses one
    core, so the crates' tests and the checks of the source run beside it."""
    if "OSC_UCX_COMMAND" not in os.environ and (args.all or args.full):
        steps.alone("cargo build --quiet --release -p osc-cli -p osc-check")
    elif "OSC_UCX_COMMAND" not in os.environ:
        # The crates' tests need the unoptimised command anyway, and the optimised one would take another minute.
        steps.alone("cargo build --quiet --workspace")
        os.environ["OSC_UCX_COMMAND"] = str(ROOT / "target/debug/osc-ucx")
    crates = "-p common-ucx" if args.short else "--workspace"
    builds = ["scripts/mpirun --version", f"scripts/lib/host-cargo test --quiet --no-run {crates}"]
    # This lists no test, but builds them all.
    builds += ["tests/run --list -s shm '^$'"]
    if steps.failures():
        return False
    tests = [] if args.short else [f"scripts/lib/host-cargo test --quiet --workspace {WITHOUT_HARDWARE}"]
    source = checks_of_the_source(args.all) if args.all or args.ci else []
    steps.side_by_side(builds[0], builds[1:] + tests, *source)
    return not set(builds) & set(steps.failures())


def checks_of_the_source(is_whole: bool) -> list[list[str]]:
    with_linters = f"PATH={quote(str(LINTERS))}/bin:$PATH"
    loom = "RUSTFLAGS='--cfg loom' cargo test --quiet --profile quick --target-dir target/loom"
    return [
        # Each planted fault is a build of its own. Otherwise a test only checks that every patch still applies.
        *([["cargo run --quiet -p osc-sim -- faults"]] if is_whole else []),
        [
            join([".ci/install-tools", str(LINTERS), str(OMPI_5)]),
            f"{with_linters} scripts/lint",
            f"{with_linters} ffi-headers/check-abi",
            # Linking the fuzz targets needs a nightly compiler's sanitizer, so they are only checked.
            "cargo check --quiet --locked --bins --manifest-path tests/fuzz/Cargo.toml --target-dir target/fuzz",
        ],
        [f"{loom} -p osc-proto --test loom", f"{loom} -p common-ucx --lib"],
    ]


def on_this_host(steps: Steps, args: argparse.Namespace) -> None:
    """Nothing runs beside the MPI tests, which count messages and take gibibytes. Nor beside the whole of the install
    tests, in which doctor must meet the faults of an adapter within a fixed time."""
    if args.full:
        steps.alone("examples/run", "tests/install/run --slow", "tests/run --full")
    elif args.all:
        steps.alone("examples/run", "tests/install/run", "tests/run")
    else:
        steps.side_by_side(f"tests/install/run {CI_INSTALL_SAMPLE if args.ci else INSTALL_SAMPLE}", "examples/run")
        steps.alone("tests/run --sample")
    steps.alone("bench/instructions --check")


def on_another_host(steps: Steps, variables: str, is_whole: bool) -> None:
    crates = f"{variables} scripts/lib/host-cargo test --quiet -p common-ucx {WITHOUT_HARDWARE}"
    install_tests, mpi_tests = f"{variables} tests/install/run", f"{variables} tests/run"
    if is_whole:
        steps.side_by_side(crates, f"{variables} examples/run")
        steps.alone(install_tests, f"{mpi_tests} {HOST_SETTINGS}")
    else:
        steps.side_by_side(crates, f"{install_tests} {HOST_INSTALL_TESTS}", f"{variables} examples/run c python")
        steps.alone(f"{mpi_tests} {HOST_SAMPLE_SETTINGS} --sample '^({HOST_CASES})'")


def on_open_mpi_5_and_6(steps: Steps, is_whole: bool) -> None:
    """One binary serves every Open MPI, so these get the one that is built already."""
    library = os.environ.get("OSC_UCX_LIBRARY") or ROOT / "target/release/libosc_ucx.so"
    on_another_host(steps, f"OSC_UCX_LIBRARY={quote(str(library))} PATH={quote(str(OMPI_5))}/bin:$PATH", is_whole)
    # Debian's unstable suite has Open MPI 6. With its "fast boxes", two threads that only call collectives can hang.
    on_6 = "OMPI_MCA_btl_sm_fbox_max=0 scripts/in-debian --build-outside sid"
    cases = "-n 2" if is_whole else f"--sample '^({ABI_CASES})'"
    commands = [f"{on_6} tests/run -s shm -s tcp {cases}", f"{on_6} env MPICC=mpicc_abi tests/run -s shm {cases}"]
    steps.side_by_side(*commands, at_once=1 if is_whole else 2)


def outside_suites(steps: Steps, is_whole: bool) -> None:
    """Their jobs spend most of their time starting and ending, so two at a time do not disturb each other."""
    sample = "" if is_whole else "--sample"
    steps.side_by_side(
        [f"scripts/suites {sample}", f"scripts/suites {sample} -s tcp -s soft-nic armci"],
        f"scripts/mpich-suite {sample}",
    )


def main() -> int:
    args = parse_arguments()
    if not shutil.which("cargo"):
        sys.exit("cargo is not on PATH: install Rust")
    steps = Steps(args.list)
    if not build(steps, args):
        return steps.close()
    if args.short:
        on_another_host(steps, "", is_whole=args.full)
    else:
        on_this_host(steps, args)
    if args.all or args.ci:
        on_open_mpi_5_and_6(steps, args.all)
        outside_suites(steps, args.all)
    return steps.close()


if __name__ == "__main__":
    sys.exit(main())
