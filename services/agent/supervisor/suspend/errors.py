"""Why a dump or a restore failed."""


class SuspendFailed(Exception):
    """Everyone can read the `cause`. Only the owner sees `evidence`, which may name their files."""

    def __init__(self, cause: str, evidence: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.evidence = evidence
