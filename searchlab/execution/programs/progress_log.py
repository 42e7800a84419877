"""What a program's next process needs in order to resume: the epochs so far, and the epoch of each file."""

import contextlib
import ctypes
import json
import os
import shutil
import struct
import sys
from pathlib import Path

from searchlab.execution.programs.history import Metrics
from searchlab.execution.programs.outputs import OutputFile, OutputTracker, Signature, select_weights

LOG_NAME = "progress.jsonl"
IN_ACCESS = 0x01
IN_CLOSE_NOWRITE = 0x10
INOTIFY_EVENT = struct.Struct("iIII")


class ProgressLog:
    """It is written only once the program has files: without them, it can only start again."""

    def __init__(self, directory: Path, outputs: OutputTracker) -> None:
        """Read the log in `directory`, and restore the state of `outputs`."""
        self.path = directory / LOG_NAME
        self.epochs: list[Metrics] = []
        self._outputs = outputs
        with contextlib.suppress(FileNotFoundError, ValueError):  # A kill may have cut the last line short.
            for record in map(json.loads, self.path.read_bytes().splitlines()):
                self.epochs += record["epochs"]
                if "files" in record:
                    files = record["files"].items()
                    outputs.files = {key: OutputFile(Signature(*item[0]), *item[1:]) for key, item in files}
                    outputs.saves_first = record["saves_first"]
        self._logged_count = 0
        self._is_rewritten = False

    def append_record(self, *, have_files_changed: bool) -> None:
        if not self._outputs.files:
            return
        record: dict[str, object] = {"epochs": self.epochs[self._logged_count :]}
        if have_files_changed or not self._is_rewritten:
            record |= {"files": self._outputs.files, "saves_first": self._outputs.saves_first}
        with self.path.open("a" if self._is_rewritten else "w") as file:
            file.write(json.dumps(record) + "\n")
        self._logged_count = len(self.epochs)
        self._is_rewritten = True

    def copy_state(self, destination: Path) -> None:
        """Copy the log and the files to the same paths under `destination`."""
        root = self._outputs.root
        for key in (*self._outputs.files, str(self.path.relative_to(root))):
            (destination / key).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(root / key, destination / key)


def restore_state(source: Path, root: Path) -> None:
    """Undo `copy_state`. Storage does not keep timestamps, by which a file's epoch is recognised."""
    shutil.copytree(source, root, dirs_exist_ok=True)
    for path in root.glob(f"*/{LOG_NAME}"):
        outputs = OutputTracker(root, root, [])
        ProgressLog(path.parent, outputs)
        for key, file in outputs.files.items():
            with contextlib.suppress(FileNotFoundError):
                os.utime(root / key, ns=(0, file.signature.time_ns))


class CheckpointWatcher:
    """Detects which of its earlier weights a program reads, whatever its language."""

    def __init__(self, outputs: OutputTracker) -> None:
        names = select_weights(file.name for file in outputs.files.values())
        self._epochs = {outputs.root / key: file.epoch for key, file in outputs.files.items() if file.name in names}
        self._descriptor = -1
        self._watched_paths: dict[int, Path] = {}
        for path in self._epochs:
            os.utime(path, ns=(0, path.stat().st_mtime_ns))  # Without inotify, the access time serves.
        if self._epochs and sys.platform == "linux":
            libc = ctypes.CDLL(None)
            self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            for path in self._epochs:
                watch = libc.inotify_add_watch(self._descriptor, bytes(path), IN_ACCESS | IN_CLOSE_NOWRITE)
                self._watched_paths[watch] = path

    def get_restored_epoch(self, latest_epoch: int) -> int:
        """Return the epoch of the newest weights that have been read, or 0. Call it once."""
        if self._descriptor < 0:
            paths = [path for path in self._epochs if path.exists() and path.stat().st_atime_ns]
        else:
            events = b""
            with contextlib.suppress(BlockingIOError):
                events = os.read(self._descriptor, INOTIFY_EVENT.size * 2**14)
            os.close(self._descriptor)
            reads = [event for event in INOTIFY_EVENT.iter_unpack(events) if event[1] & (IN_ACCESS | IN_CLOSE_NOWRITE)]
            paths = [self._watched_paths[event[0]] for event in reads]
        return max((self._epochs[path] or latest_epoch for path in paths), default=0)
