"""Notices a reboot that is under way: `systemctl reboot` returns before the machine goes down.

Checks that ran in that gap would blame the reboot for not helping, or give a dying host new runs.
"""

import asyncio

from tenure.schemas.health import Condition, Health
from tenure.schemas.units import SECOND
from tenure.services.agent.health.site_check import SiteCheck

PAUSE_SECONDS = 2.0

# Run as a check, whose "dead" is yes. In turn: a shutdown that is scheduled, has begun, or is
# delayed by an inhibitor.
IS_GOING_DOWN = """
[ -e /run/systemd/shutdown/scheduled ] ||
[ "$(systemctl is-system-running)" = stopping ] ||
[ "$(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \
     org.freedesktop.login1.Manager PreparingForShutdown)" = "b true" ] && exit 2
exit 0
"""


async def wait_while_going_down(host: str) -> None:
    """If the machine does go down, the agent ends in here."""
    probe = SiteCheck(host, IS_GOING_DOWN)
    terms = Health(checks=(IS_GOING_DOWN,), check_timeout=10 * SECOND)
    while True:
        await asyncio.sleep(PAUSE_SECONDS)
        if (await probe.look(terms)).condition is not Condition.DEAD:
            return
