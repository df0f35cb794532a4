"""The manual's pages, taken apart into headings, prose and fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_FENCED = re.compile(r"(?ms)^```(\w*) ?(\S*)\n(.*?)^```$")


class Block(NamedTuple):
    language: str
    mark: str  # `tested`, the name of the file that it is, or nothing
    code: str


class Page:
    def __init__(self, path):
        self.path = path
        text = path.read_text()
        self.blocks = [Block(*found) for found in _FENCED.findall(text)]
        self.prose = _FENCED.sub("", text)

    def __str__(self):
        return self.path.name

    def code(self, language, mark):
        return [each.code for each in self.blocks if (each.language, each.mark) == (language, mark)]

    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"(?m)^#+ (.*)", self.prose)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    def section(self, heading):
        """With its subsections."""
        found = re.search(rf"(?m)^(#+) {re.escape(heading)}\n", self.prose)
        assert found, f"{self} has no heading {heading}"
        return re.split(rf"(?m)^#{{1,{len(found[1])}}} ", self.prose[found.end() :])[0]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def first_column(section):
    """What its tables quote there."""
    return {name for cell in re.findall(r"(?m)^\|(.*?) \|", section) for name in quoted(cell)}


PAGES = {
    path.name: Page(path)
    for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))
}
FILES = {
    block.mark: block.code for page in PAGES.values() for block in page.blocks if "." in block.mark
}
