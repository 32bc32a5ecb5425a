"""The programs of the suites that scripts/suites runs: where they come from, and how each shows that it passed."""

import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .job import ROOT
from .outside import CACHE_HOME, build_key, call, mpicc, unpack_source

CACHE = CACHE_HOME / "osc-ucx/suites"
# The tests are from Debian 13's source packages, and link with the libraries that are installed.
SOURCE_RELEASE = "trixie"


@dataclass(frozen=True)
class Program:
    name: str
    ranks: int
    build: Callable[[], Path]
    args: tuple[str, ...] = ()
    must_print: str = ""

    def __str__(self) -> str:
        return " ".join([self.name, "-n", str(self.ranks), *self.args])


def source_of(package: str, *directories: str) -> Path:
    source = CACHE / f"{package}-{SOURCE_RELEASE}"
    if not source.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            unpack_source(package, SOURCE_RELEASE, Path(work), *directories).rename(source)
    return source


def compiled(directory: Path, files: list[str], flags: list[str]) -> Callable[[], Path]:
    def build() -> Path:
        binary = CACHE / f"{Path(files[0]).stem}-{build_key([directory, files, flags])}"
        if not binary.exists():
            partial = binary.with_suffix(".partial")
            call(mpicc(), "-O1", "-g", "-w", *files, *flags, "-o", partial, cwd=directory)
            partial.rename(binary)
        return binary

    return build


# The job sizes that OpenCoarrays gives its tests. The others run on 2 images.
IMAGES = {
    1: r"issue-511",
    3: r"teams_subset|get_communicator|sendget_|convert-before|strided_sendget|sync_image_ring|asynchronous_hello"
    r"|issue-422-send-get|static_event",
    4: r"random_init|get_with_vector|co_(?!broadcast_alloc_mixed)|allocatable_p2p",
    5: r"teams_coarray",
    6: r"async_comp_alloc$",
    8: r"allocate_as_barrier_proc|team_number|sync_team|syncall|syncimages|duplicate_sync|atomics|source-alloc"
    r"|issue-493|issue-488",
}
# Built, but not among its tests: the first group needs an MPI that outlives a failed rank.
NOT_COARRAY_TESTS = r"image_(fail|status)|issue-322|coarray_distributed_transpose|increment_my_neighbor"


def coarrays() -> list[Program]:
    programs = []
    for binary in sorted(Path("/usr/lib").glob("*/open-coarrays/openmpi/bin/OpenCoarrays-*-tests/*")):
        if not re.match(NOT_COARRAY_TESTS, binary.name):
            ranks = next((ranks for ranks, names in IMAGES.items() if re.match(names, binary.name)), 2)
            for args in [("true",), ("false",)] if binary.name.startswith("issue-488") else [()]:
                programs.append(Program(f"coarrays/{binary.name}", ranks, binary.resolve, args, "Test passed"))
    return programs or sys.exit("OpenCoarrays' tests are not installed: they are in libcoarrays-openmpi-dev")


ARMCI_FLAGS = ["-include", str(ROOT / "tests/shims/short_sleep.h"), "-larmci-openmpi", "-lm"]
ARMCI_WITHOUT_WINDOWS = r"ctree|test_groups|test_group_split"
ARMCI_PAIRS = r"_latency"  # further ranks would only wait
ARMCI_HELPERS = {"test_parmci": ["test_parmci_lib.c"], "lu-block": ["lu_timing.c"], "lu-b-bc": ["lu_timing.c"]}


def armci() -> list[Program]:
    """What `make check` runs, but for the tests that make no window."""
    source = source_of("armci-mpi", "tests", "src")
    programs = []
    for makefile in sorted(source.glob("tests/**/Makefile.mk")):
        text = re.sub(r"#.*", "", makefile.read_text()).replace("\\\n", " ")
        for path in map(Path, " ".join(re.findall(r"^TESTS\s*\+=(.*)", text, re.MULTILINE)).split()):
            if not re.match(ARMCI_WITHOUT_WINDOWS, path.name):
                files = [f"{path.name}.c", *ARMCI_HELPERS.get(path.name, [])]
                build = compiled(source / path.parent, files, [f"-I{source}/src", *ARMCI_FLAGS])
                programs.append(Program(f"armci/{path.name}", 2 if re.search(ARMCI_PAIRS, path.name) else 4, build))
    return programs


# The C tests that take seconds at most, and need nothing newer than Debian 12's library.
GA_TESTS = """elempatch ga-mpi gemmtest getmem lock matrixc mtest nbtestc normc ntestc ntestfc patch_enumc print
simple_groups_commc testc testmult testmultrect tiled_irreg_test"""
GA_FLAGS = [
    "-DMSG_COMMS_MPI",
    *(f"-DHAVE_{header}_H" for header in ("ASSERT", "MATH", "STDIO", "STDLIB", "STRING", "UNISTD")),
    "-I../src",
    *(f"-l{name}" for name in ("ga-openmpi", "armci-openmpi", "scalapack-openmpi", "lapack", "blas", "gfortran", "m")),
]


def global_arrays() -> list[Program]:
    tests = source_of("ga", "global/testing", "global/src") / "global/testing"
    return [Program(f"ga/{name}", 4, compiled(tests, [f"{name}.c"], GA_FLAGS)) for name in GA_TESTS.split()]


SUITES = {"coarrays": coarrays, "armci": armci, "ga": global_arrays}
