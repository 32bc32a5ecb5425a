"""How to run each application, and how to tell from its output that it was right."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .hosts import ROOT, WORK, output_of

INPUTS = ROOT / "bench" / "apps"
ENERGIES = {"Total DFT energy": -76.420369140, "CCSD(T) total energy": -76.243158186}
ENERGY_TOLERANCE = 1e-8
NWCHEM_VARIANTS: dict[str, dict[str, str]] = {
    "nwchem": {},
    "nwchem-datatypes": {"ARMCI_STRIDED_METHOD": "DIRECT", "ARMCI_IOV_METHOD": "DIRECT"},
    "nwchem-create": {"ARMCI_USE_WIN_ALLOCATE": "0"},
}
COARRAY_PHASES = ("halo", "component", "atomic", "lock", "event", "many")
MPI4PY_TESTS = 150


@dataclass(frozen=True)
class Recipe:
    name: str
    command: tuple[str, ...]
    fault_in: Callable[[str], str]  # what is wrong with this output, or ""
    environment: Mapping[str, str] = field(default_factory=dict)
    preload: str = ""


def nwchem_fault(output: str) -> str:
    for label, expected in ENERGIES.items():
        found = re.search(rf"{re.escape(label)}[^=\n]*=\s*(-?\d+\.\d+)", output)
        if not found or abs(float(found[1]) - expected) > ENERGY_TOLERANCE:
            return f"{label} is {found[1] if found else 'missing'}, not {expected}"
    return ""


def nwchem_recipes() -> list[Recipe]:
    command = (shutil.which("nwchem.openmpi") or "nwchem", str(INPUTS / "water.nw"))
    return [Recipe(name, command, nwchem_fault, environment) for name, environment in NWCHEM_VARIANTS.items()]


def coarray_recipe(only_phase: str = "") -> Recipe:
    binary = output_of(ROOT / "examples" / "fortran" / "build", INPUTS / "halo.f90").strip()

    def fault_in(output: str) -> str:
        passed = re.findall(r"^(\w+) PASS", output, re.MULTILINE)
        missing = [phase for phase in ([only_phase] if only_phase else COARRAY_PHASES) if phase not in passed]
        return f"phases that did not pass: {', '.join(missing)}" if missing else ""

    if only_phase:
        return Recipe(f"coarray-{only_phase}", (binary, only_phase), fault_in)
    return Recipe("coarrays", (binary,), fault_in)


def mpi4py_fault(output: str) -> str:
    """A failed test shows in the exit status; a skipped one only as "OK (skipped=N)"."""
    if set(re.findall(r"Ran (\d+) tests", output)) != {str(MPI4PY_TESTS)} or "skipped" in output:
        return f"not all {MPI4PY_TESTS} tests passed with none skipped"
    return ""


def mpi4py_recipe() -> Recipe:
    """The tests come from the source package of the version that is installed."""
    python = output_of(ROOT / "examples" / "python" / "environment").strip()
    version = output_of(python, "-c", "import mpi4py; print(mpi4py.__version__)").strip()
    source = WORK / f"mpi4py-{version}"
    if not source.exists():
        print(f"downloading the tests of mpi4py {version}", file=sys.stderr)
        WORK.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=WORK) as directory:
            download = ("download", "-q", "--no-deps", "--no-binary", "mpi4py", "-d", directory, f"mpi4py=={version}")
            output_of(python, "-m", "pip", "--disable-pip-version-check", *download)
            output_of("tar", "-xf", f"{directory}/{source.name}.tar.gz", "-C", directory)
            Path(directory, source.name).rename(source)
    return Recipe(
        "mpi4py", (python, str(source / "test" / "main.py"), "test_win", "test_rma", "test_rma_nb"), mpi4py_fault
    )
