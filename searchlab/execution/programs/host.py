"""What a TrialRunner does for a function or command: create its adapters, and keep the files that they write."""

import contextlib
import functools
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from searchlab.execution.programs.command import CommandProgram
from searchlab.execution.programs.function import FunctionProgram
from searchlab.execution.programs.outputs import OutputFile, get_name_pattern, select_weights
from searchlab.execution.programs.program import Program, ProgramSettings
from searchlab.execution.trial_failures import read_checkpoint, write_checkpoint
from searchlab.provenance.private_files import LOG_FILE
from searchlab.provenance.source import Source
from searchlab.study.storage import CorruptDirectoryError, Storage
from searchlab.study.trial import KeptFiles
from searchlab.trainable import Context
from searchlab.trainable.folds import get_fold_directory
from searchlab.trainable.spec import TrainableSpec

MAX_LISTED_FILES = 20
"""The number of weight files whose epochs the journal records."""


class ProgramHost:
    """Holds one trial's programs: one for each fold."""

    def __init__(self, storage: Storage, kept: KeptFiles | None) -> None:
        self.programs: list[Program] = []
        self.kept = kept
        self._storage = storage
        self._complete_listing: dict[str, tuple[Path, OutputFile]] | None = None
        """The files as of `kept`, if it omits none."""
        self._latest_listing: dict[str, tuple[Path, OutputFile]] = {}

    def bind_spec(
        self, spec: TrainableSpec, source: Source, params: Mapping[str, Any], settings: ProgramSettings
    ) -> TrainableSpec:
        """Return a spec whose `create_trainable` creates a Program of this host."""
        if source.command:
            adapter: Any = functools.partial(CommandProgram, source, spec.cls.options, settings)
        else:
            adapter = functools.partial(FunctionProgram, spec.cls.function, params.keys(), settings)

        def create_program(config: Any, context: Context) -> Program:
            self.programs.append(adapter(config, context))
            return self.programs[-1]

        return replace(spec, cls=create_program)

    @property
    def has_files(self) -> bool:
        return any(program.outputs.files for program in self.programs)

    def has_unkept_weights(self, best_epoch: int) -> bool:
        """Return whether the weights of `best_epoch` were saved after it was reported."""
        kept_epochs = self.kept.file_epochs if self.kept else {}
        files = self._list_files(best_epoch)
        weight_epochs = _list_weight_epochs({name: file.epoch for name, (_, file) in files.items()}, best_epoch)
        rewritten = {name for name in files if self._latest_listing.get(name, files[name]) != files[name]}
        is_listed = list(kept_epochs.values()).count(best_epoch) == MAX_LISTED_FILES
        return not is_listed and any(
            epoch == best_epoch and (name in rewritten or kept_epochs.get(name) != epoch)
            for name, epoch in weight_epochs.items()
        )

    def keep_files(self, key: str, best_epoch: int, *, is_final: bool) -> KeptFiles | None:
        """Store the files under `key`, as they were at `best_epoch` where possible. Return None if unchanged.

        Until the trial ends, omit the checkpoints that later ones supersede, such as `epoch=3.ckpt`.
        """
        files = self._list_files(best_epoch)
        has_same_best = self.kept is not None and self.kept.epoch == best_epoch
        if not files or (has_same_best and files == self._complete_listing):
            return None
        selected = files if is_final else _omit_superseded(files, best_epoch)
        sources = {name: path for name, (path, _) in selected.items()}
        epochs = {name: file.epoch for name, (_, file) in selected.items()}
        with contextlib.ExitStack() as stack:
            if self.kept and has_same_best:
                with contextlib.suppress(CorruptDirectoryError):  # The files then carry their own epochs.
                    previous = stack.enter_context(read_checkpoint(self._storage, self.kept.checkpoint))
                    for name in _select_earlier_versions(previous, self.kept, epochs):
                        sources[name] = previous / name
                        epochs[name] = best_epoch
            directory = stack.enter_context(write_checkpoint(self._storage, key))
            for name, path in sources.items():
                expected = selected[name][1] if path.is_relative_to(self._root) else None
                if not _copy_file(path, directory / name, expected):
                    epochs[name] = None
        self._latest_listing = files
        self._complete_listing = files if selected == files else None
        self.kept = KeptFiles(key, best_epoch, _list_weight_epochs(epochs, best_epoch))
        return self.kept

    def close(self) -> None:
        while self.programs:
            self.programs.pop().close()

    @property
    def _root(self) -> Path:
        return self.programs[0].settings.root

    def _list_files(self, best_epoch: int) -> dict[str, tuple[Path, OutputFile]]:
        """By name in a checkpoint. The last epoch of a fold that ended early stands for all later ones."""
        files: dict[str, tuple[Path, OutputFile]] = {}
        for program in self.programs:
            fold = program.context.fold
            directory = Path() if fold is None else get_fold_directory(Path(), fold)
            last_epoch = len(program.history.epochs)
            for key, file in program.outputs.files.items():
                name = (directory / file.name).as_posix()
                if name in files:  # Both the trial directory and the working directory have it.
                    name = (directory / "working_directory" / file.name).as_posix()
                is_last = fold is not None and file.epoch == last_epoch < best_epoch
                files[name] = (self._root / key, file._replace(epoch=best_epoch) if is_last else file)
        return files


def _omit_superseded(files: dict[str, tuple[Path, OutputFile]], best_epoch: int) -> dict[str, tuple[Path, OutputFile]]:
    patterns = {get_name_pattern(name) for name, (_, file) in files.items() if file.epoch == best_epoch}
    return {
        name: (path, file)
        for name, (path, file) in files.items()
        if file.epoch is None or file.epoch >= best_epoch or get_name_pattern(name) not in patterns
    }


def _select_earlier_versions(directory: Path, kept: KeptFiles, epochs: Mapping[str, int | None]) -> list[str]:
    """Return the files of `kept` that belong to its epoch, and have since been overwritten or deleted."""
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return [
        name
        for name in names
        if not LOG_FILE.search(name)
        and kept.file_epochs.get(name, kept.epoch) == kept.epoch
        and epochs.get(name) != kept.epoch
    ]


def _list_weight_epochs(epochs: Mapping[str, int | None], best_epoch: int = 0) -> dict[str, int | None]:
    """If there are too many, prefer those of `best_epoch`, and then the latest."""
    names = sorted(select_weights(epochs), key=lambda name: (epochs[name] != best_epoch, -(epochs[name] or 0)))
    return {name: epochs[name] for name in names[:MAX_LISTED_FILES]}


def _copy_file(source: Path, destination: Path, expected: OutputFile | None) -> bool:
    """Return False if the program has changed `source` since its epoch was determined."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copyfile(source, destination)
        status = source.stat()
    except FileNotFoundError:
        return False
    return not expected or expected.signature == (status.st_size, status.st_mtime_ns)
