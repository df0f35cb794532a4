"""Puts a job's terms, environment and plan together, and submits them."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from tenure.schemas.api import Submission
from tenure.schemas.errors import BadInput, Unavailable
from tenure.services.client.client import Client, Job
from tenure.services.client.errors import Unconfirmed
from tenure.services.slurm.notation import parse_signal
from tenure.services.slurm.options import Given, listed
from tenure.services.slurm.plan import STOP, Notes, Notice, Plan
from tenure.services.slurm.programs import program
from tenure.services.slurm.submitting import exports, terms
from tenure.services.slurm.submitting.layout import lay_out
from tenure.services.slurm.submitting.site import Site
from tenure.services.slurm.voice import Voice
from tenure.services.slurm.wish import wish_from

DEFAULT_NOTICE_SECONDS = 60


def submission_from(
    given: Given, script: bytes, command: Sequence[str], client: Client, voice: Voice
) -> Submission:
    """`command` is what lists show: the script's path and its arguments, or what srun runs."""
    wish, notice = wish_from(given), _notice(given)
    site = Site(client, listed(given, "partition"), voice)
    layout = lay_out(wish, site, voice)
    output = given.get("output") or ("slurm-%A_%a.out" if "array" in given else "slurm-%j.out")
    notes = Notes(
        layout,
        is_batch=bool(script),
        command=" ".join(command)[:1000],
        input=given.get("input") or os.devnull,
        output=output,
        errors=given.get("error") or output,
        wckey=given.get("wckey", ""),
    )
    variables = exports.known_at_submission(given, wish, layout)
    plan = Plan(notes, variables, script, tuple(command[1:]), notice)
    timing = terms.timing(given, site, voice)
    with warnings.catch_warnings(record=True, action="always") as unsent:
        submission = client.prepare(
            program("running.batch"),
            **terms.naming(given, site, voice),
            **terms.resources(given, wish, layout, site, voice),
            **terms.dependencies(given, client, voice),
            **timing,
            array=given.get("array"),
            hold="hold" in given,
            requeue=bool(script) and "no-requeue" not in given,
            stop_signal=STOP.name,
            warn_before=notice.seconds or None if notice and timing["time_limit"] else None,
            first_host_only=True,
            folder=Path(given.get("chdir", ".")),
            environment=exports.for_a_new_job(given) | plan.as_variables(),
            slurm=notes.text(),
        )
    for warning in unsent or ():
        voice.warn(str(warning.message))
    return submission


def submit(submission: Submission, client: Client) -> Job:
    try:
        return client.submit_prepared(submission)
    except Unconfirmed as error:
        raise Unavailable(f"{error.cause} The job may be queued: look before you retry.") from error


def rehearse(submission: Submission, client: Client, voice: Voice) -> None:
    voice.say(client.dry_run_prepared(submission).reason)


def _notice(given: Given) -> Notice | None:
    if "signal" not in given:
        return None
    found = re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", given["signal"].upper())
    if not found:
        raise BadInput(f"--signal is {given['signal']!r}. Write it like USR1@90 or B:USR1@90.")
    seconds = int(found[3] or DEFAULT_NOTICE_SECONDS)
    return Notice(parse_signal(found[2]), seconds, to_shell="B" in (found[1] or ""))
