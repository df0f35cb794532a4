import time
from types import SimpleNamespace

import msgspec

from tenure.schemas.http.hosts import HostView
from tenure.services.api.replica import last_heard
from tenure.services.cli.commands.doctor.cluster import check_hosts
from tenure.services.cli.output.cluster import print_hosts
from tests.support.waiting import until


async def test_a_host_is_silent_from_three_missed_heartbeats_until_the_next(
    lab, monkeypatch, capsys
):
    async def hosts():
        return msgspec.json.decode(
            msgspec.json.encode(await lab.admin.get("hosts")), type=list[HostView]
        )

    async def is_heard():
        await lab.admin.post("agent/h-1/heartbeat")
        return not (await hosts())[0].is_silent

    (joined,) = await hosts()
    assert joined.last_heard and not joined.is_silent
    monkeypatch.setattr(last_heard, "time", SimpleNamespace(time=lambda: time.time() + 60))
    print_hosts(await hosts())
    assert "ago  its agent is silent" in capsys.readouterr().out
    finding = next(check_hosts(await hosts(), can_grow=False))
    assert finding.level == "fault" and finding.message.startswith("silent, and lost if that lasts")
    await until(is_heard)
