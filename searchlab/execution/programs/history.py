"""Group a program's reports into numbered epochs, without counting a score twice."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

EPOCH_KEY = "epoch"
DIRECT_ORIGINS = ("call", "yield", "return")
MAX_EPOCH_GAP = 1000
"""A larger increase of `epoch` is taken for a count of steps."""

Metrics = dict[str, float]


class Report(NamedTuple):
    metrics: Metrics
    origin: str
    """One of DIRECT_ORIGINS, or else a printed line's format and the letters before its objective."""


class EpochHistory:
    """An epoch ends with a report that holds the objectives, or with a `yield`."""

    def __init__(
        self,
        objectives: Sequence[str],
        epochs: list[Metrics],
        max_epochs: int | None,
        get_restored_epoch: Callable[[], int],
    ) -> None:
        """`epochs` are from earlier processes. `get_restored_epoch` gives that of the checkpoint that this one read."""
        self.epochs = epochs
        self.position = len(epochs)
        """The number of the latest epoch that this process has reported or, until it has, that any has."""
        self.has_reported = False
        self.late_metrics: dict[int, Metrics] = defaultdict(dict)
        """By epoch number: what was reported after that epoch's objective."""
        self.names: dict[str, None] = {}
        """Every name that has been reported."""
        self._objectives = objectives
        self._max_epochs = max_epochs
        self._get_restored_epoch = get_restored_epoch
        self._origins: set[str] = set()
        """Those that have ended an epoch with its objectives."""
        self._pending: dict[int | None, Metrics] = defaultdict(dict)
        """For the next epochs, by their `epoch` value."""

    def add_report(self, report: Report) -> int | None:
        """Return the number of the epoch that `report` ends, if it ends one."""
        metrics = dict(report.metrics)
        if not math.isfinite(metrics.get(EPOCH_KEY, 0)):
            del metrics[EPOCH_KEY]
        self.names |= dict.fromkeys(metrics)
        is_direct = report.origin in DIRECT_ORIGINS
        if not is_direct and "call" in self._origins:
            return None
        if self._is_duplicate(metrics, report.origin):
            if report.origin == "call" and "yield" not in self._origins:  # It is more precise than a printed score.
                self._origins.add("call")
            self._hold_metrics({name: value for name, value in metrics.items() if name not in self._objectives})
            return None
        merged = self._merge_pending(metrics, is_direct=is_direct)
        if all(name in merged for name in self._objectives):
            self._origins.add(report.origin)
        elif report.origin != "yield" or "call" in self._origins:
            self._hold_metrics(metrics)
            return None
        return self._end_epoch(merged)

    def _get_latest(self) -> Metrics:
        return self.epochs[self.position - 1] if 0 < self.position <= len(self.epochs) else {}

    def _is_duplicate(self, metrics: Metrics, origin: str) -> bool:
        """A score may be both logged and printed, printed by several ranks, or repeated in a summary."""
        names = [name for name in self._objectives if name in metrics]
        if origin == "return":
            return any(self._objectives[0] in epoch for epoch in self.epochs)
        if not names or not self.has_reported:
            return False
        latest = self._get_latest()
        if EPOCH_KEY in metrics and EPOCH_KEY in latest:
            if metrics[EPOCH_KEY] > latest[EPOCH_KEY]:
                return False
        elif origin in self._origins:
            return False
        return any(
            all(_are_equal_if_rounded(metrics[name], epoch.get(name, math.nan)) for name in names)
            for epoch in reversed(self.epochs[: self.position])
        )

    def _hold_metrics(self, metrics: Metrics) -> None:
        """Add a metric to the latest epoch if that lacks it, and otherwise keep it for the next."""
        latest = self._get_latest() if self.has_reported else {}
        is_same_epoch = latest and (EPOCH_KEY not in metrics or metrics[EPOCH_KEY] == latest.get(EPOCH_KEY))
        for name, value in metrics.items():
            if is_same_epoch and name not in latest and name not in self._objectives:
                latest[name] = self.late_metrics[self.position][name] = value
            elif not (is_same_epoch and name == EPOCH_KEY):
                self._pending[_get_label(metrics) if not is_same_epoch else None][name] = value

    def _merge_pending(self, metrics: Metrics, *, is_direct: bool) -> Metrics:
        label = _get_label(metrics)
        groups = [group for key, group in self._pending.items() if label is None or key in (None, label)]
        merged = {name: value for group in groups for name, value in group.items()}
        if not is_direct:  # On a line without the objective, `epoch` may be a setting.
            merged.pop(EPOCH_KEY, None)
        return merged | metrics

    def _end_epoch(self, metrics: Metrics) -> int:
        if not self.has_reported:
            self.position = self._find_start(metrics)
        self.has_reported = True
        label = _get_label(metrics)
        number = self.position + self._count_elapsed_epochs(label)
        for skipped_number in range(len(self.epochs) + 1, number):
            self.epochs.append({} if label is None else self._pending.get(label - number + skipped_number, {}))
        if number > len(self.epochs):
            self.epochs.append(metrics)
        self.position = number
        self._pending.clear()
        return number

    def _count_elapsed_epochs(self, label: int | None) -> int:
        first_label = 0 if label == 0 or 0 in self._pending else 1
        previous_label = _get_label(self._get_latest()) if self.position else first_label - 1
        if label is None or previous_label is None:
            return 1
        count = label - previous_label
        return count if 1 <= count <= min(MAX_EPOCH_GAP, (self._max_epochs or math.inf) - self.position) else 1

    def _find_start(self, metrics: Metrics) -> int:
        """Return the epoch after which this process began: it may have continued, or started again."""
        labels = [epoch.get(EPOCH_KEY) for epoch in self.epochs]
        if EPOCH_KEY in metrics and any(label is not None for label in labels):
            return labels.index(metrics[EPOCH_KEY]) if metrics[EPOCH_KEY] in labels else len(labels)
        return self._get_restored_epoch()


def _get_label(metrics: Metrics) -> int | None:
    return math.ceil(metrics[EPOCH_KEY]) if EPOCH_KEY in metrics else None


def _are_equal_if_rounded(left: float, right: float) -> bool:
    return left == right or any(round(left, count) == right or round(right, count) == left for count in range(1, 12))
