"""Fold views of a video dataset, and the resolution of `folds`."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import toy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from searchlab import UserError, check_space
from searchlab.store import Store
from searchlab.video.data import UNLABELLED, Description, EncoderInfo, Video

DATASET_NUMBERS = itertools.count()


def make_video(index, split, row_count=6, subject=None):
    inputs = np.full((row_count, 2), index, np.float32)
    return Video(f"v{index:02d}", split, np.arange(row_count), inputs, np.arange(row_count) % 2, subject=subject)


def make_videos(train, val):
    return [make_video(index, split) for index, split in enumerate(["train"] * train + ["val"] * val + ["test"])]


def publish_videos(videos, **fields):
    return Store().publish_dataset(f"d{next(DATASET_NUMBERS)}", Description(["a", "b"], **fields), videos)


def get_names(videos):
    return {video.name for video in videos}


def resolve_folds(dataset, folds, **changes):
    return check_space(toy.make_space(data=dataset.name, folds=folds, **changes)).space.folds


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    subjects=st.lists(
        st.tuples(st.sampled_from(["train", "val"]), st.lists(st.integers(1, 50), min_size=1, max_size=3)),
        min_size=2,
        max_size=7,
    ),
    data=st.data(),
)
def test_folds_partition_the_subjects_of_train_and_val(subjects, data):
    videos = []
    for number, (split, row_counts) in enumerate(subjects):
        subject = f"patient{number}" if len(row_counts) > 1 else None
        videos += [make_video(len(videos) + offset, split, count, subject) for offset, count in enumerate(row_counts)]
    dataset = publish_videos([*videos, make_video(99, "test")])
    fold_count = data.draw(st.integers(2, len(subjects)))
    views = [dataset.split_fold(fold, fold_count) for fold in range(fold_count)]

    assert sorted(video.name for _, val in views for video in val) == [video.name for video in videos]
    for train, val in views:
        assert get_names(train) == get_names(videos) - get_names(val)
        assert {video.subject for video in train} & {video.subject for video in val} <= {None}
        assert not any(video.inputs.flags.owndata for video in [*train, *val])
    sizes = [sum(map(len, val)) for _, val in views]
    assert min(sizes) > 0
    assert max(sizes) - min(sizes) <= max(sum(row_counts) for _, row_counts in subjects)
    assert get_names(Store().open(dataset.name).split_fold(1, fold_count)[1]) == get_names(views[1][1])
    train, val = dataset.split_refit()
    assert get_names(train) == get_names(videos) >= get_names(val) != set()


def test_fingerprint_covers_subjects():
    videos = make_videos(2, 1)
    variants = [videos, *([replace(videos[0], subject=subject), *videos[1:]] for subject in "pq")]
    assert len({publish_videos(variant).fingerprint for variant in variants}) == 3


def test_unlabelled_rows_are_not_counted():
    video = replace(make_video(0, "train", 4), phases=np.array([UNLABELLED, 1, 1, 0]))
    assert publish_videos([video]).entries[0].phase_counts == [1, 2]


def test_videos_without_labels_or_seen_by_the_encoder_are_never_held_out():
    videos = make_videos(4, 1)
    videos[0] = replace(videos[0], phases=None)
    dataset = publish_videos(videos, encoder=EncoderInfo("backbone/1", trained_on=["V01"], picked_on=["v04"]))
    assert resolve_folds(dataset, "auto") == 3
    assert [get_names(dataset.split_fold(fold, 3)[1]) for fold in range(3)] == [{"v02"}, {"v03"}, {"v04"}]
    with pytest.raises(UserError, match=r"folds: 4 folds need as many groups to hold out, .* have 3"):
        resolve_folds(dataset, 4)


@pytest.mark.parametrize(
    ("train", "val", "expected"), [(3, 1, 4), (2, 1, 3), (9, 4, 4), (4, 0, 4), (9, 5, False), (1, 1, False)]
)
def test_auto_uses_folds_if_the_val_split_is_small(train, val, expected):
    assert resolve_folds(publish_videos(make_videos(train, val)), "auto") == expected


def test_auto_is_off_without_data_or_if_a_fold_does_not_suit_the_trainable(tmp_path):
    assert check_space(toy.make_space(folds="auto")).space.folds is False
    path = tmp_path / "needs_v00.py"
    path.write_text(
        "import toy\nfrom searchlab import UserError\n"
        "class Net(toy.Toy):\n    @staticmethod\n    def check_data(data):\n"
        "        if data.train[0].name != 'v00':\n            raise UserError('v00 must be in train.')\n"
    )
    dataset = publish_videos(make_videos(3, 1))
    assert resolve_folds(dataset, "auto", trainable=f"{path}:Net") is False
    with pytest.raises(UserError, match=r"v00 must be in train\.\nThis is in fold 0 of 2"):
        resolve_folds(dataset, 2, trainable=f"{path}:Net")
