"""Slurm's flags as the keywords of `Client.submit`. `scontrol update` shares some."""

import math
import re
from collections import defaultdict
from itertools import chain
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import MiB, format_seconds
from tenure.services.client.client import Client
from tenure.services.slurm.names import names_in, references_of
from tenure.services.slurm.notation import parse_limit, parse_memory
from tenure.services.slurm.options import Given, listed
from tenure.services.slurm.plan import Layout
from tenure.services.slurm.submitting.site import Site
from tenure.services.slurm.voice import Voice
from tenure.services.slurm.wish import Wish

Terms = dict[str, Any]

DEFAULT_NICE = "100"
_AWAITED = {
    "afterok": "after_ok",
    "aftercorr": "after_ok",
    "afterany": "after_any",
    "afternotok": "after_not_ok",
}


def naming(given: Given, site: Site, voice: Voice) -> Terms:
    comment = given.get("comment")
    if comment and len(comment) > MAX_TEXT_LENGTH:  # Tools make long ones, and no user can help it.
        voice.warn(f"--comment is cut to {MAX_TEXT_LENGTH} characters.")
    return {
        "name": given.get("job-name"),
        "comment": comment and comment[:MAX_TEXT_LENGTH],
        "budget": given.get("account") or None,
        "pools": site.partitions or None,
        "priority": _priority(given),
    }


def timing(given: Given, site: Site, voice: Voice) -> Terms:
    limit, least = (_whole_minutes(given.get(flag, "0")) for flag in ("time", "time-min"))
    wanted, cap = least or limit, site.max_min_runtime
    if wanted and wanted > cap:
        voice.warn(
            f"--{'time-min' if least else 'time'} is over the "
            f"{format_seconds(cap)} for which a job can be protected. "
            "After that it may be preempted, so have it save checkpoints."
        )
    return {"time_limit": limit, "min_runtime": wanted and min(wanted, cap)}


def resources(given: Given, wish: Wish, layout: Layout, site: Site, voice: Voice) -> Terms:
    """A job with GPUs that names no CPUs or memory gets its GPUs' share of the host's."""
    nodes, memory = len(layout.tasks), _memory(given, layout, voice)
    names_cpus = wish.cpus_per_task or wish.cpus_per_gpu or wish.cpus_per_node or not layout.gpus
    if "exclusive" in given and not any(0 < host.gpus == layout.gpus for host in site.hosts):
        voice.warn("--exclusive is ignored: to have a host's GPUs alone, ask for all of them.")
    models, labels = _constraints(given.get("constraint", ""), site)
    labels += [f"host={'|'.join(wish.on)}"] if wish.on else []
    labels += [f"host!={'|'.join(part)}" for part in _short_enough(wish.not_on)]
    if len(wish.on) not in (0, nodes):
        voice.warn(f"--nodelist is taken as a choice: the job gets {nodes} of those.")
    models = [*(wish.gpu_models or models)] if layout.gpus else []
    if models and not site.knows_gpu_models:
        voice.warn(f"the model {models[0]} in --gres or --gpus is ignored: no host names its own.")
        models = []
    return {
        "gpus": layout.gpus * nodes,
        "hosts": nodes if nodes > 1 else None,
        "cpus": layout.cpus if names_cpus else None,
        "memory": f"{memory}M" if memory else None,
        "gpu_models": models,
        "devices": wish.devices,
        "labels": labels,
    }


def dependencies(given: Given, client: Client, voice: Voice) -> Terms:
    if "?" in given.get("dependency", ""):
        raise BadInput("--dependency with ? is not supported: a job waits for all. Use commas.")
    awaited: dict[str, list[str]] = defaultdict(list)
    for each in listed(given, "dependency"):
        kind, *jobs = (f"afterany:{each}" if each[0].isdigit() else each).split(":")
        if kind == "singleton":
            mine = client.jobs(user=client.whoami().user)
            awaited["after_any"] += [j.reference for j in mine if j.name == given["job-name"]]
        elif kind in _AWAITED and jobs:
            awaited[_AWAITED[kind]] += _awaitable(jobs)
        else:
            raise BadInput(
                f"--dependency={each} is not supported. "
                "Use afterok:ID, afterany:ID, afternotok:ID or singleton."
            )
        if kind == "aftercorr":
            voice.warn("--dependency=aftercorr is taken as afterok: each task waits for all.")
    return awaited


def _awaitable(ids: list[str]) -> list[str]:
    """Here an array's bare id is the whole array, wherever it is written."""
    references = (references_of(names_in(id)) if id.isdecimal() else [id] for id in ids)
    return [each.removesuffix("_*") for each in chain.from_iterable(references)]


def _whole_minutes(text: str) -> int | None:
    seconds = parse_limit(text)
    return seconds and math.ceil(seconds / 60) * 60


def _priority(given: Given) -> int | None:
    for flag, sign in (("priority", 1), ("nice", -1)):
        if flag in given:
            if not re.fullmatch("[-+]?[0-9]{1,9}", text := given[flag] or DEFAULT_NICE):
                raise BadInput(f"--{flag} is {text!r}. Use a whole number.")
            return sign * int(text)
    return None


def _memory(given: Given, layout: Layout, voice: Voice) -> MiB:
    for flag, times in (("mem", 1), ("mem-per-cpu", layout.cpus), ("mem-per-gpu", layout.gpus)):
        if flag in given:
            if not (memory := parse_memory(given[flag]) * times):
                voice.warn(f"--{flag}={given[flag]} is ignored: it gets its share of the host's.")
            return memory
    return 0


def _constraints(text: str, site: Site) -> tuple[list[str], list[str]]:
    """A feature is a label, such as `ib` or `rack=r7`, or else a model of GPU."""
    if re.search(r"[][*]", text):
        raise BadInput(f"--constraint={text} is not supported. Use only names, & and |.")
    models: list[str] = []
    labels: list[str] = []
    for feature in filter(None, (each.strip("() ") for each in re.split("[&,]", text))):
        choices = feature.split("|")
        is_label = any(label in choices for host in site.hosts for label in host.labels)
        in_models = (c.lower() in host.gpu_model.lower() for c in choices for host in site.hosts)
        if not is_label and any(in_models):
            models += choices
        elif len(choices) == 1 or "=" in feature:
            labels.append(feature)
        else:
            raise BadInput(
                f"--constraint={feature} is not supported: | chooses among GPU models, "
                "or among one label's values, as in rack=r1|r2."
            )
    return models, labels


def _short_enough(hosts: tuple[str, ...]) -> list[tuple[str, ...]]:
    size = max(1, (MAX_TEXT_LENGTH - len("host!=")) // (1 + max(map(len, hosts), default=0)))
    return [hosts[start : start + size] for start in range(0, len(hosts), size)]
