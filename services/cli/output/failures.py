"""A failed run in words: how it ended on each host, and what each wrote last."""

from collections.abc import Iterator

from tenure.schemas.http.jobs import Failure, HostFailure
from tenure.schemas.jobs import Ending
from tenure.schemas.wording import printable

_ENDINGS = {
    Ending.EXITED: "exited",
    Ending.STOPPED: "was stopped, and exited",
    Ending.WITHDRAWN: "was stopped before its launch",
    Ending.LAUNCH_FAILED: "could not launch it",
    Ending.VANISHED: "was lost",
    Ending.WARNED: "was warned of the time limit, and exited",
}


def describe_failure(failure: Failure) -> Iterator[str]:
    """Lines that are safe to print on a terminal."""
    is_gang = len(failure.hosts) > 1
    yield f"Run {failure.run} of job {failure.job} failed:"
    for host in failure.hosts:
        roles = f" ({', '.join(host.roles)})" if host.roles else ""
        first = "failed first, and " if is_gang and host.failed_first else ""
        so_far = " that have arrived" if host.ended is None else ""  # That comes with the end.
        lines = f" Its last lines{so_far}:" if host.last_lines else ""
        yield printable(f"  {host.host}{roles} {first}{_ending(host)}.{lines}")
        yield from (f"    | {printable(line)}".rstrip() for line in host.last_lines)


def _ending(host: HostFailure) -> str:
    code = "" if host.exit_code is None else f" with code {host.exit_code}"
    detail = f": {host.detail.rstrip('.')}" if host.detail else ""
    return _ENDINGS[host.ending] + code + detail
