"""`tenure recipes`: writes out the files for a deployment that come with the package."""

import re
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import tenure
from tenure.schemas.errors import BadInput
from tenure.schemas.system.disk import atomic_write
from tenure.schemas.wording import plural
from tenure.services.cli.output.terminal import note, print_line

SOURCE = Path(tenure.__file__).with_name("deploy")
# pyproject.toml puts these in the wheel. A checkout has others beside them.
PATTERNS = (
    "cluster.toml",
    "kafka-acls",
    "monitoring/*.json",
    "monitoring/*.yml",
    "systemd/*.env",
    "systemd/*.service",
)
USUAL_PREFIX = "/opt/tenure"
HIDDEN_FROM_SERVICES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def configure_recipes(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="created if it does not exist")
    meaning = "the units run FOLDER/bin/tenure and FOLDER/bin/python (default: this installation's)"
    add("--prefix", type=Path, metavar="FOLDER", help=meaning)
    add("--force", action="store_true", help="replace files that differ")


def run_recipes(args: Namespace) -> None:
    folder, prefix = args.folder.expanduser(), _checked_prefix(args.prefix)
    files = {
        folder / path.relative_to(SOURCE): _content(path, prefix)
        for pattern in PATTERNS
        for path in sorted(SOURCE.glob(pattern))
    }
    try:
        changed = [str(p) for p, data in files.items() if p.exists() and p.read_bytes() != data]
        if changed and not args.force:
            raise BadInput(
                f"this would replace {', '.join(changed)}, so nothing was written. "
                "Choose another folder, or add --force."
            )
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(data)
            path.chmod(_mode(path, data))
    except OSError as error:
        raise BadInput(
            f"cannot write the files in {folder}: {error.strerror}. Choose another folder."
        ) from error
    print_line(f"{folder} has {plural(len(files), 'file')}. The units run {prefix}/bin/tenure.")
    if any(prefix.is_relative_to(each) for each in HIDDEN_FROM_SERVICES):
        note(
            f"The sandbox of tenure@.service hides {prefix}. "
            f"Install Tenure elsewhere, such as in {USUAL_PREFIX}."
        )


def _checked_prefix(given: Path | None) -> Path:
    prefix = (given or Path(sys.prefix)).expanduser().absolute()
    if not given and not all((prefix / "bin" / name).exists() for name in ("tenure", "python")):
        raise BadInput(
            f"{prefix}/bin lacks `tenure` or `python`, and the units need both. Install Tenure in "
            f"a virtual environment, or name the one that the hosts have: --prefix {USUAL_PREFIX}."
        )
    if found := re.search(r"[^\w/.+@=,~-]", str(prefix)):
        raise BadInput(
            f"the units cannot name a folder with {found[0]!r} in its path, as {str(prefix)!r} "
            f"has. Install Tenure elsewhere, such as in {USUAL_PREFIX}."
        )
    return prefix


def _content(path: Path, prefix: Path) -> bytes:
    return path.read_bytes().replace(f"{USUAL_PREFIX}/bin/".encode(), bytes(prefix / "bin") + b"/")


def _mode(path: Path, data: bytes) -> int:
    if path.suffix == ".env":
        return 0o600  # Passwords will be put in it.
    return 0o755 if data.startswith(b"#!") else 0o644
