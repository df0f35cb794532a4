"""Refuses a home with a part that a newer release wrote, before any service acts on the rest."""

from tenure.services.agent.state_folder import refuse_newer
from tenure.services.client.home import Home
from tenure.services.provider.local_folder import LocalFolder


def refuse_newer_hosts(home: Home) -> None:
    """The log, the database and backends.json are checked as they are opened."""
    refuse_newer(home.agent_state)
    for folder in map(LocalFolder, home.local_hosts.glob("*/")):
        folder.posting()
        refuse_newer(folder.state)
