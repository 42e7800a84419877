import numpy as np
import pandas as pd
import pytest

from searchlab import ingest_table


@pytest.fixture
def customers():
    """Synthetic rows, in which `churn` and `spend` depend on `age`, `income` and `city`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(300),
            "age": rng.integers(18, 80, 300),
            "income": rng.normal(50, 15, 300).round(3),
            "city": rng.choice(["Oslo", "Rome", "007"], 300),
        }
    )
    signal = (table.age - 50) / 10 - (table.income - 50) / 10 + 3 * (table.city == "Oslo") + rng.normal(0, 0.3, 300)
    return table.assign(churn=np.where(signal > 2, "yes", "no"), spend=signal)


@pytest.fixture
def ingest(tmp_path):
    def ingest_content(content, name="d", target="y", **options):
        """`content` is a CSV file's text, or a DataFrame to save as Parquet."""
        path = tmp_path / f"{name}.data"
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8", newline="")
        else:
            content.to_parquet(path)
        return ingest_table(name, path, target=target, **options)

    return ingest_content
