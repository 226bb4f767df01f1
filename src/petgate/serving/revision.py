"""Has anything been written to the registry? Asking MLflow for the champion takes 40 ms; this takes 0.1."""

from contextlib import suppress

from sqlalchemy import StaticPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from petgate.registry.store import Store


class Revision:
    """For one thread at a time. SQLite counts other connections' commits, so this keeps one of its own."""

    def __init__(self, store: Store) -> None:
        self._store, self._engine = store, None
        if store.uri.startswith("sqlite:"):
            options = {"check_same_thread": False}
            self._engine = create_engine(store.uri, poolclass=StaticPool, connect_args=options)

    def now(self) -> object:
        """Equal to an earlier one only if nothing has changed. Of a remote store that is never known."""
        self._store.require_same_database()
        if self._engine is not None:
            # The store, which is then asked, says what is wrong with a locked or damaged file.
            with suppress(SQLAlchemyError), self._engine.connect() as connection:
                return connection.exec_driver_sql("PRAGMA data_version").scalar_one()
        return object()
