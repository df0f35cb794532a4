"""The built-in check of free space where runs keep their records and output."""

import shutil
from pathlib import Path

from tenure.schemas.health import Health
from tenure.schemas.units import MIB, format_duration, seconds
from tenure.services.agent.errands import Errands
from tenure.services.agent.health.verdict import WELL, Finding, degraded


class DiskCheck:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._errands = Errands()

    async def look(self, health: Health) -> Finding:
        disk = f"the disk of {self._folder}"
        try:
            free = await self._errands.do(self._free_mb, seconds(health.check_timeout))
        except TimeoutError:
            return degraded(f"{disk} did not answer in {format_duration(health.check_timeout)}")
        except OSError as error:
            return degraded(f"{disk} cannot be used: {error.strerror}")
        if free >= health.min_free_disk_mib:
            return WELL
        # Not the amount: a host's reason repeats a finding whose words have changed.
        return degraded(f"{disk} has under {health.min_free_disk_mib:,} MB free (min_free_disk)")

    def _free_mb(self) -> int:
        return shutil.disk_usage(self._folder).free // MIB
