#!/usr/bin/env python3
"""Fails unless the modules that may have `unsafe` code are exactly those of unsafe-modules.txt.

The workspace denies `unsafe_code`, so the compiler refuses it wherever no attribute lifts that.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from rust_modules import Module, workspace_crates

LIST = Path(__file__).with_name("unsafe-modules.txt")
LIFTS = re.compile(r"\b(allow|expect|warn)\([^)]*\bunsafe_code\b")


def problems(crates: list[Module], listed: set[str]) -> Iterator[str]:
    modules = [module for crate in crates for module in crate.walk()]
    allowed = {str(module) for module in modules if any(map(LIFTS.search, module.attributes))}
    yield from (f"{name} allows unsafe code, but is not in {LIST.name}" for name in sorted(allowed - listed))
    yield from (f"{name} is in {LIST.name}, but does not allow unsafe code" for name in sorted(listed - allowed))
    for module in modules:
        if any(map(LIFTS.search, module.item_attributes)):
            yield f"{module.file}: unsafe code may be allowed only for a whole module"


if __name__ == "__main__":
    names = {line.split()[0] for line in LIST.read_text().splitlines() if line.strip() and not line.startswith("#")}
    sys.exit("\n".join(problems(workspace_crates(), names)) or 0)
