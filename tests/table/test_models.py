"""From a sweep on a table to its test score and its predictions."""

import re
import shlex
import urllib.error
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from inline import invoke_command, run_inline, use_inline_executor
from mlflow_server import post_request, run_mlflow_server

from searchlab import Predictor, UserError, evaluate, predict, promote
from searchlab.registry.client import fetch_model
from searchlab.report.builder import build_report, build_report_table
from searchlab.store import Store
from searchlab.table.model import check_model
from searchlab.tracking.client import get_tracking_uri

TRAINABLE = f"{Path(__file__).with_name('boosting.py')}:Boosting"

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "tables.md"


@pytest.fixture(autouse=True)
def use_database(database):
    """Creating MLflow's schema takes seconds."""


def test_example_of_the_manual_goes_from_csv_to_a_served_model(customers, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL_PATH.read_text(), re.S))
    assert len([line for block in blocks.values() for line in block.splitlines() if line]) <= 25
    monkeypatch.chdir(tmp_path)
    use_inline_executor(monkeypatch)
    Path("train.py").write_text(blocks["python"])
    Path("churn.yaml").write_text(blocks["yaml"])
    customers.drop(columns="spend").to_csv("customers.csv", index=False)
    rows = customers[["city", "income", "age"]].head(20)
    rows.to_csv("new.csv", index=False)
    *commands, serve = map(shlex.split, blocks["sh"].splitlines())
    outputs = {command[1]: invoke_command(*command[1:]) for command in commands}

    assert "classification of churn" in outputs["ingest"]
    assert re.search(r"score +passed", outputs["promote"])
    assert fetch_model("churn").manifest.method == "refit"
    assert float(re.search(r"accuracy +(\S+)", outputs["evaluate"])[1]) > 0.85
    assert "180/60/60" in invoke_command("datasets")
    assert invoke_command("datasets", "customers", "--json")["features"] == ["age", "income", "city"]
    expected = pd.read_csv("predictions.csv").drop(columns="Row")
    assert (expected.Prediction == customers.churn.head(20)).mean() > 0.85

    isolated = tmp_path / "isolated"
    isolated.mkdir()
    (isolated / "sitecustomize.py").write_text("import sys\nsys.modules['searchlab'] = None\n")
    variables = {"PYTHONPATH": str(isolated), "MLFLOW_TRACKING_URI": get_tracking_uri()}
    with run_mlflow_server(*serve[1:], cwd=isolated, **variables) as uri:
        for table in (rows, rows.iloc[:, ::-1]):
            response = post_request(uri, {"dataframe_split": table.to_dict("split")})
            pd.testing.assert_frame_equal(response, expected)
        is_code = rows.city == "007"
        response = post_request(uri, rows[is_code].to_csv(index=False), "text/csv")
        np.testing.assert_allclose(response.yes, expected.yes[is_code])
        assert len(post_request(uri, {"dataframe_records": [{"age": None, "income": 50, "city": "Paris"}]})) == 1
        with pytest.raises(urllib.error.HTTPError) as raised:
            post_request(uri, {"dataframe_records": [{"age": 41, "city": "Oslo"}]})
        assert "missing inputs ['income']" in raised.value.read().decode()


