"""Writes the Avro schemas out after a change to the types: `python -m tenure.schemas.publish`."""

import json

from tenure.schemas.avro.codec import CODECS, MARKER, SCHEMA_FOLDER


def publish() -> None:
    (SCHEMA_FOLDER / "history").mkdir(exist_ok=True)
    for codec in CODECS:
        version = codec.header.removeprefix(MARKER).hex()
        current = SCHEMA_FOLDER / f"{codec.name}.avsc"
        current.write_text(json.dumps(codec.schema, indent=2) + "\n")
        kept = SCHEMA_FOLDER / "history" / f"{codec.name}.{version}.avsc"
        kept.write_text(json.dumps(codec.schema, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    publish()
