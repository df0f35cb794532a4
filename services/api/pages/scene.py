"""The cluster that a page shows, now or in the past, and who is looking."""

from typing import NamedTuple

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.api import TokenView
from tenure.schemas.errors import BadInput
from tenure.schemas.units import Millis, seconds
from tenure.services.api.call import Call
from tenure.services.api.checks import unix_time
from tenure.services.api.pages.powers import Powers
from tenure.services.web.rendering import render
from tenure.services.web.teams import Teams


class Scene(NamedTuple):
    cluster: Cluster
    now: Millis
    step: int
    token: TokenView
    at: float | None = None  # the past moment, as it was asked for

    @property
    def pools(self) -> list[str]:
        return [pool.name for pool in self.cluster.pools_for(gpus=1)]

    def render(self, template: str, **facts: object) -> str:
        config = self.cluster.config
        return render(
            template,
            at=self.at,
            now=seconds(self.now),
            step=self.step,
            window=seconds(config.policy.window),
            teams=Teams(config),
            powers=Powers(self.token, config, in_the_past=self.at is not None),
            **facts,
        )


def present(request: Call) -> Scene:
    follower = request.backend.follower
    return Scene(follower.cluster, follower.now(), follower.step, request.user)


async def scene_at(request: Call, at: float | None) -> Scene:
    if at is None:
        return present(request)
    if (time := unix_time("at", at)) > request.backend.follower.now():
        raise BadInput("that time is still to come. Choose an earlier one.")
    past = await request.backend.hindsight.at(time)
    return Scene(past.cluster, past.time, past.head.step, request.user, at)
