"""The settings for suspending runs, in the table [suspend]."""

from collections.abc import Iterator

from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import DAY, HOUR, MINUTE, MiB, Millis


class SuspendSettings(Frozen, frozen=True):
    """With no `folder`, a run can be restored only on the machine that suspended it.

    With a `dump_time` of 0, no run is suspended.
    """

    folder: str = ""
    dump_time: Millis = 3 * MINUTE
    keep_images: Millis = 7 * DAY
    max_image_mib: MiB = 256 * 1024


def suspend_faults(settings: SuspendSettings) -> Iterator[str]:
    folder = settings.folder
    is_path = folder.startswith("/") and folder.isprintable() and len(folder) <= MAX_TEXT_LENGTH
    if folder and not is_path:
        yield 'folder in [suspend] is not a full path. Write it like "/shared/suspended".'
    if not 0 <= settings.dump_time <= HOUR:
        yield "dump_time in [suspend] is out of range. Use up to 1h, or 0 to suspend nothing."
    if settings.keep_images < MINUTE:
        yield "keep_images in [suspend] is too short. Use at least 1m."
    if settings.max_image_mib < 1:
        yield 'max_image in [suspend] is 0. Use a size such as "256G".'
