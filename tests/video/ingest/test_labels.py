"""Every supported label layout gives the same dataset and scores as the canonical file."""

import numpy as np
import pytest
from media import format_lines, get_videos, ingest_dataset, write_file

from searchlab.errors import UserError
from searchlab.metrics.surgical import CHOLEC80, CHOLEC80_TOOLS, M2CAI16
from searchlab.video.ingest import LabelOptions
from searchlab.video.ingest.labels.files import LabelFile
from searchlab.video.ingest.scoring import score_files

LENGTHS = [3, 9, 4, 12, 5, 4, 3]
PHASES = np.repeat(np.arange(7), LENGTHS)
FRAMES = 25 * np.arange(40)
ROWS = [(frame, CHOLEC80[phase]) for frame, phase in zip(FRAMES, PHASES, strict=True)]
INTERVALS = [(end - n, end, name) for end, n, name in zip(np.cumsum(LENGTHS), LENGTHS, CHOLEC80, strict=True)]
HEADER = ("Frame", "Phase")
CANONICAL = format_lines(ROWS, HEADER)
FLAGS = np.random.default_rng(0).integers(0, 2, (40, 7))
TOOL_ROWS = [(frame, *flags) for frame, flags in zip(FRAMES, FLAGS, strict=True)]


def read_labels(path, kind="phase"):
    (annotations,) = LabelFile(path, kind, LabelOptions()).read_videos().values()
    return annotations


def add_spaces(name):
    return "".join(f" {letter}" if letter.isupper() else letter for letter in name).strip()


def format_clock_time(seconds):
    return f"00:{seconds // 60:02}:{seconds % 60:02}.00"


