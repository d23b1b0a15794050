"""What must be true of the output folder at every instant, and once the job has succeeded."""

import json
import os
from collections.abc import Collection

from howdah.commit.destination import Destination
from howdah.commit.tables import written_as
from howdah.graph.protocol import Counters
from howdah.storage.hidden import COMMIT_PLAN, MANIFEST
from howdah.storage.manifest import SKIPPED, SUCCESS, Manifest, as_tree
from howdah.storage.memory import MemoryStorage
from howdah.storage.memory_bucket import MemoryBucket
from howdah.storage.patterns import folders_of
from howdah.tools.simulation.program import Answer, SimulatedProgram, partitions_of
from howdah.tools.simulation.runtime import Violation
from howdah.tools.simulation.shape import JobShape

OUTPUT = "/data/out"
_EARLIER_PARTS = {"part-00000": b"earlier\n", "part-00007": b"earlier\n"}
_EARLIER_PARTITIONS = (0, 8, 9)  # A job may write partition 0 and empty partition 8.


class OutputChecks:
    def __init__(self, shape: JobShape, disk: MemoryStorage, program: SimulatedProgram) -> None:
        self._shape, self._disk, self._program = shape, disk, program
        storage = MemoryBucket(disk, "/data", shape.is_hierarchical) if shape.in_bucket else disk
        self.destination = Destination(storage, OUTPUT, shape.is_mount, disk)
        self.reported_success = False  # The user has been told that the job succeeded.
        self._earlier: dict[str, bytes] = {}
        self._inodes: dict[str, object] = {}  # Of the earlier result's files.
        self._right: tuple[dict[str, bytes], Answer] | None = None  # The last files that passed.
        self._is_filled = shape.is_mount or not shape.can_rename  # File by file, `_SUCCESS` last.
        disk.make_folder(OUTPUT if self._is_filled or shape.earlier_result else "/data")
        disk.immovable = None if shape.can_rename else OUTPUT
        if shape.earlier_result:
            self._write_earlier_result()
        disk.after_rename = self._after_rename

    def expect(self, shape: JobShape, program: SimulatedProgram) -> None:
        """The job has changed, so what the output holds is now an earlier result."""
        self._shape, self._program, self._earlier = shape, program, self._read()
        self.reported_success, self._right = False, None
        self._inodes = {name: self._disk.inode(f"{OUTPUT}/{name}") for name in self._earlier}

    def left_alone(self) -> None:
        """Checks that an incremental run has not rewritten a file whose bytes are the same."""
        for name, data in self._read().items():
            is_unchanged = name not in (SKIPPED, SUCCESS) and self._earlier.get(name) == data
            if is_unchanged and self._disk.inode(f"{OUTPUT}/{name}") != self._inodes[name]:
                raise Violation("unchanged files are left alone", f"{name} was written again")

    def whole_or_absent(self) -> Answer | None:
        """Returns the answer, if the folder holds this job's."""
        shape, files = self._shape, self._read()
        absent = SUCCESS not in files if self._is_filled else not files
        if shape.writing.replace and (self._is_filled or not absent):
            self._no_partition_is_lost(files)
        if not absent and files != self._earlier:
            if self._right is None or self._right[0] != files:
                self._right = files, self._compare(files)
            return self._right[1]
        if self.reported_success:
            raise Violation("a success is durable", "the output is gone, or the earlier one")
        if absent and self._earlier and shape.can_exchange and not self._is_filled:
            raise Violation("output whole or absent", "the earlier result is gone")
        return None

    def succeeded(self, counters: Counters) -> None:
        self.reported_success = True
        answer = self.whole_or_absent()
        assert answer
        found = {name: n for name, n in counters["task"].items() if name.endswith("_RECORDS")}
        if found != answer.records:
            raise Violation("counters of a clean run", f"{found}, not {dict(answer.records)}")

    def _after_rename(self, source: str, target: str) -> None:
        hidden = self.destination.hidden
        if any(p.startswith(OUTPUT) and not p.startswith(hidden) for p in (source, target)):
            self.whole_or_absent()

    def _read(self) -> dict[str, bytes]:
        disk, files = self._disk, {}
        for top in disk.names(OUTPUT):
            path = f"{OUTPUT}/{top}"
            if path != self.destination.hidden and top != COMMIT_PLAN:
                for name in [top, *(f"{top}/{inner}" for inner, _ in disk.tree(path))]:
                    if (data := disk.read(f"{OUTPUT}/{name}")) is not None:
                        files[name] = data
        return files

    def _compare(self, files: dict[str, bytes]) -> Answer:
        try:
            rows = [json.loads(line) for line in files.get(SKIPPED, b"").splitlines()]
            listed = {n: size for n, size in json.loads(files[MANIFEST])["files"] if size >= 0}
        except (ValueError, KeyError):
            raise Violation("output whole or absent", "its manifest or list is damaged") from None
        answer = self._program.answer({row["task"] for row in rows if "task" in row})
        wanted = self._kept(answer.files) | answer.files | {SUCCESS: b""}
        for name in sorted((files.keys() | wanted.keys()) - {MANIFEST, SKIPPED}):
            if files.get(name) != wanted.get(name):
                detail = f"{name} is {files.get(name)!r}, not {wanted.get(name)!r}"
                raise Violation("output whole or absent", detail)
        if listed != {n: len(data) for n, data in files.items() if n not in (MANIFEST, SUCCESS)}:
            raise Violation("output whole or absent", f"its manifest lists {listed}")
        skipped = sorted((row["file"], row["line"]) for row in rows if "line" in row)
        if skipped != sorted(answer.bad_records):
            raise Violation("only bad records are skipped", f"{skipped}, not {answer.bad_records}")
        if len(skipped) > self._shape.spec.limits.bad_records:
            raise Violation("only bad records are skipped", f"{skipped} are more than allowed")
        return answer

    def _kept(self, written: Collection[str]) -> dict[str, bytes]:
        """The earlier parts that must stay, if the job has `replace` and writes these files."""
        listed = self._shape.writing.replace
        emptied = [f"k={value}" for value in listed["k"]] if isinstance(listed, dict) else []
        folders = [output.folder for output in self._shape.job.outputs]
        gone = {os.path.join(folder, name) for folder in folders for name in emptied}
        gone.update(os.path.dirname(name) for name in written if "part-" in name)
        others = self._earlier.keys() - {MANIFEST, SKIPPED, SUCCESS, *written} if listed else ()
        return {name: self._earlier[name] for name in others if os.path.dirname(name) not in gone}

    def _no_partition_is_lost(self, files: dict[str, bytes]) -> None:
        """Checks the partitions that the job cannot replace, even while the output is filled."""
        folders, own = (o.folder for o in self._shape.job.outputs), partitions_of(self._shape)
        at_most = [os.path.join(folder, name, "part-") for folder in folders for name in own]
        for name, data in sorted(self._kept(at_most).items()):
            if "part-" in name and files.get(name) != data:
                raise Violation("no partition is lost", f"{name} is {files.get(name)!r}")

    def _write_earlier_result(self) -> None:
        parts, outputs = _EARLIER_PARTS, {}
        if self._shape.writing.replace:
            outputs = {each.folder: written_as(each) for each in self._shape.job.outputs}
            paths = (f"k={k}/{name}" for k in _EARLIER_PARTITIONS for name in _EARLIER_PARTS)
            parts = {os.path.join(f, path): path.encode() for path in paths for f in outputs}
        files = as_tree({name: len(data) for name, data in parts.items()}, ())
        manifest = Manifest(
            job_id="job_1_0001",
            inputs="",
            settings=(),
            code=(),
            counters={},
            files=files,
            outputs=outputs,
        )
        self._earlier = parts | {MANIFEST: manifest.encode(), SUCCESS: b""}
        for name, data in self._earlier.items():
            self._disk.put(f"{OUTPUT}/{name}", data)
        names = [*self._earlier, *folders_of(parts)]
        self._disk.sync([*(f"{OUTPUT}/{name}" for name in names), OUTPUT])
