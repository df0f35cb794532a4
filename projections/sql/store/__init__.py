"""The store: what is not history. A rebuild never touches it, and a backup includes it."""

from tenure.projections.sql.store.backup import dump_store, load_store_rows
from tenure.projections.sql.store.environments import Environments
from tenure.projections.sql.store.output import Output
from tenure.projections.sql.store.shells import Shells
from tenure.projections.sql.store.tokens import Sessions, Tokens

__all__ = ["Environments", "Output", "Sessions", "Shells", "Tokens", "dump", "load"]
