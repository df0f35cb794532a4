"""The words by which a job's reason says that it was killed for its memory."""

ON_THE_HOST = "the host ran out of memory"
REMEDY = "ask for more with --memory"  # ends the reason of a run that passed its own limit


def is_out_of_memory(reason: str) -> bool:
    return ON_THE_HOST in reason or REMEDY in reason
