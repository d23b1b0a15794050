"""Native libraries that must load side by side. `make newest` runs this under conda's Python."""

import subprocess
import sys

from workspace import ROOT


def test_sqlite_loads_after_pyarrow():
    query = "sqlite3.connect(':memory:').execute('select 1').fetchone()"
    code = f"import howdah, pyarrow, sqlite3; print({query})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "(1,)\n"
