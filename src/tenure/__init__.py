"""Tenure: a GPU cluster scheduler with budgets of GPU time.

The public names are those in `__all__` of this module, `tenure.types` and `tenure.decisions`. All
other modules are private, and may change in any release.

Every program of Tenure imports this module first, so each name here loads only when it is used.
"""

TYPE_CHECKING = False  # `typing` is slow to load

if TYPE_CHECKING:
    from tenure.schemas.errors import BadInput, TenureError, Unavailable
    from tenure.schemas.http.protocol import Conflict, NotFound
    from tenure.services.client.calls.history import AsyncSubscription, Subscription
    from tenure.services.client.calls.jobs import AsyncJob, Job
    from tenure.services.client.checkpoints import CheckpointTimer
    from tenure.services.client.client import AsyncClient, Client
    from tenure.services.client.errors import Denied, Unconfirmed, WaitTimeout

__all__ = [
    "AsyncClient",
    "AsyncJob",
    "AsyncSubscription",
    "BadInput",
    "CheckpointTimer",
    "Client",
    "Conflict",
    "Denied",
    "Job",
    "NotFound",
    "Subscription",
    "TenureError",
    "Unavailable",
    "Unconfirmed",
    "WaitTimeout",
]

_NAMES_BY_MODULE = {
    "tenure.schemas.errors": "BadInput TenureError Unavailable",
    "tenure.schemas.http.protocol": "Conflict NotFound",
    "tenure.services.client.calls.history": "AsyncSubscription Subscription",
    "tenure.services.client.calls.jobs": "AsyncJob Job",
    "tenure.services.client.checkpoints": "CheckpointTimer",
    "tenure.services.client.client": "AsyncClient Client",
    "tenure.services.client.errors": "Denied Unconfirmed WaitTimeout",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in ("decisions", "types"):
        return import_module(f"tenure.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'tenure' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
