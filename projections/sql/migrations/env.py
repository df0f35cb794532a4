"""The script that Alembic runs to reach the database."""

from alembic import context

if __name__ != "tenure.projections.sql.migrations.env":  # Importing it migrates nothing.
    context.configure(connection=context.config.attributes["connection"])
    context.run_migrations()
