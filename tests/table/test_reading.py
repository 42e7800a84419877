import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from searchlab import UserError, ingest_table
from searchlab.store import SPLITS, Store
from searchlab.table import reader
from searchlab.table.parsing import CsvOptions

CLEAN = "x,city,y\n1.5,Oslo,a\n1234.25,Rome,b\n-3,Oslo,a\n,Rome,b\n5.125,Oslo,a\n6,Rome,b\n"


@pytest.fixture
def read_csv(tmp_path):
    def read_text(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
        table_reader = reader.TableReader(tmp_path / "t.csv", ["y"], CsvOptions(**options))
        return pa.Table.from_batches(table_reader.read_batches())

    return read_text


def read_all_rows(dataset):
    return pa.concat_tables(dataset.get_groups(split)[0].table for split in SPLITS)


@pytest.mark.parametrize(
    ("cells", "expected_type", "expected"),
    [
        (["9007199254740993", "", "0"], pa.int64(), [2**53 + 1, None, 0]),
        (["18446744073709551615", "1"], pa.uint64(), [2**64 - 1, 1]),
        (["123456789012345678901234", "1"], pa.string(), ["123456789012345678901234", "1"]),
        (["007", "12", "0x1F"], pa.string(), ["007", "12", "0x1F"]),
        (["+4722334455", "12"], pa.string(), ["+4722334455", "12"]),
        (["1", " NA", "-3"], pa.int64(), [1, None, -3]),
        (["0.5", "?", "1e3", '"1,234.5"'], pa.float64(), [0.5, None, 1000, 1234.5]),
        (["TRUE", "", "false"], pa.bool_(), [True, None, False]),
        (["NA", "None", "", '"two\nlines, ""quoted"""'], pa.string(), ["NA", "None", None, 'two\nlines, "quoted"']),
        (["2024-02-29"], pa.date32(), [datetime.date(2024, 2, 29)]),
        (["2024-02-29 10:30"], pa.timestamp("us"), [datetime.datetime(2024, 2, 29, 10, 30)]),
        (
            ["2024-02-29T10:30:00+02:00"],
            pa.timestamp("us", "UTC"),
            [datetime.datetime(2024, 2, 29, 8, 30, tzinfo=datetime.UTC)],
        ),
    ],
)
def test_csv_column_gets_a_type_that_keeps_its_values(read_csv, cells, expected_type, expected):
    column = read_csv("x,y\n" + "".join(f"{cell},a\n" for cell in cells))["x"]
    assert (column.type, column.to_pylist()) == (expected_type, expected)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Customers, by city,,\n\ny\n,,\n" + CLEAN.replace("b\n", "b\n,,\n\n  \n"),
        CLEAN.replace("\n", ",,\n"),
    ],
)
def test_saved_forms_give_the_same_dataset(ingest, text):
    assert ingest(text, "saved").fingerprint == ingest(CLEAN).fingerprint


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no header"),
        ("x,y\n", {}, "no rows"),
        ("x,Y\n1,a\n", {}, "no column 'y'. Did you mean 'Y'"),
        ("x,x,y\n1,2,a\n", {}, "several columns named 'x'"),
        (CLEAN + "1,2,3,4\n", {}, "Expected 3 columns, got 4: 1,2,3,4"),
        (CLEAN + "1,Oslo,\n", {}, "target column 'y' has a missing or infinite value in data row 7"),
        (CLEAN + "1.5kg,Oslo,a\n", {}, "Column 'x' holds numbers, but '1.5kg'"),
        ("x;y\n1,234;a\n", {}, "'1,234' may mark decimals or thousands"),
        ("x,y\n01/02/2024,a\n", {}, "'01/02/2024' cannot be read as one. Give their --date-format"),
        ("x,y\n1 Feb 2024,a\n", {}, "--date-format"),
        (CLEAN + "7,Oslo,A\n", {}, "both 'a' and 'A'"),
        (CLEAN.replace("Rome,b", 'Rome,"b', 1), {}, "the quote before 'b' is not closed"),
        ("x,y\n1,a\n2,a\n3,a\n", {}, "same value in every row"),
        ("x,y\n1,a\n2,b\n", {}, "at least 3"),
        ("PK\x03\x04\0", {}, "neither Parquet nor UTF-8"),
        (CLEAN, {"task": "regression"}, "must hold numbers"),
        (CLEAN, {"include_columns": ["y"]}, "two roles"),
        (CLEAN, {"exclude_columns": ["x", "city"]}, "No column is a feature"),
        (CLEAN, {"split_column": "city"}, "must hold train, val or test, got 'Oslo'"),
    ],
)
def test_bad_table_is_rejected_and_leaves_nothing(ingest, text, options, message):
    with pytest.raises(UserError, match=message):
        ingest(text, **options)
    assert not [path for path in Store().root.glob("*") if path.is_dir()]


def test_options_resolve_ambiguous_cells(read_csv):
    text = "x;when;code;y\n1,234;01/02/2024;5;a\n"
    row = read_csv(text, decimal=",", date_format="%d/%m/%Y", text_columns=["code"]).to_pylist()[0]
    assert row == {"x": 1.234, "when": datetime.datetime(2024, 2, 1), "code": "5", "y": "a"}
    assert read_csv("x;y\n1,234;a\n", decimal=".")["x"].to_pylist() == [1234]


def test_types_and_fingerprint_do_not_depend_on_the_batch_size(ingest, monkeypatch):
    rows = [f"{index},{index},,{index % 2}\n" for index in range(200)]
    text = "x,code,late,y\n" + "".join(rows) + "0.5,007,true,1\n"
    whole = ingest(text, "whole")
    monkeypatch.setattr(reader, "CSV_BLOCK_BYTES", 256)
    batched = ingest(text, "batched")
    assert batched.fingerprint == whole.fingerprint
    table = read_all_rows(batched)
    assert table.schema.types == [pa.float64(), pa.string(), pa.bool_(), pa.int64()]
    assert set(table["code"].to_pylist()) == {"007", *map(str, range(200))}


def test_parquet_keeps_every_column_and_type(tmp_path, monkeypatch):
    sizes = pa.DictionaryArray.from_arrays(pa.array([2, 0, 1, None] * 5, pa.int8()), ["S", "M", "L"], ordered=True)
    table = pa.table(
        {
            "big": pa.array(range(2**63, 2**63 + 20), pa.uint64()),
            "small": pa.array([0.5, None] * 10, pa.float32()),
            "size": sizes,
            "flag": [True, None, False, True] * 5,
            "when": pa.array(range(20), pa.timestamp("ms", "Europe/Oslo")),
            "price": [decimal.Decimal("1.10")] * 20,
            "vector": [[1.0, 2.0], None] * 10,
            "y": [True, False] * 10,
        }
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=7)
    monkeypatch.setattr(reader, "MAX_BATCH_ROWS", 7)
    dataset = ingest_table("d", tmp_path / "t.parquet", target="y")
    stored = read_all_rows(dataset)
    assert stored.schema == pq.read_schema(tmp_path / "t.parquet")
    assert sorted(stored.to_pylist(), key=lambda row: row["big"]) == table.to_pylist()
    features = dataset.for_trials().train.X
    assert list(features["size"].cat.categories) == ["S", "M", "L"]
    assert features.drop(columns="size").dtypes.to_dict() == dict.fromkeys(
        ["big", "small", "flag", "when", "price"], float
    )
    assert 0 < features["when"].max() < 0.02
