"""Reads the module tree of a Rust crate: what each module defines, imports and names. Test code is left out."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

LEXEME = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
      | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])'
      | '?(?:r\#)?\w+ | :: | \.\. | \S""",
    re.DOTALL | re.VERBOSE,
)
CLOSER = {"(": ")", "[": "]", "{": "}"}
DEFINERS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
TEST_ONLY = re.compile(r"cfg\((test|all\((.*,)?test(,.*)?\))\)")


class Token(NamedTuple):
    text: str
    line: int


class Group(NamedTuple):
    """What stands between two brackets. `text` is the opening one."""

    text: str
    line: int
    inside: list[Token | Group]


Tokens = list[Token | Group]


class Mention(NamedTuple):
    """A path such as `crate::a::B`, as it is written."""

    path: tuple[str, ...]
    line: int


@dataclass(eq=False)
class Module:
    name: str
    file: Path
    parent: Module | None = None
    children: dict[str, Module] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    macros: set[str] = field(default_factory=set)
    # The path behind each name that a `use` brings in, and the paths before a `::*`.
    imports: dict[str, tuple[str, ...]] = field(default_factory=dict)
    globs: list[tuple[str, ...]] = field(default_factory=list)
    # `mentions` has the paths in code and in private `use` items, `reexports` those in public ones.
    mentions: list[Mention] = field(default_factory=list)
    reexports: list[Mention] = field(default_factory=list)
    macro_calls: list[Mention] = field(default_factory=list)
    # Without spaces: the module's own attributes, inner and outer, and those of its other items.
    attributes: list[str] = field(default_factory=list)
    item_attributes: list[str] = field(default_factory=list)

    def lineage(self) -> list[Module]:
        """The modules from the crate's root down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def __str__(self) -> str:
        return "::".join(module.name for module in self.lineage())


def workspace_crates() -> list[Module]:
    """The libraries, programs and build scripts of the workspace in the current directory."""
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"]))
    return [
        read_crate(package["name"], Path(os.path.relpath(target["src_path"])))
        for package in metadata["packages"]
        for target in package["targets"]
        if not {"test", "example", "bench"} & set(target["kind"])
    ]


def read_crate(name: str, root: Path) -> Module:
    crate = Module(name, root)
    scan(crate, tokenize(root), root.parent)
    return crate


def tokenize(file: Path) -> Tokens:
    source = file.read_text()
    open_groups: list[Tokens] = [[]]
    line, position = 1, 0
    for match in LEXEME.finditer(source):
        line += source.count("\n", position, match.start())
        position, text = match.start(), match.group()
        if text in CLOSER:
            group = Group(text, line, [])
            open_groups[-1].append(group)
            open_groups.append(group.inside)
        elif text in CLOSER.values():
            open_groups.pop()
        elif not match["comment"]:
            open_groups[-1].append(Token(text, line))
    return open_groups[0]


def spell(tokens: Tokens) -> str:
    return "".join(t.text + spell(t.inside) + CLOSER[t.text] if isinstance(t, Group) else t.text for t in tokens)


def scan(module: Module, tokens: Tokens, directory: Path, top_level: bool = True) -> None:
    """Adds `tokens` to `module`, whose children's files lie in `directory`."""

    def text(index: int) -> str:
        return tokens[index].text if 0 <= index < len(tokens) else ""

    def inside(index: int) -> Tokens:
        token = tokens[index]
        return token.inside if isinstance(token, Group) else []

    def find(start: int, *texts: str) -> int:
        return next((index for index in range(start, len(tokens)) if text(index) in texts), len(tokens))

    at, public = 0, False
    attributes: list[str] = []
    while at < len(tokens):
        word, line = tokens[at].text, tokens[at].line
        if (word, text(at + 1), text(at + 2)) == ("#", "!", "["):
            (module.attributes if top_level else module.item_attributes).append(spell(inside(at + 2)))
            at += 3
            continue
        if (word, text(at + 1)) == ("#", "["):
            attributes.append(spell(inside(at + 1)))
            at += 2
            continue
        if word == "pub":
            at, public = at + (2 if text(at + 1) == "(" else 1), True
            continue

        if any(TEST_ONLY.fullmatch(attribute) for attribute in attributes):
            # A field or a variant ends at its comma.
            is_item = word in DEFINERS or word in ("impl", "mod", "unsafe", "use")
            at = find(at, ";", "{", ";" if is_item else ",")
            attributes = []
        elif word == "mod" and text(at + 2) in (";", "{"):
            add_child(module, text(at + 1), attributes, tokens[at + 2], directory)
            at, attributes = at + 2, []
        elif word == "use" and text(at + 1) != "<":
            end = find(at, ";")
            add_imports(module, (), tokens[at + 1 : end], public)
            at = end
        elif word == "macro_rules":
            module.macros.add(text(at + 2))
            scan(module, inside(at + 3), directory, top_level=False)
            at += 3
        elif word in CLOSER:
            # What a macro call or an `extern` block holds stands at the level of the call or block.
            transparent = text(at - 1) in ("!", "extern") or text(at - 2) == "extern"
            scan(module, inside(at), directory, top_level and transparent)
        elif text(at - 1) in DEFINERS and text(at - 2) not in ("*", "raw") and word not in DEFINERS:
            if top_level:
                module.defined.add(text(at + 1) if word == "mut" else word)
        elif word.isidentifier() and text(at - 1) not in (".", "::"):
            path = [word]
            while text(at + 1) == "::" and text(at + 2).isidentifier():
                path.append(text(at + 2))
                at += 2
            if len(path) == 1 and text(at + 1) == "!":
                module.macro_calls.append(Mention((word,), line))
            elif len(path) > 1 or text(at + 1) != ":":
                module.mentions.append(Mention(tuple(path), line))
        module.item_attributes += attributes
        at, public, attributes = at + 1, False, []


def add_child(parent: Module, name: str, attributes: list[str], body: Token | Group, directory: Path) -> None:
    child = parent.children[name] = Module(name, parent.file, parent, attributes=attributes)
    if isinstance(body, Group):
        scan(child, body.inside, directory / name)
        return
    named = [parent.file.parent / match[1] for text in attributes if (match := re.fullmatch(r'path="(.*)"', text))]
    beside = directory / f"{name}.rs"
    child.file = named[0] if named else beside if beside.exists() else directory / name / "mod.rs"
    scan(child, tokenize(child.file), child.file.parent if named else directory / name)


def add_imports(module: Module, prefix: tuple[str, ...], tokens: Tokens, public: bool) -> None:
    """Adds every leaf of the comma-separated `use` trees in `tokens`."""
    commas = [-1, *(index for index, token in enumerate(tokens) if token.text == ","), len(tokens)]
    for tree in filter(None, (tokens[start + 1 : end] for start, end in pairwise(commas))):
        words = [token.text for token in tree if token.text not in ("::", "$", "{")]
        alias = words[-1] if "as" in words else None
        path = prefix + tuple(words[:-2] if alias else words)
        if isinstance(tree[-1], Group):
            add_imports(module, path, tree[-1].inside, public)
        elif path[-1] == "*":
            module.globs.append(path[:-1])
        else:
            path = path[:-1] if path[-1] == "self" else path
            module.imports[alias or path[-1]] = path
            (module.reexports if public else module.mentions).append(Mention(path, tree[0].line))
