"""Remembers the GPUs and NVLinks that a host has had, so that a reboot cannot hide a loss."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from tenure.schemas.units import plural
from tenure.schemas.whole_file import replacing
from tenure.services.agent.health.driver import Reading

LinksByUuid = dict[str, frozenset[int]]

logger = logging.getLogger(__name__)


class Inventory:
    """Every call here blocks."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known: LinksByUuid | None = None
        self._saved: LinksByUuid = {}

    def losses(self, reading: Reading) -> list[str]:
        """Take in what is new, and say what is missing."""
        if self._known is None:
            self._known = self._saved = self._load()
        known = self._known
        found = {g.uuid: g.links_up.union(known.get(g.uuid, ())) for g in reading.gpus}
        # By count, so that a GPU that was replaced is not missed.
        if len(found) >= len(known):
            self._known = found
            self._save(found)
        losses = [*_vanished(known, reading), *_links_down(known, reading)]
        return losses and [*losses, f"if that is meant, delete {self._file} and restart the agent"]

    def _load(self) -> LinksByUuid:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=LinksByUuid)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            logger.warning("cannot read %s, so the GPUs here now count: %s", self._file, error)
            return {}

    def _save(self, known: LinksByUuid) -> None:
        if known != self._saved:
            with suppress(OSError):  # The disk has a check of its own, and this is tried again.
                with replacing(self._file) as file:
                    file.write(msgspec.json.encode(known, order="sorted"))
                self._saved = known


def _vanished(known: LinksByUuid, reading: Reading) -> Iterator[str]:
    if (count := len(known) - len(reading.gpus)) > 0:
        missing = sorted(known.keys() - {gpu.uuid for gpu in reading.gpus})
        which = reading.absence or missing[0] + (" and others" if missing[1:] else "")
        yield f"{count} of {plural(len(known), 'GPU')} vanished ({which})"


def _links_down(known: LinksByUuid, reading: Reading) -> Iterator[str]:
    for gpu in reading.gpus:
        if down := sorted(known.get(gpu.uuid, frozenset()) - gpu.links_up):
            yield f"GPU {gpu.number} has NVLink {' '.join(map(str, down))} down"
