"""A real MLflow server on loopback, on a throwaway PostgreSQL cluster that has no network port."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg2
import pytest


@dataclass(frozen=True)
class Registry:
    url: str
    folder: Path  # of PostgreSQL's socket
    artifacts: Path
    server: subprocess.Popen

    def sql(self, *statements):
        with contextlib.closing(connect(self.folder)) as connection:
            connection.autocommit = True
            for statement in statements:
                connection.cursor().execute(statement)

    def dump(self):
        command = [program("pg_dump"), "-h", self.folder, "-p", "5432", "-U", "postgres", "mlflow"]
        return subprocess.check_output(command, text=True)

    def disconnect(self):
        """To the server, its database is now down."""
        self.sql(
            "ALTER DATABASE mlflow ALLOW_CONNECTIONS false",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'mlflow'",
        )

    def save(self, name):
        self.disconnect()
        self.sql(f"CREATE DATABASE {name} TEMPLATE mlflow", "ALTER DATABASE mlflow ALLOW_CONNECTIONS true")

    def restore(self, name):
        self.sql("DROP DATABASE mlflow WITH (FORCE)", f"CREATE DATABASE mlflow TEMPLATE {name}")

    @contextlib.contextmanager
    def hanging(self):
        os.killpg(self.server.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.server.pid, signal.SIGCONT)


def connect(folder):
    return psycopg2.connect(host=str(folder), port=5432, user="postgres", dbname="postgres")


def wait_for(answer, failure, process):
    for _ in range(1200):
        assert process.poll() is None, f"{process.args} has ended"
        with contextlib.suppress(failure):
            return answer()
        time.sleep(0.1)
    raise TimeoutError(process.args)


def program(name):
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        pytest.skip("PostgreSQL is not installed (Debian's package is postgresql)")
    return Path(found).resolve().with_name(name)


@contextlib.contextmanager
def postgres():
    # It refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        settings = "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        subprocess.run([program("initdb"), "-D", "data", *settings], check=True, **options)
        command = [program("postgres"), "-D", "data", "-h", "", "-k", folder, "-p", "5432", "-F"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
            try:
                wait_for(lambda: connect(folder).close(), psycopg2.OperationalError, process)
                yield Path(folder)
            finally:
                process.send_signal(signal.SIGQUIT)


@contextlib.contextmanager
def running(artifacts):
    """The server's command is that of docs/department.md."""
    with postgres() as folder, (artifacts / "server.log").open("w") as log:
        Registry("", folder, artifacts, None).sql("CREATE DATABASE mlflow")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = {
            "MLFLOW_BACKEND_STORE_URI": f"postgresql+psycopg2://postgres@/mlflow?host={folder}&port=5432",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        options = f"--artifacts-destination={artifacts}", "--host=127.0.0.1", f"--port={port}", "--workers=1"
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            env=os.environ | settings,
            cwd=artifacts,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            url = f"http://127.0.0.1:{port}"
            first = f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0"
            wait_for(lambda: httpx.get(first, trust_env=False, timeout=60), httpx.ConnectError, server)
            yield Registry(url, folder, artifacts, server)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
