"""Measures and removes what a run keeps on disk."""

import os
from contextlib import ExitStack, suppress

from howdah.commit import runs
from howdah.commit.cache_files import CacheFiles
from howdah.commit.destination import Destination
from howdah.commit.journal import read_journal
from howdah.commit.locks import Held
from howdah.graph.errors import UsageError, describe_error
from howdah.master.preparation import open_destination
from howdah.storage.local import LocalStorage
from howdah.storage.locations import is_url, storage_of
from howdah.tools.inspection.catalog import StoredRun, list_runs


class Kept(Exception):
    """Its text says why a run was left alone."""


def _items_of(run: StoredRun) -> set[str]:
    """The folders under `items/` that hold a pipeline script's `items` and captured values."""
    stages = run.spec.stages if run.spec else ()
    paths = {each.paths[0] for stage in stages for each in stage.inputs if each.is_stored}
    paths.update(os.path.dirname(stage.values_file) for stage in stages)
    return {path for path in paths if os.path.dirname(path) == f"{runs.home()}/items"}


class RunFiles:
    def __init__(self, run: StoredRun) -> None:
        self._run, self._disk = run, LocalStorage()
        self._unreachable = ""  # Why its bucket, where it may have work staged, cannot be used.

    def size(self) -> int:
        """Bytes in its folder, in scratch, staged beside its output, and in its cache."""
        folder = self._run.folder
        paths = list(folder.contents)
        if destination := self._destination():
            scratch = destination.folders_of(folder.job_id)[1]
            paths += [destination.staging(folder.job_id), *scratch]
        return sum(map(self._size_of, dict.fromkeys(paths))) + self.cache_size()

    def cache_size(self) -> int:
        """An output's cache counts with the latest incremental run that used it."""
        cached = self._cached_output()
        return self._size_of(CacheFiles(cached).folder) if cached else 0

    def is_resumable(self) -> bool:
        journal = read_journal(self._disk, self._run.folder.path) if self._destination() else None
        return journal is not None and journal.tasks > 0

    def free(self, everything: bool, pretend: bool) -> int:
        """Returns the bytes freed, or raises Kept."""
        folder = self._run.folder
        self._check(everything)
        if pretend:
            return self.size()
        with ExitStack() as locks:
            # A master takes the output's lock first, so no resume can start while this holds it.
            destination = self._destination()
            try:
                if output := destination or self._cached_output():
                    locks.callback((lock := output.lock()).release)
                    lock.sign(f"`clean` (process {os.getpid()})")
            except Held:
                raise Kept("another run is writing its output") from None
            self._check(everything)
            size = self.size()
            if destination:
                destination.discard(folder.job_id)
                if folder.job_id in destination.staged_jobs():
                    raise Kept(f"{destination.staging(folder.job_id)} could not be removed")
            if cached := self._cached_output():
                self._disk.remove(CacheFiles(cached).folder)
            items = _items_of(self._run)
            for path in folder.contents:
                self._disk.remove(path)
            others = (run for run in list_runs() if run.folder.path != folder.path)
            for path in items.difference(*map(_items_of, others)) if items else ():
                self._disk.remove(path)
        with suppress(OSError):  # It stays if the user has put something in it.
            os.rmdir(folder.path)
        return size

    def _check(self, everything: bool) -> None:
        run, state = self._run, self._run.state()
        if state == "RUNNING":
            raise Kept("it is running")
        if state == "UNREADABLE":
            raise Kept("its run.json cannot be read, so what it holds is unknown")
        if os.path.islink(run.folder.path) or run.job_id != run.folder.job_id:
            raise Kept("it is a link or a copy, which no run made")
        destination = self._destination()
        if destination and destination.has_commit_under_way(run.job_id):
            raise Kept("it was replacing its output, which the job finishes when run again")
        if everything:
            return
        if self._unreachable:
            raise Kept(f"its bucket cannot be used (--all removes the rest). {self._unreachable}")
        if self.is_resumable():
            raise Kept("it can be resumed (--all removes it)")
        if state == "SUCCEEDED" and any(n >= 0 for _, n in self._disk.tree(run.folder.work)):
            raise Kept("its tasks left files in work/ (--all removes it)")

    def _destination(self) -> Destination | None:
        """The output for which this run has work staged. A copy of a run's folder has none."""
        folder, output = self._run.folder, ""
        try:
            if (record := self._run.record) and not self._unreachable:
                destination = open_destination(output := record.stored_spec.output)
                owner, _ = destination.folders_of(folder.job_id)
                if owner and os.path.exists(owner) and os.path.samefile(owner, folder.path):
                    return destination
        except (OSError, UsageError) as error:
            self._unreachable = describe_error(error) if is_url(output) else ""
        return None

    def _cached_output(self) -> Destination | None:
        with suppress(OSError, UsageError):
            if record := self._run.record:
                destination = open_destination(record.stored_spec.output)
                owner = CacheFiles(destination).owner()
                if owner and os.path.samefile(owner, self._run.folder.path):
                    return destination
        return None

    def _size_of(self, path: str) -> int:
        if is_url(path) or self._disk.is_folder(path):
            return sum(max(0, size) for _, size in storage_of(path).tree(path))
        return self._disk.size(path) or 0
