"""The latest step that a client has seen, so that it reads its own writes from any API."""

from msgspec.structs import replace

from tenure.services.client.dialogue import Reply, Request, Response


class Bookmark:
    def __init__(self) -> None:
        self._step = 0

    def stamped(self, request: Request) -> Request:
        return replace(request, step=self._step)

    def note(self, request: Request, reply: Reply) -> None:
        if not isinstance(reply, Response) or reply.status >= 300 or reply.step is None:
            return
        # An API answers as of an earlier step only if its journal ends there, as after a restore.
        went_back = reply.step < request.step
        self._step = reply.step if went_back else max(self._step, reply.step)
