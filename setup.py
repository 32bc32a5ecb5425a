"""Adds to the wheel what is not Python: the component, the command, and the file that has Python import the hook.

OSC_UCX_LIBRARY and OSC_UCX_COMMAND name a component and a command that are built already, as for scripts/package.
"""

import os
import subprocess
import tomllib
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.install import install

ROOT = Path(__file__).resolve().parent
TARGET = ROOT / "target"
os.environ.setdefault("CARGO_TARGET_DIR", str(TARGET / "python"))


def built_products() -> tuple[str, str]:
    """The command and the component."""
    if "OSC_UCX_COMMAND" in os.environ and "OSC_UCX_LIBRARY" in os.environ:
        return os.environ["OSC_UCX_COMMAND"], os.environ["OSC_UCX_LIBRARY"]
    cargo = [os.environ.get("CARGO", "cargo"), "build", "--locked", "--release", "--target-dir", str(TARGET)]
    subprocess.run([*cargo, "-p", "osc-ucx", "-p", "osc-cli", "-p", "osc-check"], cwd=ROOT, check=True)
    built = TARGET / os.environ.get("CARGO_BUILD_TARGET", "") / "release"
    return str(built / "osc-ucx"), str(built / "libosc_ucx.so")


class BuildWithHook(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        Path(self.build_lib, "osc_ucx.pth").write_text("import _osc_ucx\n")


class InstallWithProducts(install):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        command, library = built_products()
        base = Path(self.install_data)
        subprocess.run([command, "files", base], env=os.environ | {"OSC_UCX_LIBRARY": library}, check=True)
        subprocess.run(["strip", "--strip-debug", base / "bin/osc-ucx", *base.glob("lib/libosc_ucx*.so")], check=True)
        (base / "share/osc-ucx/python").write_text(
            "These files belong to the Python package, which loads the component.\n"
        )


TARGET.mkdir(exist_ok=True)
setup(
    version=tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"],
    cmdclass={"build_py": BuildWithHook, "install": InstallWithProducts},
    options={"build": {"build_base": "target/setuptools"}, "egg_info": {"egg_base": "target"}},
)
