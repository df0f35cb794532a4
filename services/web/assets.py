"""The files that a browser loads: our own, and Plotly from its installed package."""

import gzip
import hashlib
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

CHART_LIBRARY = "plotly.min.js"

# Plotly fills an empty <style> through the CSS object model. This is the empty string's hash.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self'; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    media_type: str
    plain: bytes
    compressed: bytes


def exists(name: str) -> bool:
    return name in _files()


@cache
def load(name: str) -> Asset:
    """Call this in a thread, since Plotly takes a while to compress."""
    content = _files()[name].read_bytes()
    return Asset(_MEDIA_TYPES[Path(name).suffix], content, gzip.compress(content, 6, mtime=0))


@cache
def version() -> str:
    """A hash of all assets. It is part of their addresses, so browsers may cache them for ever."""
    own = (file.read_bytes() for name, file in sorted(_files().items()) if name != CHART_LIBRARY)
    return hashlib.sha256(b"".join(own) + metadata.version("plotly").encode()).hexdigest()[:12]


@cache
def _files() -> dict[str, Traversable]:
    own = (resources.files("tenure.services.web") / "static").iterdir()
    library = metadata.distribution("plotly").locate_file(f"plotly/package_data/{CHART_LIBRARY}")
    served = {file.name: file for file in own if Path(file.name).suffix in _MEDIA_TYPES}
    return served | {CHART_LIBRARY: Path(str(library))}
