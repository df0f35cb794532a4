"""The jobs and users that a command line names, and the client with which to reach them."""

import getpass
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.limits import MAX_ARRAY_TASKS
from tenure.schemas.notation import parse_array, parse_reference
from tenure.services.client.client import Client
from tenure.services.client.own_job import own_reference
from tenure.services.slurm.notation import own_slurm_id, tenure_id

_JOB_ID = re.compile(r"([0-9]{1,16})(?:_(?:([0-9]+)|\[(.+)\]|\*))?(?:\+[0-9]+)?(?:\.\w+)?")


class JobSelector(NamedTuple):
    """A job, a whole array, or some of its tasks."""

    id: int
    tasks: frozenset[int] | None = None

    def references(self) -> list[str]:
        """The same, as Tenure's client names them."""
        if self.tasks:
            return [f"{self.id}_{index}" for index in sorted(self.tasks)]
        # Inside an array's first task, the client would take the bare number for that task.
        is_own_array = str(self.id) == os.environ.get("TENURE_ARRAY_ID")
        return [f"{self.id}_*" if is_own_array else str(self.id)]


def parse_job_ids(text: str) -> list[JobSelector]:
    """`12`, `12_3`, `12_[3-5,9]`, `12+1` or `12.0`, with commas or spaces between them."""
    return list(map(_parse_job_id, _words(text)))


def named_steps(text: str) -> set[str]:
    """The steps in ids such as `12.batch`, or none unless every id names one."""
    steps = re.findall(r"\.(\w+)", text)
    return set(steps) if len(steps) == len(_words(text)) else set()


def _words(text: str) -> list[str]:
    return re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)


def references_of(selectors: Sequence[JobSelector]) -> list[str]:
    return [reference for each in selectors for reference in each.references()]


def parse_indices(text: str) -> list[int]:
    array = parse_array(text)
    if not all(span.step for span in array.spans) or not 0 < array.size <= MAX_ARRAY_TASKS:
        raise BadInput(f"{text!r} is not a range of an array's tasks. Write it like 3-5.")
    return array.indices()


def _parse_job_id(word: str) -> JobSelector:
    found = _JOB_ID.fullmatch(word)
    if not found:
        raise BadInput(f"Invalid job id {word}. Write 12, or 12_3 or 12_[3-5] for tasks.")
    number, tasks = int(found[1]), found[2] or found[3]
    return JobSelector(number, frozenset(parse_indices(tasks))) if tasks else _select_number(number)


def _select_number(number: int) -> JobSelector:
    """A bare number may be the id that Slurm's commands give to an array's first task."""
    if number == own_slurm_id():
        id, task = parse_reference(own_reference() or number)
        return JobSelector(id, None if task is None else frozenset([task]))
    if (id := tenure_id(number)) != number:
        with suppress(NotFound):
            if indices := Client().job(id).indices:
                return JobSelector(id, frozenset(parse_indices(indices)[:1]))
    return JobSelector(number)


def client_for(*references: str) -> Client:
    """A job that names only itself uses its run's credential, and so needs no login."""
    if references != (own_reference(),):
        return Client()
    from tenure.services.client.exec_client import ExecClient

    return ExecClient.for_job(*references)


def tenure_users(client: Client, names: list[str], me: bool = False) -> list[str]:
    """`-u $USER` means the caller, even if their token has another name."""
    login = getpass.getuser()
    if not (me or login in names):
        return names
    return [client.whoami().user, *(name for name in names if name != login)]
