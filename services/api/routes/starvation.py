"""Whether some class of job is left waiting."""

from litestar import get

from tenure.schemas.starvation import Starved
from tenure.services.api.call import Call
from tenure.services.api.rights import Action


@get("/starvation", action=Action.LOOK)
async def list_starved(request: Call) -> list[Starved]:
    """The widths and budgets that fall behind over the window, worst first. Usually none."""
    return await request.backend.starvation.starved()
