"""What must be exactly the same in two runs with the same settings: bytes and counters."""

import hashlib
import json
from pathlib import Path

from howdah.graph.protocol import Counters
from howdah.storage.hidden import MANIFEST
from howdah.storage.manifest import SKIPPED

Files = dict[str, str]  # Digests, by path within the output.


def digest_files(output: Path) -> Files:
    """Leaves out the manifest, which names its run."""
    files = {}
    for path in output.rglob("*"):
        name = str(path.relative_to(output))
        if name == SKIPPED:
            files[name] = _digest_skipped(path)
        elif name != MANIFEST and path.is_file():
            with open(path, "rb") as file:
                files[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return files


def _digest_skipped(path: Path) -> str:
    """Leaves out each error's text, which may name an attempt or an address in memory."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for line in file:
            digest.update(json.dumps(json.loads(line) | {"error": ""}).encode())
    return digest.hexdigest()


def first_differing_file(expected: Files, found: Files) -> str | None:
    return min((name for name, _ in expected.items() ^ found.items()), default=None)


def differing_counters(expected: Counters, found: Counters) -> dict[str, tuple[int, int]]:
    """Compares record counters and the job's own. The others measure time, memory and retries."""
    ours, theirs = _exact(expected), _exact(found)
    pairs = {name: (ours.get(name, 0), theirs.get(name, 0)) for name in sorted(ours | theirs)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _exact(counters: Counters) -> dict[str, int]:
    return {
        f"{group}.{name}": n
        for group, members in counters.items()
        for name, n in members.items()
        if group not in ("job", "task") or name.endswith(("_RECORDS", "_GROUPS"))
    }
