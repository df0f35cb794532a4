"""From terms as people write them to a `JobRequest`, in the core's units."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.jobs import Terms
from tenure.schemas.jobs import JobRequest
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_LABELS, MAX_RETRIES
from tenure.schemas.needs import DeviceNeed, Needs
from tenure.schemas.notation import parse_device
from tenure.schemas.units import WHOLE, MiB, Parts, parse_size, parts_of
from tenure.services.api import checks

Reader = Callable[[str, Any], object]


def with_terms(request: JobRequest, terms: Terms) -> JobRequest:
    """What the terms leave out stays as the request has it."""
    plain = {
        field: read(field, value)
        for field, read in _PLAIN.items()
        if (value := getattr(terms, field)) is not None
    }
    needs = {
        need: read(field, value)
        for field, (need, read) in _NEEDS.items()
        if (value := getattr(terms, field)) is not None
    }
    needs = _implied_share(terms) | needs
    if terms.gpu_memory or terms.gpu_part is not None:
        plain.setdefault("gpus", request.gpus or int(replace(Needs(), **needs).shares_gpus))
    return replace(request, needs=replace(request.needs, **needs), **plain)


def _implied_share(terms: Terms) -> dict[str, object]:
    """A fraction for `gpus` is a part of one. Each way to share a GPU replaces the other."""
    if terms.gpus and terms.gpus < 1:
        if terms.gpu_part is not None:
            raise BadInput("`gpus` is a fraction, and `gpu_part` is given too. Give one of them.")
        return {"gpu_part": parts_of(terms.gpus), "gpu_memory_mib": 0}
    if terms.gpus is None and terms.gpu_part is None and not terms.gpu_memory:
        return {}
    return {"gpu_part": WHOLE, "gpu_memory_mib": 0}


def _gpus(field: str, gpus: float) -> int:
    checks.check_range(field, gpus)
    if gpus > 1 and gpus != int(gpus):
        raise BadInput(
            f"`gpus` is {gpus:g}, and a fraction must be below 1. For a part of each of several "
            "GPUs, give their number and `gpu_part`, as in --gpus 3 --gpu-part 0.5."
        )
    return max(int(gpus), int(gpus > 0))


def _gpu_part(field: str, part: float) -> Parts:
    if not 0 < part <= 1:
        raise BadInput(f"`{field}` is {part:g}. Use a part of a GPU, from 0.001 to 1.")
    return parts_of(part)


def _cpus(field: str, cpus: float) -> Parts:
    checks.check_range(field, cpus, most=MAX_CPUS_PER_HOST)
    return parts_of(cpus)


def _count(field: str, count: int) -> int:
    checks.check_range(field, count)
    return count


def _retries(field: str, retries: int) -> int:
    checks.check_range(field, retries, most=MAX_RETRIES)
    return retries


def _priority(field: str, priority: int) -> int:
    checks.check_range(field, priority, least=-checks.LARGEST)
    return priority


def _size(field: str, size: str) -> MiB:
    try:
        return 0 if size in ("", "0") else parse_size(size[:64])
    except BadInput as fault:
        raise BadInput(f"`{field}`: {fault}") from None


def _text(field: str, text: str) -> str:
    checks.check_text(field, text)
    return text


def _texts(field: str, texts: tuple[str, ...]) -> tuple[str, ...]:
    if len(texts) > MAX_LABELS:
        raise BadInput(f"`{field}` has {len(texts):,} entries. Use at most {MAX_LABELS}.")
    return tuple(_text(field, text) for text in texts)


def _devices(field: str, texts: tuple[str, ...]) -> tuple[DeviceNeed, ...]:
    return tuple(map(parse_device, _texts(field, texts)))


def _as_given(field: str, value: object) -> object:
    return value


_PLAIN: dict[str, Reader] = {
    "gpus": _gpus,
    "budget": _text,
    "pools": _texts,
    "min_runtime": checks.duration,
    "grace": checks.duration,
    "time_limit": checks.duration,
    "requeue": _as_given,
    "retries": _retries,
    "priority": _priority,
    "name": _text,
    "comment": _text,
}
_NEEDS: dict[str, tuple[str, Reader]] = {
    "gpu_part": ("gpu_part", _gpu_part),
    "gpu_memory": ("gpu_memory_mib", _size),
    "cpus": ("millicpus", _cpus),
    "memory": ("memory_mib", _size),
    "hosts": ("hosts", _count),
    "gpu_models": ("gpu_models", _texts),
    "labels": ("labels", _texts),
    "devices": ("devices", _devices),
    "within": ("within", _text),
    "host_packing": ("host_packing", _as_given),
    "gpu_packing": ("gpu_packing", _as_given),
}
