"""Why a job waits."""

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.schemas.api import Why
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import Millis


class Explainer:
    def __init__(self, cluster: Cluster, now: Millis) -> None:
        self.cluster = cluster
        self.now = now

    def brief(self, job: Job) -> str:
        return job.reason

    def why(self, job: Job) -> Why:
        return Why(job.reason)

    def what_if(self, request: JobRequest) -> Why:
        raise NotImplementedError
