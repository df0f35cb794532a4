"""A job's flags, in one table for `submit`, `run`, `change` and job files."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.needs import Packing
from tenure.schemas.notation import parse_array, parse_device, parse_signal
from tenure.schemas.units import parse_size
from tenure.services.cli.commands.arguments import duration, reference

NOTATION = "A duration D is seconds, or 90s, 15m, 8h, 7d, 1h30m. A SIZE is like 512M or 10G."


class Flag(NamedTuple):
    """With no `read` it is a switch. One that gives a list may be repeated."""

    name: str
    metavar: str
    read: Callable[[str], object] | None
    help: str
    lists: str = ""  # the keyword of `prepare`, if that takes a list

    @property
    def keyword(self) -> str:
        return self.lists or self.name.removeprefix("no-").replace("-", "_")


def _amount(text: str) -> float:
    with suppress(ValueError):
        if text.isascii() and "_" not in text and 0 <= float(text) < 2**31:
            return float(text) if float(text) % 1 else int(float(text))
    raise ArgumentTypeError(
        f"{text!r} is not an amount. Use a number from 0 up, such as 2 or 0.25."
    )


def _whole(text: str) -> int:
    if not (text.isascii() and text.removeprefix("-").isdigit() and len(text) < 19):
        raise ArgumentTypeError(f"{text!r} is not a whole number. Use one such as 2.")
    return int(text)


def _packing(text: str) -> str:
    if text not in tuple(Packing):
        raise ArgumentTypeError(f"{text!r} is no way to place a job. Use pack or spread.")
    return text


def _checked(parse: Callable[[str], object]) -> Callable[[str], str]:
    """The API reads the text too, but here the message can name the flag."""

    def read(text: str) -> str:
        try:
            parse(text)
        except BadInput as error:
            raise ArgumentTypeError(str(error)) from error
        return text

    return read


def _each(read: Callable[[str], object]) -> Callable[[str], list[object]]:
    return lambda text: [read(word.strip()) for word in text.split(",") if text]


def _one(read: Callable[[str], object]) -> Callable[[str], list[object]]:
    return lambda text: [read(text)] if text else []


_size = _checked(lambda text: text == "0" or parse_size(text))
_ids = _each(reference)

# fmt: off
GROUPS = {
    "what it needs": (
        Flag("gpus", "N", _amount, "GPUs in all, or a part of one such as 0.25 (default: 0)"),
        Flag("gpu-part", "F", _amount, "only this part of each GPU, such as 0.5"),
        Flag("gpu-memory", "SIZE", _size, "only this much of each GPU's memory"),
        Flag("cpus", "N", _amount, "CPUs on each host (default: in proportion to its GPUs)"),
        Flag("memory", "SIZE", _size, "memory on each host (default: in proportion)"),
        Flag("hosts", "N", _whole, "exactly this many hosts, with its GPUs spread evenly"),
        Flag("device", "NAME[:N]", _one(_checked(parse_device)),
             "another device on each host, as in fpga:2,model=u250", "devices"),
    ),
    "where it runs": (
        Flag("pool", "P,...", _each(str), "the pools that it accepts, best first", "pools"),
        Flag("gpu-model", "M,...", _each(str), "the models that it accepts", "gpu_models"),
        Flag("label", "L", _one(str), "only on hosts with rack=r7, rack=r7|r8, rack!=r7 or ssd",
             "labels"),
        Flag("within", "KEY", str, "all its hosts agree on this label, such as rack"),
        Flag("host-packing", "HOW", _packing, "pack onto the fullest hosts, or spread"),
        Flag("gpu-packing", "HOW", _packing, "pack parts onto the fullest GPUs, or spread"),
    ),
    "its terms": (
        Flag("budget", "B", str, "the budget to charge (default: your first)"),
        Flag("min-runtime", "D", duration,
             "how long each run is safe from preemption; 0 is free and never safe"),
        Flag("time-limit", "D", duration, "stop a run after this long, which counts as a failure"),
        Flag("grace", "D", duration,
             "the time from the stop signal to the kill, if less than the cluster's"),
        Flag("no-requeue", "", None,
             "cancel the job if it is preempted, or if its host fails and it has no retry left"),
        Flag("retries", "N", _whole,
             "run it again up to N times if it fails or passes its time limit; "
             "a preemption or a host's fault uses none"),
        Flag("lease", "", None,
             "stop a run whose host is cut off, so that two runs never overlap; "
             "needed only if the hosts do not share its folder, or you cannot write it"),
        Flag("priority", "N", _whole, "higher goes first among your own"),
    ),
    "when it runs": (
        Flag("array", "0-9", _checked(parse_array),
             "a task for each index; also 1,5,7 and 0-98:2, and 0-99%%10 for ten at once"),
        Flag("after-ok", "ID,...", _ids, "once these have succeeded", "after_ok"),
        Flag("after-any", "ID,...", _ids, "once these have ended", "after_any"),
        Flag("after-not-ok", "ID,...", _ids, "once these have failed or been cancelled",
             "after_not_ok"),
        Flag("hold", "", None, "not until `tenure release`"),
    ),
    "how it runs": (
        Flag("folder", "DIR", str, "where it runs (default: here)"),
        Flag("per-gpu", "", None, "start a process for each GPU, in place of one on each host"),
        Flag("stop-signal", "SIG", _checked(parse_signal), "such as USR1 (default: TERM)"),
        Flag("warn-before", "D", duration,
             "send the stop signal this long before the time limit; "
             "a run that then exits with 0 or 75, or dies of it, is queued again"),
        Flag("output", "PATH", str,
             "write its output here too: %%j is the job, %%A the array, %%a the index, "
             "%%r the run, %%N the host, %%n its rank, %%x the name, %%u the user. "
             "With no %%N or %%n, each host of a gang but the first adds .%%N"),
        Flag("errors", "PATH", str, "write its standard error here (default: with its output)"),
        Flag("image", "IMAGE", str, "run it in this container image"),
        Flag("runtime", "NAME", str, "docker, podman or apptainer (default: the host's)"),
        Flag("mount", "FROM[:TO[:ro]]", _one(str), "a folder for the container", "mounts"),
    ),
    "keeping track": (
        Flag("name", "TEXT", str, "what lists call it"),
        Flag("comment", "TEXT", str, "a note that everyone can read"),
        Flag("key", "TEXT", str, "the same key and request again give the same job"),
        Flag("webhook", "URL", str, "is told when it starts, is preempted or ends"),
    ),
}
# fmt: on
FLAGS = [flag for group in GROUPS.values() for flag in group]


def add_job_flags(parser: ArgumentParser, only: Collection[str] | None = None) -> None:
    """`only` lists keywords. A flag that is not given is None, so that a file's value can stay."""
    for title, flags in GROUPS.items():
        add = parser.add_argument_group(title).add_argument
        for flag in flags:
            if only is None or flag.keyword in only:
                _add(add, flag)


def given_in(args: Namespace) -> dict[str, Any]:
    """As keywords of `prepare`."""
    values = ((flag.keyword, getattr(args, flag.keyword, None)) for flag in FLAGS)
    return {keyword: value for keyword, value in values if value is not None}


def _add(add: Callable[..., object], flag: Flag) -> None:
    if flag.read:
        how = {"action": "extend" if flag.lists else "store", "type": flag.read}
        add(f"--{flag.name}", dest=flag.keyword, metavar=flag.metavar, help=flag.help, **how)
        return
    on = flag.name.removeprefix("no-")
    for name, value in ((on, True), (f"no-{on}", False)):  # The unlisted one undoes a file's.
        text = flag.help if name == flag.name else SUPPRESS
        add(f"--{name}", dest=flag.keyword, action="store_const", const=value, help=text)
