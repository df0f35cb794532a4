"""A credential from 0.1.0 names no start, so it holds only for a run from before the upgrade."""

import hmac

from tenure.projections.replica import Replica
from tenure.projections.sql.store.backup import trim_store
from tenure.projections.sql.store.keys import shared_key
from tests.support.api import Caller, running_lab


async def test_it_holds_for_a_run_that_was_going_on_and_for_no_later_one(
    open_log, open_database, tmp_path
):
    log, database = await open_log(), await open_database(tmp_path / "tenure.db")
    async with running_lab(log, database) as lab:
        await lab.admin.submit()
        await trim_store(database, log, replica := Replica(log.id))  # as the first start does
        await lab.admin.submit()
        statuses = []
        for job in (1, 2):
            claim = f"{replica.head.origin}.{job}.1".encode()
            signature = hmac.new(await shared_key(database, "runs"), claim, "sha256").hexdigest()
            run = Caller(lab.session, lab.url, f"tenure_run.{job}.1.{signature}")
            statuses.append((await run.send("GET", f"/v1/jobs/{job}"))[0])
    assert statuses == [200, 401]
