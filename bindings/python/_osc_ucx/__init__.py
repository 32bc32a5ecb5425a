"""Loads the component when a program imports mpi4py.MPI. Every Python process imports this, so it imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class Finder:
    """Finds no module itself."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "mpi4py.MPI":
            return None
        others = (finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin:
            try:
                from .loading import serve
            except ImportError as error:
                print(f"osc-ucx: does not serve this job: {error}", file=sys.stderr)
            else:
                serve(spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