LAYOUTS = {
    "canonical": CANONICAL,
    "no header": format_lines(ROWS),
    "no frame column": format_lines([row[1:] for row in ROWS], ["Phase"]),
    "neither": format_lines([row[1:] for row in ROWS]),
    "neither, at 25 fps": format_lines([row[1:] for row in ROWS for _ in range(25)]),
    "commas": format_lines(ROWS, HEADER, ","),
    "commas and spaces": format_lines(ROWS, HEADER, ", "),
    "semicolons": format_lines(ROWS, HEADER, ";"),
    "spaces": format_lines(ROWS, HEADER, "   "),
    "spaces in names too": format_lines([(f, add_spaces(name)) for f, name in ROWS], HEADER, " "),
    "spaced names alone": format_lines([[add_spaces(name)] for _, name in ROWS]),
    "upper case": CANONICAL.upper(),
    "snake case": format_lines([(f, add_spaces(name).lower().replace(" ", "_")) for f, name in ROWS]),
    "numbers": format_lines(zip(FRAMES, PHASES, strict=True)),
    "numbers from 1": format_lines(zip(FRAMES, PHASES + 1, strict=True), HEADER),
    "numbers alone": format_lines(PHASES[:, None]),
    "savetxt": "# frame phase\n"
    + format_lines([(f"{f:.18e}", f"{p:.18e}") for f, p in zip(FRAMES, PHASES, strict=True)], None, " "),
    "image names": format_lines([(f"{f}.jpg", name) for f, name in ROWS], HEADER, ","),
    "image paths, sorted as text": format_lines(sorted((f"video01/frame_{f}.png", name) for f, name in ROWS)),
    "25 fps": format_lines([(f + n, name) for f, name in ROWS for n in range(25)], HEADER),
    "frames from 1": format_lines([(f + 1, name) for f, name in ROWS], HEADER),
    "phase first": format_lines([row[::-1] for row in ROWS], HEADER[::-1]),
    "phase first, no header": format_lines([row[::-1] for row in ROWS]),
    "pandas index": format_lines([(n, *row) for n, row in enumerate(ROWS)], ("", *HEADER), ","),
    "pandas column numbers": format_lines(ROWS, "01", ","),
    "pandas series of names": format_lines([row[1:] for row in ROWS], "0"),
    "pandas intervals": format_lines([(25 * a, 25 * b, n) for n, (a, b, _) in enumerate(INTERVALS)], "012", ","),
    "more columns": format_lines(
        [("v1", f, f / 25, name, "") for f, name in ROWS], ("Video", "Frame", "Time", "Phase", "Note"), ","
    ),
    "quoted": format_lines([(f'"{f}"', f'"{name}"') for f, name in ROWS], ('"Frame"', '"Phase"'), ","),
    "seconds": format_lines([(f / 25, name) for f, name in ROWS], ("Time (s)", "Phase"), ","),
    "clock times": format_lines([(format_clock_time(f // 25), name) for f, name in ROWS], HEADER),
    "byte-order mark and CRLF": "\ufeff" + CANONICAL.replace("\n", "\r\n"),
    "blank rows": "\n" + CANONICAL.replace("\n", "\n\t\n\n", 5) + "\n\n",
    "title": "Phases of case 1, by the team\n\n" + CANONICAL,
    "title, no header": "Case one\n" + format_lines(ROWS),
    "padded title": "Case 1;\n;\n" + format_lines(ROWS, HEADER, ";"),
    "title over one column": "Case 1\nPhase\n" + format_lines([row[1:] for row in ROWS]),
    "trailing delimiter": CANONICAL.replace("\n", "\t\n"),
    "units row": format_lines([(f * 40, name) for f, name in ROWS], ("Time,Phase\n(ms)", "-"), ","),
    "R row names": format_lines([(f'"{n + 1}"', f, f'"{name}"') for n, (f, name) in enumerate(ROWS)], HEADER, ","),
    "no-break spaces": format_lines([(f, add_spaces(name).replace(" ", "\xa0")) for f, name in ROWS]),
    "comments": "# created in 2020\n" + CANONICAL + "# end\n",
    "intervals": format_lines([(25 * a, 25 * b - 1, name) for a, b, name in INTERVALS], ("Start", "End", "Phase"), ","),
    "intervals that meet": format_lines([(25 * a, 25 * b, name) for a, b, name in INTERVALS]),
    "intervals from 1": format_lines([(25 * a + 1, 25 * b, name) for a, b, name in INTERVALS], None, " "),
    "intervals of numbers": format_lines([(25 * a, 25 * b - 1, n) for n, (a, b, _) in enumerate(INTERVALS)], None, " "),
    "intervals, name first": format_lines(
        [(add_spaces(name), 25 * a, 25 * b - 1) for a, b, name in INTERVALS], None, " "
    ),
    "intervals in seconds": format_lines(INTERVALS, ("start_time", "end_time", "label"), ","),
    "intervals in unnamed seconds": format_lines(INTERVALS),
    "intervals with decimal commas": format_lines(
        [(f"{a},00", f"{b - 1},96", name) for a, b, name in INTERVALS], None, ";"
    ),
    "intervals on a clock": format_lines(
        [(format_clock_time(a), format_clock_time(b - 1), name) for a, b, name in INTERVALS[::-1]]
    ),
}


@pytest.fixture
def ingest_labels(tmp_path):
    np.save(tmp_path / "video01.npy", np.random.default_rng(0).random((40, 4)))

    def ingest_with_labels(phases=CANONICAL, tools=None, **options):
        write_file(tmp_path / "labels/video01-phase.txt", phases)
        if tools:
            options["tools"] = write_file(tmp_path / "labels/video01-tool.txt", tools).parent
        options = {"fps": 1, "source_fps": 25, "split": "cholec80"} | options
        return ingest_dataset("features", tmp_path, phases=tmp_path / "labels", **options)

    return ingest_with_labels


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_dataset(ingest_labels, layout):
    dataset = ingest_labels(LAYOUTS[layout])
    video = get_videos(dataset)["video01"]
    assert tuple(dataset.description.classes) == CHOLEC80
    assert video.frames.tolist() == FRAMES.tolist()
    assert video.phases.tolist() == PHASES.tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_score(tmp_path, layout):
    delayed = write_file(
        tmp_path / "pred.txt", format_lines(zip(FRAMES, np.array(CHOLEC80)[np.roll(PHASES, 2)], strict=True))
    )
    canonical = write_file(tmp_path / "a/v1.txt", CANONICAL)
    variant = write_file(tmp_path / "b/v1.txt", LAYOUTS[layout])
    expected = score_files(canonical, delayed, 25)
    assert expected["strict"]["accuracy"]["mean"] == pytest.approx(65)
    assert score_files(variant, delayed, 25) == expected
    assert score_files(delayed, variant, 25) == score_files(delayed, canonical, 25)


@pytest.mark.parametrize(
    "text",
    [
        format_lines(TOOL_ROWS, ("Frame", *CHOLEC80_TOOLS)),
        format_lines(TOOL_ROWS, None, " "),
        format_lines(FLAGS),
        format_lines(FLAGS, "0123456", ","),
        format_lines(FLAGS.astype(bool), CHOLEC80_TOOLS, ";").upper(),
        format_lines([row[::-1] for row in TOOL_ROWS], (*CHOLEC80_TOOLS[::-1], "Frame"), ","),
        "Tools\n"
        + format_lines([(f"{f}.jpg", *np.array(rest, float)) for f, *rest in TOOL_ROWS], ("image", *CHOLEC80_TOOLS)),
    ],
    ids=range(7),
)
def test_tools_at_1_fps_align_with_phases_at_25_fps(ingest_labels, text):
    dataset = ingest_labels(LAYOUTS["25 fps"], text)
    assert tuple(dataset.description.tool_names) == CHOLEC80_TOOLS
    assert get_videos(dataset)["video01"].tools.tolist() == FLAGS.tolist()


def test_a_pandas_header_does_not_shift_a_score(tmp_path):
    truth = write_file(tmp_path / "truth.txt", format_lines(PHASES[:, None]))
    with pytest.raises(UserError, match=r"pred\.txt, line 1: .*pandas"):
        score_files(truth, write_file(tmp_path / "pred.txt", format_lines(PHASES[:, None], "0")))


def test_frame_indices_of_features_are_inferred_from_labels(ingest_labels):
    dataset = ingest_labels(fps=None)
    assert get_videos(dataset)["video01"].frames.tolist() == FRAMES.tolist()
    assert dataset.description.fps == 1


def test_a_few_unlabelled_rows_at_the_end_are_dropped_and_counted(ingest_labels):
    dataset = ingest_labels(format_lines(ROWS[:-2]))
    assert len(get_videos(dataset)["video01"].inputs) == 38
    assert dataset.description.provenance["dropped_frames"] == {"video01": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_lines(ROWS[:30]), "video01: 10 rows have no label, from frame 750"),
        (format_lines(ROWS + [(1000 + 25 * n, CHOLEC80[6]) for n in range(20)]), "too far after the last frame"),
        (format_lines(PHASES[:30, None]), "30 labels and no frame column"),
        (CANONICAL.replace("400\tGallbladderDissection", "400\tGalbladder"), "line 18: unknown class 'Galbladder'"),
        (format_lines(zip(FRAMES, PHASES * 2, strict=True)), "unknown class '8'"),
        (format_lines(zip(FRAMES, PHASES.clip(1, 5), strict=True)), "from 0 or from 1"),
        (CANONICAL + "25\tClippingCutting\n", "line 42: line 3 gives the same frame another label"),
        (CANONICAL + "Total\t40\n", "line 42: 'Total' is not a frame"),
        (CANONICAL.replace("\n25\t", "\n25.5\t"), "line 3: '25.5' is not a frame index"),
        ("0,500,Preparation\n400,999,ClippingCutting\n", "line 2: this interval overlaps"),
        (format_lines(PHASES[:, None], "0"), "line 1: this may be labels, or the column numbers that pandas writes"),
        (format_lines(enumerate(PHASES, 1), "01", ","), "line 1: this may be labels"),
        (format_lines(enumerate(PHASES)), "If they count the rows, set it to --fps"),
        ("My case\n" + LAYOUTS["neither"], "line 1: 'My case' may be a title"),
        (
            format_lines([(*row, row[1]) for row in ROWS], ("Frame", "Truth", "Prediction")),
            "'Truth', 'Prediction'.*--label-column",
        ),
        (format_lines([(f // 500, f, name) for f, name in ROWS], ("Video", *HEADER)), "several videos"),
        (CANONICAL.replace("\n0\t", "\n#N/A\t"), "line 2: '#N/A' is not a frame"),
        (LAYOUTS["commas"].replace("975,", "9,75,"), "line 41: this row has more columns"),
        ("0;524;Preparation\n525;1.000;ClippingCutting", "line 2: '1.000' could be frames or seconds"),
        ("Frame\tPhase\n", "no rows"),
        ("\n\n", "no rows"),
        ("\0".join(CANONICAL), "not UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_labels_raise_an_error_that_names_the_file(ingest_labels, home, text, message):
    with pytest.raises(UserError, match=message) as error_info:
        ingest_labels(text)
    assert "video01-phase.txt" in str(error_info.value)
    assert not home.exists()


def test_a_subset_of_surgical_classes_selects_the_preset_order(ingest_labels):
    dataset = ingest_labels(
        format_lines(zip(FRAMES, ["preparation"] * 20 + ["TROCAR PLACEMENT"] * 20, strict=True)), split=None
    )
    assert tuple(dataset.description.classes) == M2CAI16
    assert get_videos(dataset)["video01"].phases.tolist() == [1] * 20 + [0] * 20


def test_other_classes_are_inferred_or_declared(tmp_path):
    def ingest_with_labels(name, last_class, split="train", **options):
        for number, phases in enumerate([["Step 10", "Dissection"], ["step 2", "dissection"], ["Step 2", last_class]]):
            np.save(tmp_path / f"v{number}.npy", np.full((2, 3), number))
            write_file(tmp_path / f"labels/v{number}.txt", "\n".join(phases))
        options["split"] = str(write_file(tmp_path / "split.csv", f"v0,train\nv1,train\nv2,{split}"))
        return list(
            ingest_dataset("features", tmp_path, name, phases=tmp_path / "labels", **options).description.classes
        )

    assert ingest_with_labels("a", "Dissection") == ["Dissection", "step 2", "Step 10"]
    with pytest.raises(UserError, match=r"v2.txt, line 2: unknown class 'Disection'. Is it 'Dissection'"):
        ingest_with_labels("b", "Disection")
    with pytest.raises(UserError, match="unknown class 'Suturing', which test video v2 has"):
        ingest_with_labels("b", "Suturing", "test")
    declared = ["Step 2", "Step 10", "Suturing", "Dissection"]
    assert ingest_with_labels("b", "Suturing", "test", classes=",".join(declared)) == declared
    mapping = write_file(tmp_path / "mapping", format_lines(list(enumerate(declared))[::-1], None, " "))
    assert ingest_with_labels("c", "Suturing", classes=str(mapping)) == declared


@pytest.mark.parametrize(
    ("title", "cells", "starts"),
    [
        ("Frame", ["0", "1.000", "2.000"], [0, 1000, 2000]),
        ("Frame", ["0.000", "1.000", "2.000"], [0, 1, 2]),
        ("Frame", ["0", "1,000", "2 000"], [0, 1000, 2000]),
        ("Time", ["0", "1,500", "1,887.5", "2.000,25"], [0, 1.5, 1887.5, 2000.25]),
    ],
)
def test_thousands_and_decimal_separators_are_parsed(tmp_path, title, cells, starts):
    path = write_file(tmp_path / "v.txt", format_lines(zip(cells, "abcd", strict=False), (title, "Phase")))
    assert read_labels(path).starts.tolist() == starts


def test_published_label_files_are_parsed(real_data):
    labels = np.load(real_data / "cholec80_labels_1fps.npz")
    by_image = read_labels(real_data / "as-found/video_1.csv")
    assert by_image.starts.tolist() == list(range(0, 43301, 100))
    assert [int(by_image.names[value]) for value in by_image.values] == labels["video01_phase"][::4].tolist()
    tools = read_labels(real_data / "as-found/video80-tool.txt", "tool")
    assert (tuple(tools.names), tools.starts[-1]) == (CHOLEC80_TOOLS, 43075)
    assert tools.values.tolist() == labels["video80_tools"].tolist()
    path = real_data / "as-found/workflow_video_02_pred.txt"
    predicted = read_labels(path)
    assert [predicted.names[value] for value in predicted.values] == path.read_text().split()[3::2]
    assert predicted.starts.tolist() == list(range(21837))


def test_a_first_row_whose_class_resembles_a_title_is_data(tmp_path):
    path = write_file(tmp_path / "v.txt", format_lines([(1, "label"), (2, "0"), (3, "0")], HEADER))
    assert read_labels(path).used_names == ["label", "0"]
