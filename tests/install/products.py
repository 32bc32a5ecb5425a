"""What the tests install and run. Whatever is slow to make is made once, by the first test that asks for it."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .commands import Result, Word, run, source, write
from .host import HERE, HOST, ROOT, WORK

# This has the layout of an unpacked archive.
UNPACKED = WORK / "unpacked"
COMMAND = UNPACKED / "bin/osc-ucx"
LIBRARY = UNPACKED / "lib/libosc_ucx.so"
CHECKER = UNPACKED / "lib/libosc_ucx_check.so"
# This program prints who has served its window.
SERVED = WORK / "served"
# This is a library, but no component.
BROKEN = WORK / "broken.so"
SHARED = WORK / "shared"
WARNINGS = ("-Wall", "-Wextra", "-Werror")
RUN_PATH = f"-Wl,-rpath,{HOST.prefix}/lib"


def prepare() -> None:
    for original, copy in (("OSC_UCX_COMMAND", COMMAND), ("INSTALL_TEST_LIBRARY", LIBRARY)):
        copy.parent.mkdir(parents=True)
        # Each install computes the checksums of both files, so their size counts.
        run("strip", "--strip-debug", "-o", copy, os.environ[original]).succeeds()
    checker = Path(os.environ["OSC_UCX_COMMAND"]).with_name(CHECKER.name)
    if checker.exists():
        run("strip", "--strip-debug", "-o", CHECKER, checker).succeeds()
    shutil.copy(ROOT / "packaging/archive/install", UNPACKED)
    compile_program(HERE / "served.c", SERVED)
    compile_library("int not_a_component;", BROKEN)


def compile_program(file: Word, program: Word, *options: Word) -> None:
    run("mpicc", *WARNINGS, file, "-o", program, RUN_PATH, *options).succeeds()


def compile_library(text: str, library: Word, *options: Word) -> None:
    run("cc", "-shared", "-fPIC", write(f"{library}.c", text + "\n"), "-o", library, *options).succeeds()


def once(name: str, make: Callable[[Path], object]) -> Path:
    """The file or directory of that name, which `make` has made for this test or for another."""
    done = WORK / f"{name}.done"
    with (WORK / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            make(WORK / name)
            done.touch()
    return WORK / name


def install(*options: Word, **variables: Word) -> Result:
    return run(UNPACKED / "install", *options, **variables)


def doctor(**variables: Word) -> Result:
    return run(COMMAND, "doctor", **variables)


def shared_install() -> str:
    """Makes the install that serves all the tests that only read one, and returns what the installer has said."""

    def make(prefix: Path) -> None:
        # A test checks that others can read it nevertheless.
        umask = os.umask(0o077)
        output = install("--prefix", prefix).succeeds()
        os.umask(umask)
        write(prefix.with_suffix(".log"), output)

    return once(SHARED.name, make).with_suffix(".log").read_text()


def load_shared_install() -> None:
    shared_install()
    source(SHARED / "env.sh")


def packages() -> Path:
    """The directory with what scripts/package makes."""
    library = os.environ["INSTALL_TEST_LIBRARY"]
    return once("dist", lambda output: run(ROOT / "scripts/package", output, OSC_UCX_LIBRARY=library).succeeds())


def odd_prefix(name: str) -> Path:
    """A prefix of that name, less the spaces where LD_PRELOAD would have to hold them."""
    return Path.cwd() / (name if HOST.has_dlopen else name.replace(" ", ""))


def refused(pattern: str, *options: Word, **variables: Word) -> None:
    """The install gets one line that matches, and changes nothing."""
    output = install("--prefix=prefix", *options, **variables).fails_with(pattern)
    assert "\n" not in output, f"it said more than one line: {output}"
    assert not Path("prefix").exists()


def fake_ucx(name: str, minor_version: int) -> Path:
    prefix = Path(name).absolute()
    write(prefix / "include/ucp/api/ucp_version.h", f"#define UCP_API_MAJOR 1\n#define UCP_API_MINOR {minor_version}\n")
    (prefix / "lib").mkdir()
    shutil.copy(BROKEN, prefix / "lib/libucp.so.0")
    return prefix
