"""The files that a program has written, and the epoch that each belongs to.

A file that changes between two reports belongs to the earlier epoch if the program reports before it saves, and
otherwise to the later one. The first write of a file shows which it does, unless the second one's time contradicts it.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from searchlab.execution.programs.project_view import ProjectView, iter_entries
from searchlab.provenance.private_files import LOG_FILE, is_weights_file

MIN_INTERVAL_NS = 50_000_000
"""In a shorter epoch, a file's timestamp does not show which report it was written next to."""
IMMEDIATE_SAVE_FRACTION = 0.1
"""A write this early in an epoch precedes its training."""
NON_WEIGHTS_FILE = re.compile(r"\.(ya?ml|toml|md|png|jpe?g|svg|pdf|html)$|(^|/)\.")


class Signature(NamedTuple):
    size: int
    time_ns: int


class OutputFile(NamedTuple):
    signature: Signature
    name: str
    """In a checkpoint."""
    epoch: int | None
    """None if it cannot be determined."""


class Interval(NamedTuple):
    """The time in which files have changed."""

    previous_epoch: int
    next_epoch: int | None
    """None if the program has not reported since."""
    report_count: int
    """Up to `previous_epoch`."""
    start_ns: int
    end_ns: int


class OutputTracker:
    def __init__(self, root: Path, trial_directory: Path, views: Sequence[ProjectView]) -> None:
        self.root = root
        self.files: dict[str, OutputFile] = {}
        """By path relative to `root`."""
        self.saves_first: dict[str, bool] = {}
        """By the pattern of a file's name."""
        self._trial_directory = trial_directory
        self._views = views

    def read_signatures(self) -> dict[str, Signature]:
        signatures = dict(self._iter_signatures(self._trial_directory, 0))
        for view in self._views:
            signatures.update(self._iter_signatures(view.base, view.creation_time_ns))
        return signatures

    def update_files(self, interval: Interval, *, has_ended: bool = False, is_certain: bool = True) -> bool:
        """Assign an epoch to each file that has changed, and return whether any has."""
        files = {}
        for key, signature in self.read_signatures().items():
            known = self.files.get(key)
            if known and known.signature == signature:
                files[key] = known
                continue
            name = known.name if known else self._choose_name(self.root / key)
            if name:
                epoch = self._find_epoch(name, signature, interval, has_ended=has_ended) if is_certain else None
                files[key] = OutputFile(signature, name, epoch)
        has_changed = files != self.files
        self.files = files
        return has_changed

    def _iter_signatures(self, directory: Path, min_time_ns: int) -> Iterator[tuple[str, Signature]]:
        prefix_length = len(str(self.root)) + 1
        for entry in iter_entries(directory):
            # In the trial directory, a symlink such as `best.pt` is the program's, and is kept as a copy.
            if entry.is_file(follow_symlinks=not min_time_ns):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat()
                    key = entry.path[prefix_length:]
                    if status.st_mtime_ns >= min_time_ns or key in self.files:
                        yield key, Signature(status.st_size, status.st_mtime_ns)

    def _choose_name(self, path: Path) -> str | None:
        if path.is_relative_to(self._trial_directory):
            return path.relative_to(self._trial_directory).as_posix()
        return next(view.get_output_name(path) for view in self._views if path.is_relative_to(view.base))

    def _find_epoch(self, name: str, signature: Signature, interval: Interval, *, has_ended: bool) -> int | None:
        pattern = get_name_pattern(name)
        if interval.next_epoch is None:
            is_ahead = not has_ended and self.saves_first.get(pattern, not interval.report_count)
            return interval.previous_epoch + is_ahead
        duration_ns = interval.end_ns - interval.start_ns
        is_timed = duration_ns >= MIN_INTERVAL_NS
        write_fraction = (signature.time_ns - interval.start_ns) / max(duration_ns, 1)
        if pattern not in self.saves_first:
            if interval.report_count <= 1:
                self.saves_first[pattern] = not interval.report_count
            elif is_timed:  # It is saved only every few epochs.
                self.saves_first[pattern] = write_fraction > 0.5
            else:
                return None
        elif interval.report_count == 1 and is_timed and write_fraction < IMMEDIATE_SAVE_FRACTION:
            self.saves_first[pattern] = False  # The first write was of the untrained model.
        return interval.next_epoch if self.saves_first[pattern] else interval.previous_epoch


def get_name_pattern(name: str) -> str:
    """Return the same text for `epoch=3.ckpt` and `epoch=4.ckpt`."""
    return re.sub(r"\d+", "0", name)


def select_weights(names: Iterable[str]) -> list[str]:
    """Return the names that look like weights or, if none does, all that could be."""
    candidates = [name for name in names if not LOG_FILE.search(name) and not NON_WEIGHTS_FILE.search(name)]
    return list(filter(is_weights_file, candidates)) or candidates
