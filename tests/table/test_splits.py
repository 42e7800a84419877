import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from searchlab import UserError
from searchlab.store import SPLITS, CorruptDatasetError, Store, load_dataset
from searchlab.table.data import to_numpy
from searchlab.table.hashing import hash_rows
from searchlab.table.metrics import compute_metrics, validate_predictions


def read_splits(dataset):
    return [dataset.get_groups(split)[0].table.to_pandas() for split in SPLITS]


def read_held_out(dataset, fold_count):
    return [dataset.split_fold(fold, fold_count)[1][0].table.to_pandas() for fold in range(fold_count)]


def test_rows_are_split_by_seed_and_stratified(ingest):
    table = pd.DataFrame({"x": np.arange(201) / 7, "y": ["common"] * 190 + ["rare"] * 10 + ["single"]})
    dataset = ingest(table)
    counts = [rows.y.value_counts().to_dict() for rows in read_splits(dataset)]
    assert counts == [{"common": 114, "rare": 6, "single": 1}, {"common": 38, "rare": 2}, {"common": 38, "rare": 2}]
    assert [rows.y.value_counts().to_dict() for rows in read_held_out(dataset, 4)] == [{"common": 38, "rare": 2}] * 4
    assert ingest(table, "same").fingerprint == dataset.fingerprint != ingest(table, "other", seed=1).fingerprint


def test_fingerprint_and_folds_never_change(ingest):
    dataset = ingest("x,word,y\n" + "".join(f"{index},{'ab' * (index % 7)},{index % 2}\n" for index in range(20)))
    assert dataset.fingerprint == "d7afb3573f9ba135"
    assert read_held_out(dataset, 3)[0].x.tolist() == [3, 10, 11, 18, 14, 17]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unit", ["group", "features"])
def test_no_group_or_duplicate_spans_two_splits_or_folds(ingest, unit, seed):
    rng = np.random.default_rng(seed)
    keys = rng.integers(0, 25, 200)
    table = pd.DataFrame({"key": keys, "a": np.sin(keys), "b": np.cos(keys), "y": rng.integers(0, 3, 200)})
    dataset = ingest(table, seed=seed, group_column="key" if unit == "group" else None)
    assert (dataset.description.unit, "key" in dataset.description.feature_names) == (unit, unit != "group")
    train, val, test = (set(rows.key) for rows in read_splits(dataset))
    assert sorted([*train, *val, *test]) == sorted(set(keys))
    assert dataset.count_units() == (len(train | val), len(val))
    held_out = [set(rows.key) for rows in read_held_out(dataset, 3)]
    assert all(held_out)
    assert sum(map(len, held_out)) == len(set().union(*held_out))
    for fold, held_out_keys in enumerate(held_out):
        assert set(dataset.split_fold(fold, 3)[0][0].table["key"].to_pylist()) == (train | val) - held_out_keys
    assert set(dataset.split_refit()[0][0].table["key"].to_pylist()) == train | val


def test_rows_that_coincide_by_chance_are_divided(ingest):
    dataset = ingest(pd.DataFrame({"a": [0, 1] * 50, "b": ["u"] * 50 + ["v"] * 50, "y": [0, 0, 1, 1] * 25}))
    assert [len(rows) for rows in read_splits(dataset)] == [60, 20, 20]


def test_split_column_decides_and_supplies_val_from_train(ingest):
    parts = ["Train"] * 40 + ["test"] * 10
    table = pd.DataFrame({"x": np.arange(50) % 49 / 3, "z": np.arange(50) % 49, "part": parts, "y": np.arange(50) / 7})
    notes = []
    train, val, test = read_splits(ingest(table, split_column="part", note=notes.append))
    assert (len(train) + len(val), len(test), set(test.part)) == (40, 10, {"test"})
    assert 5 < len(val) < 12
    assert [note.partition(" have")[0] for note in notes] == ["1 test rows"]
    with pytest.raises(UserError, match="puts group 0 in both train and test"):
        ingest(table, "grouped", split_column="part", group_column="z")


