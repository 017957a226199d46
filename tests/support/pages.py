"""The code blocks of the README and the docs.

A block is left out if the line before it is `<!-- not run: REASON -->`. A YAML block whose first line is
`# file: NAME` is there under that name for the page's commands.
"""

import re
import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?( *)```(\w*)\n(.*?)^\2```", re.MULTILINE | re.DOTALL)
_PROGRAMS = ("nodescaler", "kubectl")


class Command(NamedTuple):
    text: str
    pipeline: list[list[str]]
    """Its steps that run one of our two programs."""
    saved_as: str | None

    @property
    def has_placeholder(self):
        return bool(re.search(r"\$|(?<![\w-])[A-Z_]{3,}(?![\w-])", self.text))


def blocks(page, *languages):
    for skipped, indent, language, text in _BLOCK.findall(page.read_text()):
        if language in languages and not skipped:
            yield language, re.sub(f"(?m)^{indent}", "", text)


def commands(page):
    for language, text in blocks(page, "sh", "bash", "console"):
        for line in text.replace("\\\n", " ").splitlines():
            if language == "console" and not line.startswith("$ "):
                continue
            if any(program in line for program in _PROGRAMS) and (command := _read(line.removeprefix("$ "))).pipeline:
                yield command


def _read(line):
    words = [*shlex.split(line, comments=True), ">"]
    end = next(at for at, word in enumerate(words) if word in (">", "&", "&&", "<<EOF"))
    steps = [list(step) for is_pipe, step in groupby(words[:end], "|".__eq__) if not is_pipe]
    steps = [step[1:] if step[:2] == ["kubectl", "nodescaler"] else [Path(step[0]).name, *step[1:]] for step in steps]
    saved_as = words[end + 1] if words[end] == ">" and end + 1 < len(words) else None
    return Command(" ".join(words[:-1]), [step for step in steps if step[0] in _PROGRAMS], saved_as)
