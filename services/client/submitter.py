"""A client that only submits, for the commands whose start-up is on every job's path."""

from tenure.schemas.http.jobs import JobView, Submission
from tenure.services.client import job_calls
from tenure.services.client.base import BlockingClient


class Submitter(BlockingClient):
    def submit(self, submission: Submission) -> JobView:
        return self._finish(job_calls.submit_prepared(submission))
