"""Alembic's migrations, which bring a database of any earlier release up to `tables`."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from tenure.schemas.errors import TenureError
from tenure.schemas.formats import Format


def migrate(connection: Connection, name: str) -> None:
    """Runs inside the caller's transaction, whose lock makes other services wait for it."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in known:
        if found.isdecimal():
            Format.DATABASE.check(int(found), f"the database {name}")
        raise TenureError(
            f"the database {name} is at revision {found}, which is not one of Tenure's. "
            "Give Tenure a database of its own."
        )
    command.upgrade(config, "head")
