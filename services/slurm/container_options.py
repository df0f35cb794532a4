"""Pyxis's flags, which say what container a step or a script runs in."""

import os
import re
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.services.slurm.options import Flags, env_flags, split_flag

_FROM_VARIABLES = "container-image container-mounts container-workdir container-name container-env"
_MOUNT_FLAGS = {"", "ro", "rw", "bind", "rbind", "nosuid", "nodev"}
_MOUNT_FLAGS |= {prefix + kind for prefix in ("", "r") for kind in ("private", "slave", "shared")}
_IMAGE_FILES = (".sqsh", ".squashfs", ".sif")


class ContainerOptions(Frozen, frozen=True, omit_defaults=True):
    """`image` and `mounts` are written as for `tenure submit`. None leaves the runtime's way."""

    image: str = ""
    name: str = ""
    mounts: tuple[str, ...] = ()
    folder: str = ""  # Empty is the image's own.
    kept_names: tuple[str, ...] = ()  # of variables that go in although they describe the host
    mounts_home: bool | None = None
    is_root: bool = False
    runs_entry_point: bool = False
    is_writable: bool | None = None


def container_options(given: Flags) -> ContainerOptions | None:
    """As in Pyxis, the other flags do nothing without an image or a name."""
    given = env_flags("PYXIS_", _FROM_VARIABLES) | given
    if given.get("container-image") == "":
        raise BadInput("--container-image is empty. Name an image, such as ubuntu:24.04.")
    if not (given.get("container-image") or given.get("container-name")):
        return None
    return ContainerOptions(
        image=_image(given.get("container-image", "")),
        name=given.get("container-name", "").partition(":")[0],
        mounts=tuple(map(_mount, split_flag(given, "container-mounts"))),
        folder=given.get("container-workdir", ""),
        kept_names=tuple(split_flag(given, "container-env")),
        mounts_home=_switch(given, "container-mount-home", "no-container-mount-home"),
        is_root=bool(_switch(given, "container-remap-root", "no-container-remap-root")),
        runs_entry_point=bool(_switch(given, "container-entrypoint", "no-container-entrypoint")),
        is_writable=_switch(given, "container-writable", "container-readonly"),
    )


def _image(text: str) -> str:
    """Pyxis writes `USER@REGISTRY#IMAGE`. The runtime has the user's name with its password."""
    if text.startswith(("/", ".")) or text.endswith(_IMAGE_FILES):
        return str(Path(text).absolute())
    name = re.sub("^(docker|dockerd|podman)://", "", text)
    return re.sub("^[^@#]*@(?=.*#)", "", name).replace("#", "/", 1)


def _mount(text: str) -> str:
    source, target, flags = (*text.split(":", 2), "", "")[:3]
    modes = {mode for mode in flags.split("+") if not mode.startswith("x-")}
    is_path = source.startswith(("/", ".")) and target[:1] in ("", "/")
    if not is_path or modes - _MOUNT_FLAGS:
        raise BadInput(
            f"--container-mounts has {text!r}. Write /FROM, /FROM:/TO or /FROM:/TO:ro, "
            "with commas between the mounts."
        )
    source = os.path.abspath(source)  # noqa: PTH100
    return f"{source}:{target or source}:{'ro' if 'ro' in modes else 'rw'}"


def _switch(given: Flags, on: str, off: str) -> bool | None:
    """The flag that was given last counts."""
    return next((flag == on for flag in reversed(given) if flag in (on, off)), None)
