"""An Optuna storage that buffers its journal lines in memory, so that the caller can write them in batches."""

from collections.abc import Iterable

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.study import StudyDirection

from searchlab.study.journal import Log

STUDY_NAME = "sweep"


class InMemoryJournalBackend(BaseJournalBackend):
    """Supports a single JournalStorage, which reads each line once."""

    def __init__(self, logs: Iterable[Log], new_logs: list[Log]) -> None:
        self._unread_logs = list(logs)
        self._new_logs = new_logs

    def read_logs(self, log_number_from: int) -> list[Log]:
        logs = self._unread_logs
        self._unread_logs = []
        return logs

    def append_logs(self, logs: list[Log]) -> None:
        self._unread_logs += logs
        self._new_logs += logs


def create_storage(logs: Iterable[Log], new_logs: list[Log] | None = None) -> JournalStorage:
    """Return a storage that has replayed `logs`, and appends the lines that it writes to `new_logs`."""
    return JournalStorage(InMemoryJournalBackend(logs, [] if new_logs is None else new_logs))


def open_study(
    storage: optuna.storages.BaseStorage,
    signs: Iterable[int],
    sampler: optuna.samplers.BaseSampler | None = None,
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if not storage.get_all_studies():
        directions = [StudyDirection.MAXIMIZE if sign > 0 else StudyDirection.MINIMIZE for sign in signs]
        optuna.create_study(storage=storage, study_name=STUDY_NAME, directions=directions)
    return optuna.Study(STUDY_NAME, storage, sampler)
