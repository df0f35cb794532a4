"""Reads decisions in order, each once, and knows where to resume."""

import re

from tenure.schemas.api import DecisionPage
from tenure.schemas.decision_json import from_json
from tenure.schemas.decisions import Finish, Published
from tenure.schemas.errors import BadInput
from tenure.services.client.dialogue import Feed, read_page


class Bookmark:
    """The last decision that was read, and the API's cursor for the page that held it."""

    def __init__(self, cursor: str | None) -> None:
        parts = re.fullmatch(r"(-1|[0-9]+)\.([0-9]+)@(.*)", cursor or "-1.0@")
        if parts is None:
            raise BadInput(f"{cursor!r} is no cursor. Pass the `cursor` of a subscription.")
        self.last, self.page = (int(parts[1]), int(parts[2])), parts[3]

    def __str__(self) -> str:
        return f"{self.last[0]}.{self.last[1]}@{self.page}"


def decisions(bookmark: Bookmark, job: int | None, follow: bool) -> Feed[Published]:
    while True:
        cursor = bookmark.page or None
        page = yield from read_page("decisions", DecisionPage, follow, cursor=cursor, job=job)
        for published in map(from_json, page.decisions):
            if (published.step, published.index) > bookmark.last:
                bookmark.last = published.step, published.index
                yield published
            if job is not None and isinstance(published.decision, Finish):
                return
        bookmark.page = page.cursor
        if not (follow or page.decisions):
            return
