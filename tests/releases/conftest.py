from tests.live.conftest import new_cluster  # noqa: F401
