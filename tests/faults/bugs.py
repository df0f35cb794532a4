"""Plausible bugs, planted in the real code for a while, to show that the simulation finds them."""

import inspect
import textwrap
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tenure.projections.sql.changes import Changes
from tenure.projections.state import transitions
from tenure.services.agent import reconciler
from tenure.services.agent.host import HostAgent
from tenure.services.agent.runs.fencing import Fencing
from tenure.services.decision.service import DecisionService
from tenure.services.policy import core
from tenure.services.policy.runs import run_exit
from tests.faults.log import Broker


class Edit(NamedTuple):
    function: object
    before: str
    after: str


class Bug(NamedTuple):
    seed: int  # This seed once showed the bug, so it is tried first.
    symptom: str  # a pattern of the failures that it may cause
    edits: tuple[Edit, ...]


def _bug(seed, symptom, *edits):
    return Bug(seed, symptom, tuple(Edit(*edit) for edit in edits))


BUGS = {
    "no-barrier": _bug(
        0,
        "of the journal (is missing|was altered)",
        (DecisionService._fold_to_barrier, "record.offset >= barrier", "True"),
    ),
    "stale-assignment": _bug(
        11,
        "which it is meant to run|launched twice",
        (HostAgent.assign, "assignment.step < newest.step", "False"),
    ),
    "lease-not-waited-out": _bug(
        7,
        "a leased job overlaps itself",
        (run_exit._run_gone, "now + run.lease_term", "now"),
    ),
    "wall-clock-trusted": _bug(
        38,
        "a leased job overlaps itself",
        (core.decide, "if new_leader", "if False"),
    ),
    "contact-not-waited-out": _bug(
        51,
        "a job overlaps itself",
        (Fencing.fence_off_lost_runs, "seconds(run.fence_delay) + ", ""),
    ),
    "key-forgotten": _bug(
        5,
        "one submission became jobs",
        (transitions.index_job, "job.key is not None", "False"),
    ),
    "launch-before-kill-ends": _bug(
        411,
        "holds both|overlaps itself",
        (reconciler._advance_runs, "not _is_blocked(run, dying, assigned)", "True"),
    ),
    "rows-written-again": _bug(
        4,
        "is written twice",
        (Changes.write, "step.number > old.step", "True"),
    ),
    # Fencing is the broker's work, so this one alone is planted in a simulated part.
    "no-fencing": _bug(
        0,
        "of the journal (is missing|was altered)",
        (Broker.is_fenced, "epoch != self.epoch", "False"),
    ),
}


@contextmanager
def planted(name):
    """Compile each function again from its edited source, and swap the code in."""
    with ExitStack() as stack:
        for function, before, after in BUGS[name].edits if name else ():
            source, scope = textwrap.dedent(inspect.getsource(function)), {}
            assert source.count(before) == 1, f"{function.__name__} has changed: mend {name}"
            exec(source.replace(before, after), function.__globals__, scope)
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = scope[function.__name__].__code__
        yield
