"""The settings for suspending runs, in the table [suspend]."""

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, MINUTE, Millis


class SuspendSettings(Frozen, frozen=True):
    """With no `folder`, a run can be restored only on the machine that suspended it."""

    folder: str = ""
    dump_time: Millis = 3 * MINUTE
    keep_images: Millis = 7 * DAY
