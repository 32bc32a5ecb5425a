"""Fetching test suites from Debian's source packages, and keeping their builds apart."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()


def call(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, check=False, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed in {cwd}\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def mpicc() -> str:
    return shutil.which("mpicc") or sys.exit("no mpicc on PATH")


def build_key(recipe: object) -> str:
    """Differs for another Open MPI or another RECIPE."""
    key = [mpicc(), call(mpicc(), "-show", cwd=Path("/")), os.stat(mpicc()).st_mtime, recipe]
    return hashlib.sha256(repr(key).encode()).hexdigest()[:12]


def unpack_source(package: str, release: str, work: Path, *directories: str) -> Path:
    """Unpacks DIRECTORIES of the package's upstream archive in the empty directory WORK, and returns their root.

    Uses the machine's own mirrors, but leaves its package lists alone and runs none of its update hooks.
    """
    query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Release: bookworm", "Component: main"]
    mirrors = call("apt-get", *query, cwd=work).split()
    if not mirrors:
        sys.exit(f"apt knows no mirror of Debian 12, from which to fetch the source package {package}")
    (work / "lists/partial").mkdir(parents=True)
    (work / "sources.list").write_text("".join(f"deb-src {uri} {release} main\n" for uri in set(mirrors)))
    (work / "apt.conf").write_text(
        f'#clear APT::Update;\nDir::Cache "{work}"; Dir::State::Lists "{work}/lists";\n'
        f'Dir::Etc::SourceList "{work}/sources.list"; Dir::Etc::SourceParts "/dev/null";\n'
    )
    call("apt-get", "-c", "apt.conf", "update", cwd=work)
    call("apt-get", "-c", "apt.conf", "source", "--download-only", "--tar-only", package, cwd=work)
    [archive] = work.glob("*.orig.tar.*")
    root = work / "source"
    root.mkdir()
    members = [f"*/{directory}" for directory in directories]
    call("tar", "xf", archive, "--strip-components=1", "--wildcards", "--no-wildcards-match-slash", *members, cwd=root)
    return root
