"""`sbatch`: queues a script. Flags overrule variables, which overrule the script's own lines."""

import os
from itertools import zip_longest
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobState
from tenure.services.client.client import Client
from tenure.services.slurm.options import Flags, env_flags
from tenure.services.slurm.submitting import flags
from tenure.services.slurm.submitting.submission import prepare_submission, print_dry_run, submit


def run(words: list[str]) -> int:
    on_line, command = flags.SBATCH.parse_components(words)
    given = on_line[0]
    if "wrap" in given and command:
        raise BadInput("Script arguments not permitted with --wrap option. Quote the whole line.")
    if "wrap" in given:
        script, name, in_script = os.fsencode(f"#!/bin/sh\n{given['wrap']}\n"), "wrap", [Flags()]
    else:
        script = flags.read_script(command[0] if command else None)
        name = Path(command[0]).name if command else "sbatch"
        in_script = flags.script_flags(script, "ignore-pbs" in given)
    in_variables = env_flags("SBATCH_", flags.SBATCH_VARIABLES)
    pairs = zip_longest(in_script, on_line, fillvalue=Flags())
    first, *later = (flags.merged(written, in_variables, typed) for written, typed in pairs)
    given = flags.merged({"job-name": name}, first)
    for each in (given, *later):
        flags.SBATCH.check(each)
    command[:1] = map(os.path.abspath, command[:1])

    client = Client()
    submission = prepare_submission(given, script, command, client, later)
    if "test-only" in given:
        print_dry_run(submission, client)
        return 0
    job = submit(submission, client)
    if "parsable" in given:
        print(job.id, flush=True)
    elif "quiet" not in given:
        print(f"Submitted batch job {job.id}", flush=True)
    if "wait" in given and (ended := job.wait()).state != JobState.SUCCEEDED:
        return ended.exit_code or 1
    return 0
