"""Creates, checks and migrates the tables."""

from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table
lazy from alembic import command  # Most starts need no migration, and Alembic is slow to load.
lazy from alembic.config import Config

from statestore.sql.tables import VERSION_TABLE


def stored_format(connection: Connection) -> int | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    version = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
    return None if version is None else int(version)


def migrate(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")