def test_regression_is_checked_evaluated_reported_and_predicted(ingest, customers, tmp_path):
    from mlflow import pyfunc

    customers = customers.drop(columns="churn").assign(shop=customers.id % 30)
    dataset = ingest(customers, target="spend", group_column="shop")
    space = {"trainable": TRAINABLE, "data": "d", "metric": "val/rmse", "mode": "min", "epochs": 1, "sampler": "grid"}
    sweep = run_inline(space | {"start": [{"exported_rounds": 1}]})
    with pytest.raises(UserError, match="The score check failed: val/rmse"):
        promote(trial=1)
    promote(trial=0)

    (test,) = dataset.get_groups("test")
    expected = fetch_model("sweep").load_model().predict(test.X)
    scores = evaluate("sweep").record.scores
    assert scores["metrics"]["rmse"] == pytest.approx(np.sqrt(np.mean((expected - test.y) ** 2)))
    assert scores["metrics"]["r2"] > 0.8 > 0 >= scores["baseline"]["r2"]
    tables = build_report(sweep).tables_by_name
    assert tables["test"].rows[0] == ["rmse", scores["metrics"]["rmse"], scores["baseline"]["rmse"]]
    assert [row[0] for row in tables["baselines"].rows] == ["val/rmse", "val/mae", "val/r2"]

    rows = test.table.to_pandas().iloc[:, ::-1]
    is_code = rows.city == "007"
    rows.to_parquet(tmp_path / "rows.parquet")
    rows[is_code].to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    out = tmp_path / "out.csv"
    for name, values in [("rows.parquet", expected), ("rows.csv", expected[is_code])]:
        predict("sweep", tmp_path / name, out)
        np.testing.assert_allclose(pd.read_csv(out).to_numpy(), list(enumerate(values)))
    rows.head(2).assign(city="Paris").to_csv(tmp_path / "rows.csv")
    notes = []
    predict("sweep", tmp_path / "rows.csv", out, note=notes.append)
    assert notes == ["Column 'city' has 2 values that training did not have, read as missing."]
    with pytest.raises(UserError, match="not an earlier prediction"):
        predict("sweep", tmp_path / "rows.csv", tmp_path / "rows.csv")
    rows.drop(columns="age").to_csv(tmp_path / "rows.csv")
    with pytest.raises(UserError, match="lacks the model's columns 'age'"):
        predict("sweep", tmp_path / "rows.csv", out)
    assert Predictor("sweep").push(rows.iloc[0]).prediction == expected[0]
    padded = [Predictor("sweep").push({"age": 50, "income": 50, "city": city}) for city in ("Oslo", " Oslo", None)]
    assert padded[0] == padded[1] != padded[2]
    with pytest.raises(UserError, match="Column 'age' must hold integer values"):
        Predictor("sweep").push({"age": "old", "income": 1, "city": None})
    np.testing.assert_array_equal(pyfunc.load_model(str(fetch_model("sweep").path)).predict(rows).Prediction, expected)

    new_rows = customers.assign(shop=customers.shop + 100, income=customers.income + 0.0005)
    for name, table, message in [
        ("shops", new_rows.assign(shop=customers.shop), "same group as"),
        ("copies", customers.drop(columns="shop").to_csv(), "same features as"),
    ]:
        ingest(table, name, target="spend")
        with pytest.raises(UserError, match=f"Data leakage: .* {message}"):
            evaluate("sweep", data=name)
    ingest(new_rows, "new", target="spend")
    assert not evaluate("sweep", data="new").earlier
    assert len(evaluate("sweep").earlier) == 1
    Store().remove("d")
    with pytest.raises(UserError, match="needed to rule out data leakage"):
        evaluate("sweep", data="new")


def test_model_that_depends_on_the_other_rows_fails_its_check(ingest, customers):
    class Centred:
        def predict(self, features):
            return features.age - features.age.mean()

    (check,) = check_model(Centred(), ingest(customers, target="spend").get_groups("val")).checks
    assert check.outcome == "failed"


def test_baseline_is_scored_on_the_same_folds_as_the_model(ingest, customers):
    dataset = ingest(customers.drop(columns="churn"), target="spend")
    space = {"trainable": TRAINABLE, "data": "d", "metric": "val/mae", "mode": "min", "epochs": 1, "sampler": "grid"}
    rows = build_report_table(run_inline(space | {"folds": 2}), "baselines").rows
    errors = [abs(val.y - train.y.mean()).mean() for (train,), (val,) in (dataset.split_fold(i, 2) for i in range(2))]
    assert {name: baseline for name, _, baseline in rows}["val/mae"] == pytest.approx(np.mean(errors))
