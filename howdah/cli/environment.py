"""Gives `debug` and `--limit`, which fork attempts with no node, an attempt's environment."""

import os
import sys

from howdah.cluster.process.fork_server import DEFAULT_ENV


def adopt_attempt_environment() -> None:
    """Re-executes this command if need be, since Python reads PYTHONHASHSEED only at start."""
    if DEFAULT_ENV.keys() - os.environ.keys():
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], DEFAULT_ENV | dict(os.environ)
        )
