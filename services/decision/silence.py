"""When a host's silence is the host's fault. Pure: its caller brings the time."""

from collections.abc import Collection

from tenure.schemas.units import Millis

MANY_HOSTS = 3  # This many silent at once, if they are also most hosts, point to the network.
LIMITS_FOR_MANY = 12  # Then they are lost only after this many times the usual limit.


class Silence:
    def __init__(self) -> None:
        self._heard: dict[str, Millis] = {}

    def hear(self, host: str, now: Millis) -> None:
        """Anyone may send a heartbeat. A stranger's must not count towards "most hosts"."""
        if host in self._heard:
            self._heard[host] = now

    def forgive(self) -> None:
        """Nobody could have been heard lately, so every host gets a whole limit again."""
        self._heard.clear()

    def track(self, hosts: Collection[str], now: Millis) -> None:
        """These hosts should be heard. The limit of one that is new or back starts now."""
        self._heard = {host: self._heard.get(host, now) for host in hosts}

    def suspects(self, now: Millis, limit: Millis) -> list[str]:
        return [host for host, heard in self._heard.items() if now - heard > limit // 2]

    def lost(self, now: Millis, limit: Millis) -> list[str]:
        suspects = self.suspects(now, limit)
        if len(suspects) >= MANY_HOSTS and 2 * len(suspects) > len(self._heard):
            limit *= LIMITS_FOR_MANY
        return [host for host in suspects if now - self._heard[host] > limit]
