"""Which hosts a job may have: Tenure's selectors and GPU models for `--constraint` and the rest."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import is_gpu_model
from tenure.schemas.http.hosts import HostView
from tenure.schemas.limits import MAX_LABELS, MAX_TEXT_LENGTH
from tenure.schemas.needs import selects
from tenure.services.slurm.messages import warn
from tenure.services.slurm.resources import ResourceRequest
from tenure.services.slurm.submitting.partitions import Partitions

Choices = tuple[str, ...]  # features, of which a host needs one
_MAX_DEPTH = 16


class HostFilter(NamedTuple):
    labels: tuple[str, ...] = ()
    gpu_models: Choices = ()

    def passes(self, host: HostView) -> bool:
        labels, models = (*host.labels, f"host={host.name}"), self.gpu_models
        has_model = not models or any(is_gpu_model(host.gpu_model, each) for each in models)
        return has_model and all(selects(selector, labels) for selector in self.labels)


def host_filter(
    constraint: str, wanted: ResourceRequest, has_gpus: bool, partitions: Partitions
) -> HostFilter:
    """A feature is a label, such as `ib` or `rack=r7`, or else a model of GPU."""
    labels, models = list(avoiding(wanted.not_on)), wanted.gpu_models
    if models and not partitions.knows_gpu_models:
        warn(f"the model {models[0]} in --gres or --gpus is ignored: no host names its own.")
        models = ()
    for choices in _Expression(constraint, partitions).parse() if constraint.strip() else ():
        one = _filter_for(choices, partitions.hosts)
        if one.gpu_models and (models or not has_gpus):  # A job has one list, and only with GPUs.
            labels += avoiding(host.name for host in partitions.hosts if not one.passes(host))
        else:
            labels, models = [*labels, *one.labels], models or one.gpu_models
    return HostFilter(tuple(labels), models)


def avoiding(hosts: Iterable[str]) -> Iterator[str]:
    return (f"host!={'|'.join(group)}" for group in label_groups(sorted(hosts)))


def label_groups(hosts: Sequence[str]) -> list[Sequence[str]]:
    """Split the hosts into groups that each fit in one selector."""
    size = max(1, (MAX_TEXT_LENGTH - len("host!=")) // (1 + max(map(len, hosts), default=0)))
    return [hosts[start : start + size] for start in range(0, len(hosts), size)]


def _filter_for(choices: Choices, hosts: Sequence[HostView]) -> HostFilter:
    keys = {label.partition("=")[0] for host in hosts for label in host.labels}
    names = [each.removeprefix("!") for each in choices]
    models = {host.gpu_model for host in hosts}
    has_model = any(is_gpu_model(model, name) for model in models for name in names)
    key, equals, _ = choices[0].partition("=")
    if names == list(choices):
        if equals and all(each.startswith(f"{key}=") or "=" not in each for each in choices):
            values = (each.removeprefix(f"{key}=") for each in choices)  # as in rack=r1|r2
            return HostFilter((f"{key}={'|'.join(values)}",))
        if not any("=" in each for each in choices):
            if not has_model or keys.issuperset(choices):
                return HostFilter(("|".join(choices),))
            if keys.isdisjoint(choices):
                return HostFilter(gpu_models=choices)
    elif len(choices) == 1 and not has_model:
        return HostFilter((names[0].replace("=", "!=", 1) if equals else choices[0],))
    # No one selector says it, so it is decided for the hosts that there are now.
    filters = [(_filter_for((name,), hosts), name in choices) for name in names]
    unsuited = (h.name for h in hosts if all(f.passes(h) != is_wanted for f, is_wanted in filters))
    return HostFilter(tuple(avoiding(unsuited)))


class _Expression:
    """Reads `a&(b|c)` from left to right, as Slurm does, into choices that must all be met."""

    def __init__(self, text: str, partitions: Partitions) -> None:
        self._text, self._partitions = text, partitions
        self._words = re.findall(r"[][()&|,*]|[^][()&|,*\s]+", text)[::-1]

    def parse(self) -> list[Choices]:
        if "*" in self._words:
            raise BadInput(
                f"--constraint={self._text} is not supported: it counts nodes. "
                "Use a heterogeneous job, with a constraint for each component."
            )
        return self._terms("", 0)

    def _terms(self, end: str, depth: int) -> list[Choices]:
        found = self._term(depth)
        while (word := self._words.pop() if self._words else "") != end:
            if word not in ("&", ",", "|") or len(found) > MAX_LABELS:
                raise self._unreadable()
            more = self._term(depth)
            found = [a + b for a, b in product(found, more)] if word == "|" else found + more
        return found

    def _term(self, depth: int) -> list[Choices]:
        word = self._words.pop() if self._words and depth < _MAX_DEPTH else ""
        if word == "(":
            return self._terms(")", depth + 1)
        if word == "[":
            return list(map(self._commonest, self._terms("]", depth + 1)))
        if not re.fullmatch(r"!?[A-Za-z0-9][A-Za-z0-9._/-]*(=[^=]+)?", word):
            raise self._unreadable()
        return [(word,)]

    def _commonest(self, choices: Choices) -> Choices:
        """In square brackets all nodes must have the same feature, so we choose it now."""
        hosts = self._partitions.hosts
        return (max(choices, key=lambda x: sum(map(_filter_for((x,), hosts).passes, hosts))),)

    def _unreadable(self) -> BadInput:
        return BadInput(f"--constraint is {self._text!r}. Write it like 'ib&(a100|h100)'.")
