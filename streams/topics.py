"""The topics. Each has one partition, so its records have one order."""

from enum import StrEnum

# Only Kafka has this copy of the decisions, for tools that read no Avro. Tenure never reads it.
DECISIONS_JSON = "tenure.decisions.json"
# Only Kafka has this compacted topic of each budget's current values. It is for other tools too,
# so a cluster runs without it if it cannot be made or written.
BUDGETS_TOPIC = "tenure.budgets"


class Topic(StrEnum):
    JOBS = "tenure.jobs"
    ADMIN = "tenure.admin"
    HOSTS = "tenure.hosts"
    USAGE = "tenure.usage"
    JOURNAL = "tenure.journal"
    DECISIONS = "tenure.decisions"

    @property
    def is_history(self) -> bool:
        """History is kept for ever; other records only while they are fresh."""
        return self is not Topic.USAGE
