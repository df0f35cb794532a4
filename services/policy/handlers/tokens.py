"""Records each change to a token once, however many APIs report it."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import TokenChanged
from tenure.schemas.units import Millis


def record(cluster: Cluster, now: Millis, event: TokenChanged) -> Iterator[d.Decision]:
    fields = event.token, event.user, event.role, event.at
    if event.order <= cluster.last_token_change:
        yield d.Refuse(d.Refusal.REPEATED, f"that change to token {event.token} is recorded")
    elif event.is_revoked:
        yield d.RevokeToken(*fields, c.TokenRevoked(event.by, event.note))
    else:
        yield d.MakeToken(*fields, event.expires, c.TokenMade(event.by, event.note))
