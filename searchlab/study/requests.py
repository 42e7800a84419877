"""Requests to a sweep's driver, as files in its directory, so that they work from any host that shares it.

The holder of the driver lock journals a request together with its effect, and then deletes the file. A request is
therefore neither lost nor applied twice, whichever process is killed.
"""

import logging
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from searchlab.filesystem import write_text_atomically
from searchlab.study.events import RequestApplied

if TYPE_CHECKING:
    from searchlab.study.coordinator import Coordinator

REQUEST_DIRECTORY = "requests"
STOP_FILE = "stop"
"""Stops the current run only, so it is not journaled, and a new driver deletes it."""

logger = logging.getLogger("searchlab")


class Request(BaseModel, frozen=True, defer_build=True):
    sweep_id: str
    """A sweep that starts again in the same directory has another id."""
    trial_to_stop: int | None = None
    params_to_enqueue: dict[str, Any] | None = None


def write_request(sweep_path: Path, request: Request) -> Path:
    path = _create_request_directory(sweep_path) / f"{time.time_ns()}-{secrets.token_hex(4)}.json"
    write_text_atomically(path, request.model_dump_json())
    return path


def apply_requests(coordinator: "Coordinator") -> None:
    """Apply the pending requests, oldest first."""
    recorder = coordinator.recorder
    for path in sorted((recorder.sweep.path / REQUEST_DIRECTORY).glob("*.json")):
        if path.stem not in recorder.sweep.applied_request_ids:
            recorder.record_event(RequestApplied(request_id=path.stem))
            _apply_request(coordinator, path)
            recorder.commit()
        recorder.sync_journal()
        path.unlink(missing_ok=True)


def request_stop(sweep_path: Path) -> None:
    (_create_request_directory(sweep_path) / STOP_FILE).touch()


def take_stop_request(sweep_path: Path) -> bool:
    """Delete the request to stop, and return whether there was one."""
    try:
        (sweep_path / REQUEST_DIRECTORY / STOP_FILE).unlink()
    except OSError:  # Usually it is missing. On NFS another error may be transient.
        return False
    return True


def _apply_request(coordinator: "Coordinator", path: Path) -> None:
    try:
        request = Request.model_validate_json(path.read_bytes())
    except ValidationError:
        logger.warning("The request in %s is corrupt, and is ignored.", path)
        return
    if request.sweep_id != coordinator.sweep.id:
        logger.warning("The request in %s is ignored, because the sweep has started again since.", path)
    elif request.params_to_enqueue is not None:
        coordinator.enqueue_params(request.params_to_enqueue)
    elif request.trial_to_stop is not None and request.trial_to_stop < len(coordinator.sweep.trials):
        coordinator.stop_trial(request.trial_to_stop)


def _create_request_directory(sweep_path: Path) -> Path:
    directory = sweep_path / REQUEST_DIRECTORY
    directory.mkdir(exist_ok=True)
    return directory
