"""Has anything been written to the registry? Asking MLflow for the champion takes 40 ms; this takes 0.1."""

from sqlalchemy import StaticPool, create_engine

from petgate.registry.store import Store


class Revision:
    """For one thread at a time. SQLite counts other connections' commits, so this keeps one of its own."""

    def __init__(self, store: Store) -> None:
        self._engine = None
        if store.uri.startswith("sqlite:"):
            options = {"check_same_thread": False}
            self._engine = create_engine(store.uri, poolclass=StaticPool, connect_args=options)

    def now(self) -> object:
        """Equal to an earlier one only if nothing has changed. Of a remote store that is never known."""
        if self._engine is None:
            return object()
        with self._engine.connect() as connection:
            return connection.exec_driver_sql("PRAGMA data_version").scalar_one()
