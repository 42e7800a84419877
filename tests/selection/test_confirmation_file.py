import json
import math

import toy
from inline import run_inline
from selection.stored_confirmation import STORED_CONFIRMATION

from searchlab.models.confirmation import Confirmation, read_confirmation, write_confirmation


def serialize_document(document):
    """Unlike the values, their JSON is equal where they have NaN."""
    return json.dumps(document, sort_keys=True)


def test_file_keeps_its_keys_and_non_finite_values():
    sweep = run_inline(toy.make_space(trials=1))
    stored = STORED_CONFIRMATION | {"overstatement": {"mean": math.nan, "low": -math.inf, "high": math.inf}}
    write_confirmation(sweep, Confirmation.model_validate(stored))
    expected = {"format": 1, "basis": [sweep.id, 0], "confirmation": stored}
    assert serialize_document(json.loads((sweep.path / "confirmation.json").read_text())) == serialize_document(
        expected
    )
    assert serialize_document(read_confirmation(sweep).to_json()) == serialize_document({"winner": "trial 0"} | stored)