@pytest.mark.parametrize(
    ("values", "task", "expected"),
    [
        ([10, 2, 1] * 10, None, ["1", "2", "10"]),
        ([0.0, 1.0] * 15, None, ["0", "1"]),
        ([0.5, 1.0] * 15, None, []),
        (range(30), None, []),
        ([10, 2, 1] * 10, "regression", []),
        ([0.5, 1.0] * 15, "classification", ["0.5", "1"]),
    ],
)
def test_target_is_read_as_classes_or_values(ingest, values, task, expected):
    data = ingest(pd.DataFrame({"x": np.arange(30) / 7, "y": values}), task=task).for_trials()
    assert data.classes == expected
    decoded = np.array(expected, float)[data.train.y] if expected else data.train.y
    np.testing.assert_array_equal(decoded, data.train.table["y"])


def test_trial_data_has_only_safe_features_and_nothing_of_the_test_split(ingest, customers, tmp_path):
    table = customers.assign(copy=customers.churn, name=customers.id.astype(str), part=["train"] * 290 + ["test"] * 10)
    table.loc[290:, "city"] = "Paris"
    dataset = ingest(
        table.to_csv(), target="churn", split_column="part", exclude_columns=["spend"], text_columns=["name"]
    )
    data = dataset.for_trials()
    assert list(data.train.X) == ["age", "income", "city"]
    assert data.train.table.column_names == ["Unnamed: 0", *table.columns]
    for rows in (data.train, data.val, *dataset.split_fold(0, 2)[1]):
        assert list(rows.X.city.cat.categories) == ["007", "Oslo", "Rome"]
        assert rows.X.city.tolist() == rows.table["city"].to_pylist()
        np.testing.assert_array_equal(to_numpy(rows.X)[:, 2], rows.X.city.cat.codes)
    assert np.isnan(to_numpy(dataset.get_groups("test")[0].X)[:, 2]).all()
    (tmp_path / "copy").mkdir()
    assert not any(b"Paris" in path.read_bytes() for path in dataset.export_trial_files(tmp_path / "copy").values())

    allocated_bytes = pa.total_allocated_bytes()
    mapped = dataset.for_trials().train.table
    assert pa.total_allocated_bytes() - allocated_bytes < mapped.nbytes / 10


def test_corruption_is_detected_without_checksums_and_repaired(ingest, customers):
    dataset = ingest(customers, target="churn")
    (dataset.path / "checksums.json").unlink()
    load_dataset(dataset.path).verify_files()
    (dataset.path / "checksums.json").unlink()
    path = dataset.path / "train-0000.arrow"
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(b"Oslo", b"Oslu", 1))
    with pytest.raises(CorruptDatasetError, match=r"train-0000\.arrow has changed"):
        Store().open("d").for_trials()
    assert len(ingest(customers, target="churn").for_trials().train) == 180


@given(st.lists(st.none() | st.text("ab\0é", max_size=20), min_size=2, max_size=30))
def test_strings_have_equal_hashes_only_if_equal(values):
    array = pa.array(values, pa.string())
    hashes = hash_rows([array], len(values)).tolist()
    assert len(set(hashes)) == len(set(values)) == len(set(zip(hashes, values, strict=True)))
    assert hash_rows([array.dictionary_encode()], len(values)).tolist() == hashes
    assert hash_rows([array[1:]], len(values) - 1).tolist() == hashes[1:]


@pytest.mark.parametrize("class_count", [2, 4])
def test_metrics_equal_those_of_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    targets = rng.integers(0, class_count, 200)
    probabilities = rng.multinomial(8, np.ones(class_count) / class_count, 200) / 8
    predicted = probabilities.argmax(1)
    scores = probabilities[:, 1] if class_count == 2 else probabilities
    assert compute_metrics(targets, validate_predictions(scores, 200, "abcd"[:class_count])) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(targets, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(targets, predicted),
            "macro_f1": metrics.f1_score(targets, predicted, average="macro"),
            "auc": metrics.roc_auc_score(targets, scores, multi_class="ovr"),
            "log_loss": metrics.log_loss(targets, probabilities),
        }
    )
    values = probabilities[:, 0]
    assert compute_metrics(targets, values) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(targets, values),
            "mae": metrics.mean_absolute_error(targets, values),
            "r2": metrics.r2_score(targets, values),
        }
    )


@pytest.mark.parametrize("predictions", [[0, 2], [[0.5, 0.5]] * 2, [[2, -1, 0]] * 2, [[0.1] * 3] * 2, ["a", "b"]])
def test_anything_but_probabilities_is_rejected(predictions):
    with pytest.raises(UserError, match=r"probabilities of shape \[2, 3\]"):
        validate_predictions(predictions, 2, "abc")
