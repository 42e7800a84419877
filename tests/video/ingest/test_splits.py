import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import format_lines, get_videos, ingest_dataset, write_file, write_frames

from searchlab.errors import UserError
from searchlab.video.data import EncoderInfo
from searchlab.video.ingest import create_pixel_encoder, plan_dataset
from searchlab.video.ingest.splits import assign_splits, check_data_leakage, read_groups


def get_splits(videos, option=None, seed=0, **encoder_videos):
    return assign_splits(videos, option and str(option), seed, EncoderInfo("e/1", **encoder_videos), print)


@pytest.mark.parametrize(("preset", "sizes"), [("cholec80", (32, 8, 40)), ("cholec80-tecno", (40, 8, 32))])
def test_presets_give_the_published_split_sizes(preset, sizes):
    assigned = get_splits([f"video{n:02}" for n in range(1, 81)], preset)
    assert list(assigned.values()) == np.repeat(["train", "val", "test"], sizes).tolist()


@given(st.integers(3, 60), st.integers(0, 99))
def test_a_seeded_split_fills_every_split_and_ignores_order(count, seed):
    videos = [f"v{n}" for n in range(count)]
    assigned = get_splits(videos, seed=seed)
    assert assigned == get_splits(videos[::-1], seed=seed)
    assert [list(assigned.values()).count(split) for split in ("val", "test")] == [max(1, round(count / 5))] * 2
    assert {get_splits(videos, seed=seed, trained_on=videos[2:])[video] for video in videos[2:]} == {"train"}
    assigned = get_splits(videos, seed=seed, picked_on=videos[1:])
    assert [video for video in videos if assigned[video] == "test"] == videos[:1]


def test_an_encoders_validation_videos_are_rejected_in_test():
    check_data_leakage({"v1": "val", "v2": "test"}, EncoderInfo("e/1", picked_on=["V01"]))
    with pytest.raises(UserError, match=r"selected by its score on v2 \(test\)"):
        check_data_leakage({"v1": "val", "v2": "test"}, EncoderInfo("e/1", picked_on=["V02"]))


@pytest.mark.parametrize(
    "text",
    [
        "video01,train\nvideo02,val\nvideo03,test",
        "\ufeffOur split\r\n\r\nVideo;Split\r\nVideo01.mp4;Training\r\nvideo_2;Val\r\n;\r\nvideos/video03;TEST\r\n",
        "set name\ntrain video01\nval video02\ntest video03\ntest video03\ntest video04\n",
        ",video,split\n0,video01,train\n1,video02,val\n2,video03,test\n",
        ",surgery,subset\n1,video02.mp4,Val\n2,video03.mp4,Test\n3,video01.mp4,Train\n",
        "patient,surgery,subset\nA,video01,train\nB,video02,val\nC,video03,test\n",
        ",patient,subset\nvideo01,A,train\nvideo02,B,val\nvideo03,C,test\n",
    ],
)
def test_each_split_file_layout_gives_the_same_splits(tmp_path, text):
    assigned = get_splits(["video01", "video02", "video03"], write_file(tmp_path / "split.csv", text))
    assert assigned == {"video01": "train", "video02": "val", "video03": "test"}


def test_a_data_frame_index_is_not_read_as_video_names(tmp_path):
    file = write_file(tmp_path / "split.csv", ",surgery,subset\n1,2,val\n2,1,train\n")
    assert get_splits(["1", "2"], file) == {"1": "train", "2": "val"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video01,train\nvideo02,val\nvideo1,test", "line 3: video video1 is in two splits"),
        ("video01,train", "no split for video02"),
        ("video01,train\nvideo02,holdout", "line 2: .*'holdout'"),
        ("video01\nvideo02", "needs two columns"),
    ],
)
def test_invalid_split_files_are_rejected(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        get_splits(["video01", "video02"], write_file(tmp_path / "split.csv", text))


def test_ms_tcn_bundles_give_train_and_test_and_val_is_drawn_from_train(tmp_path):
    videos = [f"rgb-{number:02}-1" for number in range(12)]
    train = write_file(tmp_path / "train.split1.bundle", "".join(f"{video}.txt\n" for video in videos[2:]))
    test = write_file(tmp_path / "test.split1.bundle", "".join(f"{video}.txt\n" for video in videos[:2]))
    write_file(tmp_path / "test.split2.bundle", f"{videos[5]}.txt\n")
    assigned = get_splits(videos, train)
    assert assigned == get_splits(videos, test)
    assert sorted(assigned.values()) == ["test"] * 2 + ["train"] * 8 + ["val"] * 2
    assert [assigned[video] for video in videos[:2]] == ["test", "test"]
    write_file(test, f"{videos[2]}.txt\n")
    with pytest.raises(UserError, match="in two splits, test and train"):
        get_splits(videos, train)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.integers(0, 99))
def test_a_seeded_split_keeps_groups_whole(patients, seed):
    groups = {f"v{index}": f"patient {patient}" for index, patient in enumerate(patients)}
    assigned = assign_splits(list(groups), None, seed, EncoderInfo("e/1", ["v0"]), print, groups)
    assert len({(groups[video], split) for video, split in assigned.items()}) == len(set(patients))
    assert len(set(assigned.values())) == min(3, len(set(patients)))
    assert assigned["v0"] == "train"


@pytest.mark.parametrize(
    "text",
    [
        "case_7,P1\ncase_8,P2\ncase_9,p01\n",
        "Our patients\r\n\r\nPatient;Video\r\nP1;case_7.mp4\r\nP2;case_8.mp4\r\nP1;case_9.mp4\r\nP3;case_10.mp4\r\n",
        "VideoID;Frames;FPS;Surgeon;Experience\n7;900;25;P1;1\n8;800;25;P2;2\n9;700;25;P1;1\n",
        ",video,group\n0,case_7,P1\n1,case_8,P2\n2,case_9,P1\n",
    ],
)
def test_each_group_file_layout_gives_the_same_groups(tmp_path, text):
    groups = read_groups(write_file(tmp_path / "groups.csv", text), ["case_7", "case_8", "case_9"])
    assert groups == {"case_7": "P1", "case_8": "P2", "case_9": "P1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v1,a\n", "no group for v2"),
        ("v1,a\nv2,\n", "line 2: expected a video name and a group"),
        ("v1,a\nv2,b\nv1,b\n", "line 3: video v1 is in two groups"),
        ("video,patient,surgeon\nv1,a,x\nv2,b,x\n", "one group column"),
    ],
)
def test_invalid_group_files_are_rejected(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_groups(write_file(tmp_path / "groups.csv", text), ["v1", "v2"])


def test_groups_are_stored_and_a_split_that_separates_one_is_rejected(tmp_path):
    subjects = {"video01": "Ada", "video02": "Bo", "video41": "Ada"}
    for number, video in enumerate(subjects):
        write_frames(tmp_path / "frames" / video, range(2 + number), number)
    groups = write_file(tmp_path / "groups.csv", format_lines(subjects.items()))
    split_file = write_file(tmp_path / "split.csv", "video01,train\nvideo02,val\nvideo41,test")
    for split in ("cholec80", str(split_file)):
        with pytest.raises(UserError, match="separates group Ada, with video01 in train and video41 in test"):
            ingest_dataset("frames", tmp_path / "frames", groups=groups, split=split)
    dataset = ingest_dataset("frames", tmp_path / "frames", groups=groups)
    assert {name: video.subject for name, video in get_videos(dataset).items()} == subjects
    assert {video.name: video.subject for video in plan_dataset(dataset, create_pixel_encoder(8)).videos} == subjects
