"""Moving a trial's recorded MLflow calls from its node to the sweep's directory. Nothing here imports MLflow."""

import json
import shutil
from pathlib import Path

from searchlab.filesystem import list_files
from searchlab.study.storage import Storage, generate_key
from searchlab.study.sweep import CAPTURE_DIRECTORY, Sweep
from searchlab.tracking.capture.records import FILES_DIRECTORY, append_lines, encode_record, read_lines

PARTIAL_ARTIFACT_PREFIX = ".artifact.uploading."


class RecordCollector:
    """Collects from the `directory` of one task's `start_trial_capture`, in any process on the same node."""

    def __init__(self, directory: Path, storage: Storage) -> None:
        self._directory = directory
        self._storage = storage
        self._offset = 0
        self._file_versions: dict[str, tuple[int, int]] = {}
        """The size and change time of each uploaded artifact."""

    def collect_records(self) -> bytes:
        """Return the new records, for `store_records`. Artifacts may be large, so they go through the storage."""
        lines = read_lines(self._directory, self._offset)
        if not lines and not self._offset:
            return b""
        upload_record = self._upload_changed_files()
        self._offset += len(lines)
        return lines + upload_record

    def _upload_changed_files(self) -> bytes:
        root = self._directory / FILES_DIRECTORY
        files = [file for file in list_files(root) if not file.name.startswith(PARTIAL_ARTIFACT_PREFIX)]
        versions = {str(file.relative_to(root)): _get_file_version(file) for file in files}
        names = [name for name, version in versions.items() if self._file_versions.get(name) != version]
        if not names:
            return b""
        key = generate_key("mlflow")
        with self._storage.write_directory(key) as directory:
            for name in names:
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / name, directory / name)
        self._file_versions = versions
        return encode_record({"kind": "files", "key": key, "names": names})


def store_records(sweep: Sweep, trial_number: int, lines: bytes) -> None:
    """Call this before the journal records the same result, so that an ended trial's records are complete."""
    if not lines:
        return
    directory = get_capture_directory(sweep, trial_number)
    last_record = lines.rstrip().rpartition(b"\n")[2]
    if last_record.startswith(b'{"kind": "files"'):
        upload = json.loads(last_record)
        with sweep.storage.read_directory(upload["key"]) as source:
            for name in upload["names"]:
                target = directory / FILES_DIRECTORY / name
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source / name, target)
        sweep.storage.delete(upload["key"])
    append_lines(directory, lines)


def get_capture_directory(sweep: Sweep, trial_number: int) -> Path:
    return sweep.path / CAPTURE_DIRECTORY / f"trial-{trial_number}"


def _get_file_version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_ctime_ns  # MLflow copies the modification time of the original
