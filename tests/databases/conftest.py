"""Real database servers on loopback, each with a temporary data directory."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def find_executable(name):
    """Return the path of a server executable, which Debian omits from PATH."""
    directories = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1],
        "/usr/sbin",
    ]
    path = os.pathsep.join([os.environ["PATH"], *map(str, directories)])
    executable = shutil.which(name, path=path)
    if executable is None:
        pytest.fail(
            f"{name} is missing. Run: apt-get install postgresql mariadb-server"
        )
    return executable


@contextmanager
def run_server(get_init_command, get_server_command, connect):
    """Start a server on a free port, and yield a connection to it."""
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        options = {
            "cwd": directory,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.STDOUT,
        }
        if os.geteuid() == 0:  # neither server runs as root
            options["user"] = pwd.getpwnam("nobody").pw_uid
            os.chown(directory, options["user"], -1)
        subprocess.run(get_init_command(directory), check=True, **options)
        with subprocess.Popen(
            get_server_command(directory, port), **options
        ) as process:
            try:
                with connect_with_retries(connect, port) as connection:
                    yield connection
            finally:
                process.terminate()


def connect_with_retries(connect, port):
    for _ in range(150):
        try:
            return connect(port)
        except Exception:  # each client has its own error for a server that is starting
            time.sleep(0.2)
    return connect(port)


@pytest.fixture(scope="session")
def postgresql():
    import psycopg

    with run_server(
        lambda directory: [
            find_executable("initdb"),
            "-A",
            "trust",
            "-U",
            "test",
            "-E",
            "UTF8",
            "--locale=C.UTF-8",
            directory,
        ],
        lambda directory, port: [
            find_executable("postgres"),
            "-D",
            directory,
            "-k",
            "",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
        ],
        lambda port: psycopg.connect(
            host="127.0.0.1", port=port, user="test", dbname="postgres", autocommit=True
        ),
    ) as connection:
        connection.execute("SET TIME ZONE 'America/St_Johns'")
        yield connection


@pytest.fixture(scope="session")
def mariadb():
    import pymysql

    def get_common_options(directory):
        return [
            "--no-defaults",
            f"--datadir={directory}/data",
            f"--socket={directory}/socket",
        ]

    with run_server(
        lambda directory: [
            find_executable("mariadb-install-db"),
            *get_common_options(directory),
        ],
        lambda directory, port: [
            find_executable("mariadbd"),
            *get_common_options(directory),
            *("--bind-address=127.0.0.1", f"--port={port}", "--skip-grant-tables"),
        ],
        lambda port: pymysql.connect(host="127.0.0.1", port=port, autocommit=True),
    ) as connection:
        for statement in (
            "CREATE DATABASE d CHARSET utf8mb4",
            "USE d",
            "SET time_zone = '+00:00'",
        ):
            connection.cursor().execute(statement)
        yield connection
