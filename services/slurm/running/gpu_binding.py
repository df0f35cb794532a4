"""Which of a step's GPUs on a host each of its tasks sees, as --gpu-bind says."""

import re
from collections.abc import Sequence

from tenure.schemas.errors import BadInput
from tenure.schemas.wording import plural

_NUMBER = r"(?:0x[0-9a-f]{1,8}|[0-9]{1,4})"
_REPEAT = r"(?:\*[1-9][0-9]{0,3})?"
_MAP, _MASK = _NUMBER + _REPEAT, r"(?:0x)?[0-9a-f]{1,8}" + _REPEAT
_BINDING = re.compile(
    r"|none|closest|(?:single|per_task):[1-9][0-9]{0,3}"
    rf"|map_gpu:{_MAP}(?:,{_MAP})*|mask_gpu:{_MASK}(?:,{_MASK})*"
)


def parse_binding(text: str) -> str:
    binding = re.sub("^verbose(,|$)|,verbose$", "", text.lower())
    binding = re.sub("^(map|mask):", r"\1_gpu:", binding)  # as --tres-bind writes them
    if not _BINDING.fullmatch(binding):
        raise BadInput(
            f"--gpu-bind is {text!r}. "
            "Use none, closest, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST."
        )
    return "" if binding == "closest" else binding  # No task has cores of its own to be close to.


def bound_gpus(binding: str, task: int, gpus: Sequence[int]) -> tuple[int, ...]:
    """`task` counts from 0 on its host. A list that is too short for the tasks starts again."""
    kind, _, value = binding.partition(":")
    if not (gpus and value):
        return tuple(gpus)
    if kind == "single":
        return (gpus[task // int(value) % len(gpus)],)
    if kind == "per_task":
        places = [(task * int(value) + each) % len(gpus) for each in range(int(value))]
        return tuple(gpus[place] for place in sorted(set(places)))
    repeats = (each.partition("*") for each in value.split(","))
    items = [item for item, _, times in repeats for _ in range(int(times or 1))]
    item = items[task % len(items)]
    number = int(item, 16 if kind == "mask_gpu" or "x" in item else 10)
    places = [number] if kind == "map_gpu" else [n for n in range(32) if number >> n & 1]
    if max(places, default=0) >= len(gpus):
        raise BadInput(
            f"--gpu-bind names GPU {max(places)}, and the step has {plural(len(gpus), 'GPU')} on "
            "a node. Count the step's own GPUs, from 0."
        )
    return tuple(gpus[place] for place in places)
