"""The pages of the manual, and the examples on them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Example(NamedTuple):
    language: str
    code: str
    line: int

    @property
    def file_name(self):
        """The file that a first line such as ``# mine.toml`` says this is."""
        found = re.match(r"# (\w+\.(?:py|toml))\n", self.code)
        return found and found[1]


def examples(page):
    """Return each fenced block but plain text and Sphinx's directives."""
    text = page.read_text("utf-8")
    return [
        Example(found[1], found[2], text.count("\n", 0, found.start()) + 1)
        for found in re.finditer(r"^```(.*)\n((?s:.*?))^```$", text, re.MULTILINE)
        if found[1] != "text" and not found[1].startswith("{")
    ]
