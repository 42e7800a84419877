"""The text of a confirmation's verdict."""

from collections.abc import Sequence

from searchlab.models.confirmation import DEFAULTS_LABEL, Configuration, Difference


def format_verdict(
    configurations: Sequence[Configuration], differences: Sequence[Difference], *, has_group_scores: bool
) -> str:
    """Describe how the winner, `configurations[0]`, compares with the others."""
    winner = _join_labels([configurations[0].label])
    pairs = [pair for pair in differences if pair.first == configurations[0].label]
    worse = [pair.second for pair in pairs if pair.detected]
    worse_over_seeds = [pair.second for pair in pairs if pair.detected_over_seeds and not pair.detected]
    tied = [pair.second for pair in pairs if pair.over_seeds and not pair.detected_over_seeds]
    sentences = []
    if not pairs:
        sentences.append("There is only one configuration, so nothing to compare.")
    if worse:
        scope = "over seeds and videos" if has_group_scores else "over seeds, on this validation data"
        sentences.append(f"The winner, {winner}, is better than {_join_labels(worse)}, {scope}.")
    if worse_over_seeds:
        sentences.append(
            f"On these validation videos {winner} is better than {_join_labels(worse_over_seeds)}, "
            "but they do not show that it would be on others."
        )
    if tied:
        sentences.append(f"No detectable difference between {winner} and {_join_labels(tied, 'or')}.")
    if tied and len(tied) == len(pairs):
        sentences.append(f"The winner is {winner}, whose advantage may be seed noise.")
    for result in configurations:
        if result.failed_count:
            name = _join_labels([result.label])
            sentences.append(f"On {result.failed_count} of {len(result.values)} seeds, {name} diverged or failed.")
    if all(len(set(result.values)) == 1 for result in configurations):
        sentences.append("Every seed gave the same score, so the intervals over seeds do not measure uncertainty.")
    return " ".join(sentences)


def _join_labels(labels: Sequence[str], conjunction: str = "and") -> str:
    *others, last = ("the defaults" if label == DEFAULTS_LABEL else label for label in labels)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
