"""MapReduce for Python with the guarantees of Hadoop's application master."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

# This must come before pyarrow. In a conda environment, SQLite needs conda's C++ library, and
# pyarrow's wheel would load the system's older one in its place.
with suppress(ImportError):
    import_module("_sqlite3")

__version__ = "0.3.0"
__all__ = ["Dataset", "JobFailed", "Result", "col", "items", "read", "run", "task", "test", "write"]

# Every process imports this file, and each needs only some of these: load them on first use.
_HOMES = {
    "Dataset": "howdah.api.datasets.dataset",
    "write": "howdah.api.datasets.dataset",
    "col": "howdah.api.datasets.expressions",
    "items": "howdah.api.datasets.sources",
    "read": "howdah.api.datasets.sources",
    "JobFailed": "howdah.api.result",
    "Result": "howdah.api.result",
    "run": "howdah.api.configs",
    "task": "howdah.worker.task",
    "test": "howdah.api.testing",
}

if TYPE_CHECKING:
    from howdah.api.configs import run
    from howdah.api.datasets.dataset import Dataset, write
    from howdah.api.datasets.expressions import col
    from howdah.api.datasets.sources import items, read
    from howdah.api.result import JobFailed, Result
    from howdah.api.testing import test
    from howdah.worker.task import task
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'howdah' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
