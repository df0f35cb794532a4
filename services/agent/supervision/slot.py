"""A slot: a file of one disk sector that holds a JSON object, and is rewritten in place.

A sector is written whole or not at all, and a rewrite needs no free space on the disk.
"""

import json
import os
from pathlib import Path
from typing import Any

SLOT_BYTES = 512


def write_slot(path: Path, fields: dict[str, Any], *, durable: bool) -> None:
    data = json.dumps(fields).encode().ljust(SLOT_BYTES)
    assert len(data) == SLOT_BYTES, f"{path.name} has outgrown its slot"
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(file, data)
        if durable:
            os.fdatasync(file)
    finally:
        os.close(file)


def read_slot(path: Path) -> Any:
    """None if nothing was ever written. Raises ValueError if the slot is damaged."""
    try:
        file = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        data = os.read(file, 2 * SLOT_BYTES)
    finally:
        os.close(file)
    return json.loads(data) if data else None


def sync_folders(*folders: Path) -> None:
    """Make the names in these folders outlast a loss of power."""
    for folder in folders:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
