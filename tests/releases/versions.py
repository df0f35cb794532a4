"""What a release's POLICY_VERSION and PROTOCOL stood for, kept beside its home."""

import asyncio
import json

from tenure.schemas.avro.codec import HOST_EVENTS, USAGE_EVENTS
from tenure.schemas.formats import PROTOCOL
from tenure.services.audit.archive import write_archive
from tests.support.policy.varied_lab import any_lab
from tests.support.storage.journals import chain_from, records_of

SEEDS = (1, 2, 3, 6)  # two varied labs, a small plain one and a large one
STEPS = 300


def agents_schemas():
    return {codec.name: codec.header.hex() for codec in (HOST_EVENTS, USAGE_EVENTS)}


def write_versions(release):
    spoken = {"protocol": PROTOCOL, "schemas": agents_schemas()}
    (release / "protocol.json").write_text(json.dumps(spoken, indent=1) + "\n")
    (release / "labs").mkdir(exist_ok=True)
    for seed in SEEDS:
        chain = chain_from(records_of(any_lab(seed).steps(STEPS)))
        asyncio.run(write_archive(release / "labs" / f"{seed}.avro", chain, None))
