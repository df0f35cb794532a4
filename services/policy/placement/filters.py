"""Filters hosts by their description alone. Each filter can say, with numbers, why none passed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from tenure.projections.state.jobs import Constraints, Shape
from tenure.projections.state.pool import Unit
from tenure.schemas.hosts import CpusAndMemory, HostSpec, is_gpu_model
from tenure.schemas.needs import DeviceNeed, label_value, selector_parts, selects
from tenure.schemas.units import WHOLE, MiB, format_size
from tenure.schemas.wording import first_few, plural
from tenure.services.policy.placement.offers import devices_for

VALUES_LISTED = 8


class Filter(NamedTuple):
    requirement: str  # what a host must have
    passes: Callable[[HostSpec], bool]
    instead: Callable[[Sequence[HostSpec]], str]  # what the hosts that fail have
    remedy: str = "Change the request"


def filters_for(shape: Shape, unit: Unit) -> Iterator[Filter]:
    needs = shape[1]
    if isinstance(needs, Constraints):
        yield from _constraints(needs, unit)
    if needs.exclusive:
        yield _exact_size(shape, unit)
    if needs.gpu_models:
        yield _model(needs.gpu_models)
    yield from map(_label, (*needs.labels, *([needs.within] if needs.within else [])))
    yield from map(_device, needs.devices)
    if needs.gpu_memory_mib:
        yield _gpu_memory(needs.gpu_memory_mib)
    if needs.millicpus:
        cpus = needs.millicpus / WHOLE
        yield _amount(shape, unit, plural(cpus, "CPU"), cpus, attrgetter("cpus"), str)
    if memory := needs.memory_mib:
        what = f"{format_size(memory)} of memory"
        yield _amount(shape, unit, what, memory, attrgetter("memory_mib"), format_size)


def host_labels(spec: HostSpec) -> tuple[str, ...]:
    return *spec.labels, f"host={spec.name}"


def _constraints(needs: Constraints, unit: Unit) -> Iterator[Filter]:
    if account := needs.account:
        yield _account(account)
    if kind := needs.suspend_kind:
        yield Filter(
            "what it takes to restore its suspended run",
            # A tier's description has no name, and its hosts say what they can do once they join.
            lambda s: not s.name or (s.suspend_kind == kind and s.can_suspend(unit is Unit.GPU)),
            lambda specs: "they differ from the host that suspended it",
            "Wait for such a host, or have it start afresh with `tenure change --suspend never`",
        )
    if avoided := needs.avoided_hosts:
        yield Filter(
            "no record of its failing",
            lambda spec: spec.name not in avoided,
            lambda specs: f"it has failed on {_listed(avoided)}",
        )


def _account(account: str) -> Filter:
    def instead(specs: Sequence[HostSpec]) -> str:
        if any(spec.refuses_root and not spec.only_account for spec in specs):
            return "no job may run as root"
        return f"they run only the jobs of {_listed(spec.only_account for spec in specs)}"

    return Filter(
        f"an agent that runs jobs as the account {account!r}",
        lambda spec: spec.runs_jobs_of(account),
        instead,
        "Submit with an ordinary user's token"
        if account == "root"
        else "Have the agents started as root or, if all trust each other, with --shared-account",
    )


def _exact_size(shape: Shape, unit: Unit) -> Filter:
    """Only on a host of its own size does a job leave no slot to others."""
    each = shape[0] // (shape[1].hosts or 1)
    if unit is Unit.GPU:
        return Filter(
            f"exactly {plural(each, unit)}",
            lambda spec: spec.gpus == each,
            lambda specs: f"they have {_listed(str(spec.gpus) for spec in specs)}",
        )
    return Filter(
        f"no GPU and exactly {plural(each, unit)}",
        lambda spec: not spec.gpus and spec.cpus == each,
        lambda specs: f"they have {_listed(str(spec.cpus) for spec in specs)}",
    )


def _model(models: tuple[str, ...]) -> Filter:
    return Filter(
        f"GPUs of the model {' or '.join(models)}",
        lambda spec: any(is_gpu_model(spec.gpu_model, model) for model in models),
        lambda specs: f"there are: {_listed(spec.gpu_model for spec in specs)}",
    )


def _label(selector: str) -> Filter:
    key = selector_parts(selector)[0]

    def instead(specs: Sequence[HostSpec]) -> str:
        if values := {label_value(host_labels(spec), key) or "" for spec in specs} - {""}:
            return f"{key} is one of: {_listed(values)}"
        keys = (label.partition("=")[0] for spec in specs for label in spec.labels)
        return f"their labels are: {_listed(keys)}"

    return Filter(f"the label {selector}", lambda s: selects(selector, host_labels(s)), instead)


def _device(need: DeviceNeed) -> Filter:
    def instead(specs: Sequence[HostSpec]) -> str:
        if most := max(len(devices_for(spec, need)) for spec in specs):
            return f"the most is {most}"
        names = (" ".join((d.name, *d.labels)) for spec in specs for d in spec.devices)
        return f"their devices are: {_listed(names)}"

    requirement = " ".join((f"{need.count} of the device {need.name}", *need.labels))
    return Filter(requirement, lambda spec: len(devices_for(spec, need)) >= need.count, instead)


def _gpu_memory(least: MiB) -> Filter:
    return Filter(
        f"{format_size(least)} of memory on each GPU",
        lambda spec: spec.gpu_memory_mib >= least,
        lambda specs: f"the most is {format_size(max(spec.gpu_memory_mib for spec in specs))}",
    )


def _amount(
    shape: Shape,
    unit: Unit,
    what: str,
    least: float,
    amount_in: Callable[[HostSpec | CpusAndMemory], int],
    in_words: Callable[[int], str],
) -> Filter:
    """CPUs or memory. A job with whole GPUs may have all that a host has, and so take the host."""
    with_gpus = unit is Unit.GPU
    may_take_host = with_gpus and not shape[1].shares_gpus

    def most_on(spec: HostSpec) -> int:
        return amount_in(spec if may_take_host else spec.supply(with_gpus))

    whose = f" for jobs with {'a part of a GPU' if with_gpus else 'no GPU'}"
    return Filter(
        what if may_take_host else what + whose,
        lambda spec: most_on(spec) >= least,
        lambda specs: f"the most is {in_words(max(map(most_on, specs)))}",
    )


def _listed(values: Iterable[str]) -> str:
    return first_few(sorted(set(values) - {""}), VALUES_LISTED) or "none"
