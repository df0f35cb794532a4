"""The folder where `tenure up` keeps its data, and leaves its address for other commands."""

import os
from pathlib import Path


class Home:
    """The names of a home's files. None of them need exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.url_file = path / "url"
        self.token_file = path / "token"
        self.ca_file = path / "ca.pem"
        self.server_uid_file = path / "server-uid"  # the API's account, at a login with no TLS
        self.log_file = path / "log.db"
        self.database_file = path / "tenure.db"
        self.snapshots = path / "snapshots"
        self.agent_state = path / "agent"  # of the agent inside `tenure up`
        self.own_hosts = path / "own-hosts"  # the names of those that `tenure up` last ran
        self.local_hosts = path / "local-hosts"  # of tiers whose provider is local
        self.backends_file = path / "backends.json"
        self.key_file = path / "secrets.key"  # the one that `tenure up` makes
        self.import_file = path / "importing"  # there while an import is unfinished

    def has_cluster(self) -> bool:
        """Whether a cluster keeps its data here. If not, the home holds at most a login."""
        return any(map(os.path.exists, (self.log_file, self.backends_file)))

    @classmethod
    def find(cls) -> "Home":
        """$TENURE_HOME, or else ~/.tenure."""
        return cls(Path(os.environ.get("TENURE_HOME") or "~/.tenure").expanduser().absolute())
