"""Reads decisions in order, each once, from the first or from a cursor."""

from tenure.schemas.decision_json import from_json
from tenure.schemas.decisions import Finish, Published
from tenure.schemas.http.protocol import DecisionPage
from tenure.services.client import job_calls
from tenure.services.client.dialogue import Feed, read_page


def decisions(cursor: str, job: int | None, follow: bool) -> Feed[Published]:
    if follow and job is not None and cursor:  # The job's end may lie behind the cursor.
        follow = not job_calls.has_ended((yield from job_calls.job(job)))
    while True:
        page = yield from read_page("decisions", DecisionPage, follow, cursor=cursor, job=job)
        for published in map(from_json, page.decisions):
            yield published
            if follow and job is not None and isinstance(published.decision, Finish):
                return
        if not (follow or page.decisions):
            return
        cursor = page.cursor
