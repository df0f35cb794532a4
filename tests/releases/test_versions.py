"""A version that a release had goes on meaning what it meant then."""

import json

import pytest

from tenure.schemas.formats import PROTOCOL
from tenure.services.audit.archive import Archive
from tenure.services.audit.chain import chain_of
from tenure.services.audit.verify import verify
from tenure.streams.journal import BrokenJournal
from tests.releases.versions import agents_schemas
from tests.releases.write_home import HOMES

pytestmark = pytest.mark.parametrize("release", sorted(HOMES.iterdir()), ids=lambda path: path.name)


async def test_the_journals_of_its_random_labs_pass_an_audit(release):
    labs = sorted(release.glob("labs/*.avro"))
    assert labs
    for lab in labs:
        with Archive.open(lab) as archive:
            try:
                await verify(chain_of(archive.batches()))
            except BrokenJournal as fault:
                pytest.fail(f"{lab.name}: {fault}\nIf the change is meant, raise POLICY_VERSION.")


def test_the_protocol_is_raised_if_agents_send_another_schema(release):
    spoken = json.loads((release / "protocol.json").read_text())
    if spoken["protocol"] >= PROTOCOL:
        assert spoken == {"protocol": PROTOCOL, "schemas": agents_schemas()}, "Raise PROTOCOL."
