"""Reject a dataset that has one recording twice, or that holds out a recording which its encoder has seen."""

from dataclasses import replace

from searchlab.errors import UserError
from searchlab.video.data import Description
from searchlab.video.identity import VideoSet, describe_overlap, match_signatures
from searchlab.video.ingest.dataset_plan import DatasetPlan
from searchlab.video.ingest.names import format_names
from searchlab.video.signatures import find_copies


def check_encoder_overlap(plan: DatasetPlan, description: Description) -> None:
    """Complement `check_data_leakage`, which compares names. `description` may have signatures that `plan` lacks."""
    if not plan.encoder or not plan.encoder.training_data:
        return
    data = plan.encoder.training_data
    for used_names, usage, allowed_splits in [
        (plan.encoder.info.trained_on, "trained on", ("train",)),
        (plan.encoder.info.picked_on, "selected by its score on", ("train", "val")),
    ]:
        held_out = [video.name for video in plan.videos if video.split not in allowed_splits]
        overlap = describe_overlap(
            VideoSet.from_description(description, held_out), VideoSet.from_training_data(data, used_names)
        )
        if overlap:
            raise UserError(
                f"Data leakage: encoder {plan.encoder.info.name} was {usage} videos that are held out here. {overlap} "
                f"Put those videos in {' or '.join(allowed_splits)}, or use an encoder that has not seen them."
            )


def record_encoder_copies(plan: DatasetPlan, description: Description) -> Description:
    """Add renamed copies to the encoder's training videos, so that no fold validates on them."""
    if not plan.encoder or not plan.encoder.training_data:
        return description
    info = plan.encoder.info
    videos = VideoSet.from_description(description, [video.name for video in plan.videos])
    pairs = match_signatures(videos, VideoSet.from_training_data(plan.encoder.training_data, info.trained_on))
    trained_on = list(dict.fromkeys([*info.trained_on, *(name for name, _ in pairs)]))
    return replace(description, encoder=replace(info, trained_on=trained_on))


def check_copies(plan: DatasetPlan, description: Description) -> None:
    """Copies leak within one split too, between its folds, unless they are in one group."""
    videos = {video.name: video for video in plan.videos}
    groups = {name: video.subject or name for name, video in videos.items()}
    signatures = description.provenance.get("signatures", {})
    pairs = find_copies(signatures, lambda first, second: groups[first] != groups[second])
    if pairs:
        copies = (" and ".join(f"{name} ({videos[name].split})" for name in pair) for pair in pairs)
        raise UserError(
            f"Data leakage: {format_names(copies)} show the same recording. Remove one of them, or put both in one "
            "group with --groups. Then run the command again: the encoded videos are kept."
        )
