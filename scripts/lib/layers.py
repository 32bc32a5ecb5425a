#!/usr/bin/env python3
"""Fails if modules of a workspace crate use each other in a cycle.

A module uses another when it names an item that the other defines, by whatever path and through whatever re-exports.
An `impl` names its type, so it counts. A re-export of a child's item does not. Siblings are compared at every level
of the tree, each with all that lies below it, and their parent's own code is one more of them.

Types are not inferred: a method call is not a use of the module that holds the method's `impl`.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rust_modules import Module, workspace_crates

# Who uses whom among the children of one module, with the first place where it does.
Graph = dict[Module, dict[Module, str]]


class Found(NamedTuple):
    """A module itself, or an item that it defines."""

    module: Module
    is_item: bool


def look_up(module: Module, name: str, last: bool, seen: frozenset[tuple[Module, str]]) -> Found | None:
    """What `name` means in `module`. A function may share a module's name, but only `last` in a path."""
    child = module.children.get(name)
    if child and not last:
        return Found(child, False)
    if name in module.defined or name in module.macros:
        return Found(module, True)
    if (module, name) in seen:
        return None
    seen |= {(module, name)}
    if name in module.imports:
        return resolve(module, module.imports[name], seen, last)
    if child:
        return Found(child, False)
    # Only a glob with a fixed start is followed while its own path is being resolved.
    globs = [glob for glob in module.globs if (module, "*") not in seen or glob[0] in ("crate", "super")]
    sources = (resolve(module, glob, seen | {(module, "*")}, last=False) for glob in globs)
    found = (look_up(source.module, name, last, seen) for source in sources if source and not source.is_item)
    return next(filter(None, found), None)


def resolve(
    module: Module, path: tuple[str, ...], seen: frozenset[tuple[Module, str]] = frozenset(), last: bool = True
) -> Found | None:
    """Where `path`, written in `module`, leads. `None` if that is a local name or another crate."""
    for index, name in enumerate(path):
        if name == "crate":
            module = module.lineage()[0]
        elif name == "super":
            module = module.parent or module
        elif name != "self":
            found = look_up(module, name, last and index == len(path) - 1, seen)
            if not found:
                # Within a module of this crate, an unknown name is one that a macro defines there.
                return Found(module, True) if index > 0 and name not in module.imports else None
            if found.is_item:
                return found
            module = found.module
    return Found(module, False)


def uses(module: Module) -> Iterator[tuple[Module, str]]:
    """The modules whose items `module` names, each with the place."""
    for mention in module.mentions + module.reexports:
        found = resolve(module, mention.path)
        if found and found.is_item and not (mention in module.reexports and module in found.module.lineage()):
            yield found.module, f"{module.file}:{mention.line}: {'::'.join(mention.path)}"
    for (name,), line in module.macro_calls:
        definers = [other for other in module.lineage()[0].walk() if name in other.macros]
        if definers and module not in definers:
            yield definers[0], f"{module.file}:{line}: {name}!"


def graphs(crate: Module) -> dict[Module, Graph]:
    """A graph for each parent. A use belongs to the lowest module that holds both of its ends."""
    found: dict[Module, Graph] = defaultdict(lambda: defaultdict(dict))
    for module in crate.walk():
        for used, place in uses(module):
            if used is not module:
                ours, theirs = module.lineage(), used.lineage()
                depth = sum(a is b for a, b in zip(ours, theirs))
                found[ours[depth - 1]][ours[: depth + 1][-1]].setdefault(theirs[: depth + 1][-1], place)
    return found


def reachable(graph: Graph, start: Module) -> set[Module]:
    reached: set[Module] = set()
    pending = [start]
    while pending:
        new = graph.get(pending.pop(), {}).keys() - reached
        reached |= new
        pending += new
    return reached


def cycles(crate: Module) -> Iterator[str]:
    """Describes each largest set of siblings that all reach each other."""
    for parent, graph in graphs(crate).items():
        reach = {module: reachable(graph, module) for module in graph}
        knots = {tuple(b for b in graph if b in reach[a] and a in reach[b]) for a in graph if a in reach[a]}
        for knot in sorted(knots, key=lambda knot: knot[0].name):
            name = {module: "(itself)" if module is parent else module.name for module in knot}
            edges = [f"    {name[a]} -> {name[b]}  {at}" for a in knot for b, at in graph[a].items() if b in knot]
            yield "\n".join([f"{parent}: a cycle of {len(knot)} modules: {', '.join(name.values())}", *edges])


if __name__ == "__main__":
    sys.exit("\n".join(cycle for crate in workspace_crates() for cycle in cycles(crate)) or 0)
