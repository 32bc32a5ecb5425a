"""The lines of test cases that reports must name."""

from .job import ROOT


def site(file: str, name: str) -> str:
    """FILE:LINE of the line after the comment `/* site: NAME */` in a file of tests/cases."""
    lines = [line.strip() for line in (ROOT / "tests/cases" / file).read_text().splitlines()]
    return f"{file}:{lines.index(f'/* site: {name} */') + 2}"
