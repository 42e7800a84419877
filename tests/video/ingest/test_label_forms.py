"""The layouts of published data sets and annotation tools, in `ingest` and `score` alike. All values are made up."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from media import format_lines, write_file

from searchlab.errors import UserError
from searchlab.metrics.phases import score_document
from searchlab.video.ingest import IngestOptions, LabelOptions, plan_files
from searchlab.video.ingest.names import pair_names
from searchlab.video.ingest.scoring import score_files

CLASSES = ("Close", "Cut open", "Step 1-2", "Step 12")
CLASS_OPTION = ",".join(CLASSES)


def format_clock_time(seconds):
    return f"00:{seconds // 60:02}:{seconds % 60:02}.000"


def format_forms(labels):
    """Return `labels`, one per second of a 25 fps video, as the text of a file by its name. -1 is no label."""
    names = [CLASSES[label] if label >= 0 else "" for label in labels]
    starts = np.flatnonzero(np.diff(labels, prepend=-2)).tolist()
    runs = [(start, end, names[start]) for start, end in zip(starts, [*starts[1:], len(labels)], strict=True)]
    spans = [run for run in runs if run[2]]
    clocks = [(format_clock_time(start), format_clock_time(end), name) for start, end, name in spans]
    records = [
        {"start": 1000 * start, "end": 1000 * end, "label_name": name, "label_id": CLASSES.index(name)}
        for start, end, name in spans
    ]
    # Each start is a few milliseconds early, so some intervals overlap and others leave a gap.
    noisy = [
        record | {"start": max(0, record["start"] - 30), "end": record["end"] - 20 - index % 2 * 40}
        for index, record in enumerate(records)
    ]
    return {
        "frames.txt": format_lines(
            [(frame, names[frame // 25]) for frame in range(25 * len(names))], ("Frame", "Phase")
        ),
        "omitted rows.csv": format_lines([(25 * row, name) for row, name in enumerate(names) if name], None, ","),
        "seconds.csv": format_lines(enumerate(names), ("Time (s)", "Phase"), ","),
        "names.txt": "".join(f"{name or 'NA'}\n" for name in names),
        "ms-tcn": "### Frame level recognition: ###\n" + " ".join(name.replace(" ", "_") or "NA" for name in names),
        "starts.csv": format_lines([(25 * start, name) for start, _, name in runs], ("FrameNo", "Phase"), ";"),
        "clock starts.csv": format_lines(
            [(format_clock_time(run[0]), run[2]) for run in runs], ("Start", "Label"), ","
        ),
        "cataract.csv": format_lines(
            [(video, 25 * start, name) for video in (3, 7) for start, _, name in runs],
            ("VideoID", "FrameNo", "Phase"),
            ";",
        ),
        "jigsaws.txt": "".join(f"{25 * start} {25 * end - 1} {name} \n" for start, end, name in spans),
        "durations.csv": format_lines(
            [(start, end - start, name) for start, end, name in spans], ("onset", "duration", "label"), ","
        ),
        "records.json": json.dumps(records),
        "multibypass.json": json.dumps({"phases": noisy, "steps": [records[0] | {"label_name": "other"}]}),
        "by video.json": json.dumps({"case_3": records[:1], "case_7": records}),
        "elan.txt": format_lines(
            [("phase", "", start, 0, end, 0, "00:00:01.000", 1, name) for start, end, name in clocks]
        ),
        "elan tiers.txt": format_lines(
            [(1000 * start, 1000 * end, name, "") for start, end, name in spans] + [(0, 900, "", "hook")],
            ('"Begin Time - msec"', '"End Time - msec"', '"Phase"', '"Instrument"'),
        ),
        "boris.csv": format_lines(
            [
                ("o1", "/data/case_7.mp4", 25, name, "STATE", f"{start}.000", f"{end}.000", end - start, "")
                for start, end, name in spans
            ],
            (
                "Observation id",
                "Media file",
                "FPS",
                "Behavior",
                "Behavior type",
                "Start (s)",
                "Stop (s)",
                "Duration (s)",
                "Comment",
            ),
            ",",
        ),
        "via.csv": "# Exported\n"
        "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end,metadata\n"
        + "".join(f'"1_x","[""case_7.mp4""]",{start},{end},"{{""Phase"":""{name}""}}"\n' for start, end, name in spans),
        "anvil.txt": format_lines(
            [(25 * row, f"{row}.0", name) for row, name in enumerate(names)], ("Frame", "Time", "workflow:type")
        ),
    }


def draw_labels(seed):
    """Odd seeds have unlabelled stretches. The first two phases are adjacent, which shows that ends are exclusive."""
    generator = np.random.default_rng(seed)
    phases = [*generator.permutation(4), *(np.cumsum(generator.integers(1, 4, 4)) % 4)]
    phases = [phase for index, phase in enumerate(phases) if index == 0 or phase != phases[index - 1]]
    if seed % 2:
        phases = [-1, *phases[:3], -1, *phases[3:]]
    return np.repeat(phases, generator.integers(2, 20, len(phases)))


@pytest.fixture
def plan_labels(tmp_path):
    """Return a function that plans the ingest of the 1 fps features of `case_7`, and returns its phases."""

    def plan_phases(path, row_count, log=lambda _: None, classes=CLASS_OPTION, **options):
        (tmp_path / "features").mkdir(exist_ok=True)
        np.save(tmp_path / "features/case_7.npy", np.zeros((row_count, row_count)))
        rates = {"fps": 1, "source_fps": 25}
        labels = LabelOptions(**options)
        plan = plan_files(
            IngestOptions("features", tmp_path / "features", path, classes=classes, labels=labels, **rates), None, log
        )
        return plan.videos[0].phases.tolist()

    return plan_phases


@pytest.mark.parametrize("seed", range(8))
def test_every_form_of_a_random_timeline_gives_the_same_labels_and_scores(tmp_path, plan_labels, seed):
    labels = draw_labels(seed)
    predicted = np.roll(labels, 3).clip(0)
    prediction = write_file(tmp_path / "case_7.txt", format_forms(predicted)["seconds.csv"])
    expected = score_document(["case_7"], [labels], [predicted], CLASSES, 1)
    for name, text in format_forms(labels).items():
        path = write_file(tmp_path / name, text)
        assert plan_labels(path, len(labels)) == labels.tolist(), name
        assert score_files(path, prediction, 25, CLASS_OPTION) == expected, name
        if name not in ("cataract.csv", "by video.json"):
            truth = write_file(tmp_path / "truth.csv", format_forms(labels)["seconds.csv"])
            assert score_files(truth, path, 25, CLASS_OPTION)["strict"]["accuracy"]["mean"] == 100, name


def test_the_cli_ingests_and_scores_one_file_of_phase_starts(tmp_path, cli):
    for number in (269, 270, 271):
        np.save(tmp_path / f"case_{number}.npy", np.full((20, 2), number))
        write_file(tmp_path / f"results/case_{number}", "### Frame level recognition: ###\n" + "Sew " * 20)
    rows = [(number, frame, phase) for number in (269, 270, 271) for frame, phase in [(50, 1), (275, 3)]]
    phases = write_file(tmp_path / "annotations.csv", format_lines(rows, ("VideoID", "FrameNo", "Phase"), ";"))
    classes = write_file(tmp_path / "phases.csv", "Phase;Meaning\n1;Cut\n2;Wash\n3;Sew\n4;Close\n")
    groups = write_file(tmp_path / "videos.csv", "VideoID;Surgeon\n269;1\n270;2\n271;1\n")
    options = ["--fps", 1, "--source-fps", 25, "--classes", classes, "--groups", groups, "--label-unit", "frames"]
    stderr = cli("ingest", "cataract", "--features", tmp_path, "--phases", phases, *options).stderr
    assert "Phases of 3 videos: columns VideoID, FrameNo, Phase; starts in frames" in stderr
    assert "classes: Cut, Wash, Sew, Close" in stderr
    assert stderr.index("coverage: 54 of 60 frames; 6 unlabelled") < stderr.index("Reading 60")
    write_file(
        phases, format_lines([(video, frame // 25, phase) for video, frame, phase in rows], ("Video", "Time", "Phase"))
    )
    scores = cli(
        "score", "--truth", phases, "--pred", tmp_path / "results", "--classes", classes, "--source-fps", 1, "--json"
    )
    assert (scores["videos"], scores["strict"]["accuracy"]["mean"]) == (3, 50)


NESTED = "Start,End,Phase\n0,999,Close\n250,499,Step 12\n"
KEYFRAMES = "Frame,Phase\n0,Close\n25,Close\n75,Close\n400,Close\n500,Step 12\n975,Step 12\n"
TWO_COLUMNS = "Start,End,Step,Action\n0,999,Close,Step 12\n"
TWO_TRACKS = json.dumps({key: [{"start": 0, "end": 999, "label": CLASSES[index]}] for index, key in enumerate("ab")})


@pytest.mark.parametrize(
    ("text", "message", "options", "runs"),
    [
        (
            NESTED,
            "line 3: .*--overlaps later or --overlaps earlier",
            {"overlaps": "later"},
            [(0, 10), (3, 10), (0, 20)],
        ),
        (NESTED, "overlaps", {"overlaps": "earlier"}, [(0, 40)]),
        (KEYFRAMES, "--gaps hold.*--gaps unlabelled", {"gaps": "hold"}, [(0, 20), (3, 20)]),
        (
            "0,499,Close\n",
            "20 rows have no label.*--gaps unlabelled",
            {"gaps": "unlabelled", "unit": "frames"},
            [(0, 20), (-1, 20)],
        ),
        ("0,Close\n20,Step 12\n", "over 95%.*--gaps hold.*--label-unit", {"unit": "seconds"}, [(0, 20), (3, 20)]),
        (TWO_COLUMNS, "'Step', 'Action'.*--label-column", {"column": "action"}, [(3, 40)]),
        (
            '{"a": [{"start": 0, "end": 999, "step": "Close", "action": "Step 12"}]}',
            "--label-column",
            {"column": "Action"},
            [(3, 40)],
        ),
        (TWO_TRACKS, "'a', 'b'.*--label-column", {"column": "b"}, [(1, 40)]),
        (
            "Start,Until,Phase\n0,249,Close\n500,999,Close\n",
            "--label-header",
            {"header": "Start,End,Phase"},
            [(0, 10), (-1, 10), (0, 20)],
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_decides(tmp_path, plan_labels, text, message, options, runs):
    path = write_file(tmp_path / ("v.json" if text[0] == "{" else "v.csv"), text)
    with pytest.raises(UserError, match=message):
        plan_labels(path, 40)
    assert plan_labels(path, 40, **options) == [label for label, count in runs for _ in range(count)]


def test_a_file_that_fits_in_two_units_is_rejected(tmp_path, plan_labels):
    with pytest.raises(UserError, match=r"in frames and in seconds.*--label-unit"):
        plan_labels(write_file(tmp_path / "v.csv", "0,30,Close\n"), 40, gaps="unlabelled")


def test_sparse_intervals_may_end_a_little_before_the_video(tmp_path, plan_labels):
    path = write_file(tmp_path / "v.txt", "250 2299 Close\n")
    assert plan_labels(path, 100) == [-1] * 10 + [0] * 82 + [-1] * 8
    with pytest.raises(UserError, match="18 rows have no label"):
        plan_labels(path, 110)


@pytest.mark.parametrize(
    "text",
    [
        format_lines([(second, "a") for second in range(200) if not 40 <= second < 120], ("Time", "Phase")),
        format_lines([(25 * row, "ab"[row % 3 % 2]) for row in range(200) if not 40 <= row < 120]),
        format_lines([(row, "a" if not 40 <= row < 120 else "") for row in range(200)], ("Time", "Phase")),
        "0,999,a\n3000,4999,b\n",
    ],
)
@pytest.mark.parametrize(
    "truth_text", ["0,a\n1000,b\n4975,b\n", format_lines((25 * row, "ab"[row // 100]) for row in range(200))]
)
def test_a_prediction_with_a_hole_is_rejected(tmp_path, text, truth_text):
    with pytest.raises(UserError, match="labelled rows, from frame 1000 on"):
        score_files(write_file(tmp_path / "truth.txt", truth_text), write_file(tmp_path / "pred.txt", text), 25)


def test_two_files_of_starts_need_an_end(tmp_path):
    prediction = write_file(tmp_path / "pred.csv", "0,a\n60,b\n")
    with pytest.raises(UserError, match="no end"):
        score_files(write_file(tmp_path / "truth.csv", "0,a\n50,b\n"), prediction)
    scores = score_files(write_file(tmp_path / "truth.csv", "0,a\n50,b\n99,b\n"), prediction)
    assert scores["strict"]["accuracy"]["mean"] == 90


@pytest.mark.parametrize(
    "text",
    [
        "id, name\n0, cut open\n1, sew\n2, wash\n",
        "Nr;Bezeichnung;Farbe\n2;wash;red\n0;cut open;red\n1;sew;blue\n",
        "Our phases\nid name\n0 cut open\n1 sew\n2 wash\n",
        'name,id\n"cut open",0\nsew,1\nwash,2\n',
        "Phase\ncut open\nsew\nwash\n",
        "# phases\ncut open\nsew\nwash\n",
    ],
)
def test_a_header_in_a_classes_file_is_not_a_class(tmp_path, text):
    labels = write_file(tmp_path / "v.txt", "1\n1\n1\n2\n" if "2" in text else "0\n1\n1\n1\n2\n")
    scores = score_files(labels, labels, classes=str(write_file(tmp_path / "classes.csv", text)))
    assert scores["classes"] == ["cut open", "sew", "wash"]
    assert np.diag(scores["confusion"]).tolist()[1:] == [3, 1]


def test_names_that_differ_between_digits_are_different_classes(tmp_path):
    labels = write_file(tmp_path / "v.txt", "Step 1-2\nStep 12\nstep_1_2\nstep12\n")
    assert score_files(labels, labels)["confusion"] == [[2, 0], [0, 2]]


@pytest.mark.parametrize(
    ("videos", "names", "expected"),
    [
        (["1", "2"], ["video02", "video01"], ["video01", "video02"]),
        (["01", "02"], ["label_01", "label_02", "label_03"], ["label_01", "label_02"]),
        (["Knot_B001_capture1", "Knot_C001_capture1"], ["Knot_C001", "Knot_B001"], ["Knot_B001", "Knot_C001"]),
        (["1"], ["left_1", "right_1"], []),
        (["left_1", "right_1"], ["1"], []),
        (["video1", "test2"], ["video1", "video2"], ["video1"]),
    ],
)
def test_names_pair_by_number_only_where_that_is_unambiguous(videos, names, expected):
    assert list(pair_names(videos, names).values()) == expected


def test_parquet_features_keep_integer_and_role_named_columns(tmp_path):
    features = {"activity": [0.5, 1.5], "age": [30, 31], "height": [1.5, 2.0], "is_on": [True, False], "offset": [7, 8]}
    pq.write_table(pa.table(features | {"frame": [0, 1], "label": [1, 0], "time": [0.0, 1.0]}), tmp_path / "v.parquet")
    messages = []
    (video,) = plan_files(IngestOptions("features", tmp_path), None, messages.append).videos
    assert video.source.read_all_rows().T.tolist() == list(features.values())
    assert messages == ["These columns are not read as features: label, time."]


FRAGMENTS = [
    *'\n\n\t,;| "#:.-{}[]019',
    "",
    "NA",
    "1e99",
    "1e400",
    "9" * 30,
    "Phase",
    "Start",
    "video",
    "٣",
    "²",
    "\x0c",
    ".jpg",
]


def mutate_text(text, generator):
    lines = text.splitlines(keepends=True)
    text = "".join(lines[: generator.choice([1, 2, 3, 60])])
    for _ in range(generator.choice([0, 1, 1, 2, 6])):
        start = generator.randrange(min(len(text), generator.choice([40, 1000])) + 1)
        text = text[:start] + generator.choice(FRAGMENTS) + text[start + generator.choice([0, 1, 3, 20]) :]
    return text


@pytest.mark.parametrize("seeds", [range(60)])
def test_a_corrupt_file_is_read_or_rejected_with_a_user_error(tmp_path, plan_labels, seeds):
    labels = draw_labels(1)
    forms = format_forms(labels)
    reference = write_file(tmp_path / "case_7.txt", forms["seconds.csv"])
    forms["tools.txt"] = format_lines([(25 * row, row % 2, 1) for row in range(len(labels))], ("Frame", "Hook", "Bag"))
    forms["split.csv"] = "video,split\ncase_7,train\ncase_8,val\n"
    forms["classes.csv"] = format_lines(enumerate(CLASSES), ("id", "name"), ",")
    features = tmp_path / "features"
    readers = [
        lambda path: plan_labels(path, len(labels), classes=None),
        lambda path: plan_labels(path, len(labels), gaps="unlabelled", overlaps="later"),
        lambda path: score_files(path, reference, 25),
        lambda path: score_files(reference, path),
        lambda path: score_files(reference, reference, classes=str(path)),
        lambda path: plan_files(IngestOptions("features", features, tools=path, fps=1, source_fps=25), None),
        lambda path: plan_files(IngestOptions("features", features, split=str(path)), None),
        lambda path: plan_files(IngestOptions("features", features, groups=path), None),
    ]
    errors = []
    for seed in seeds:
        generator = random.Random(seed)
        name = generator.choice(list(forms))
        path = write_file(tmp_path / name, mutate_text(forms[name], generator))
        for read in readers:
            try:
                read(path)
            except UserError as error:
                errors.append(str(error))
    assert 0 < len(errors) < len(seeds) * len(readers)


@pytest.mark.parametrize(
    ("text", "accuracy"),
    [("0,a\n4975,a\n", 50), ("0,a\n1000,a\n2000,b\n3000,b\n4000,b\n", 90), ("0,a\n100,a\n225,b\n325,a\n4975,a\n", 48)],
)
def test_starts_that_repeat_a_label_are_scored_on_every_predicted_row(tmp_path, text, accuracy):
    prediction = write_file(tmp_path / "pred.csv", format_lines((25 * row, "ab"[row // 100]) for row in range(200)))
    scores = score_files(write_file(tmp_path / "truth.csv", text), prediction, classes="a,b")
    assert (scores["per_video"]["pred"]["frames"], scores["strict"]["accuracy"]["mean"]) == (200, accuracy)
