"""Requests with named columns to a Model that has no dataset."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from searchlab.registry.checks import Signature
from searchlab.tasks import get_task

TABLE = pd.DataFrame({"a": [1.0, 0.0, 2.0], "b": [0.0, 1.0, 5.0]})
EXPECTED = [1, 10, 52]


class Weights:
    def predict(self, inputs):
        return np.asarray(inputs) @ [1, 10]


def serve_request(model, data):
    return get_task().serve_request(model, data, {}, None).tolist()


def test_named_columns_are_rejected_if_their_order_is_unknown():
    assert serve_request(Weights(), TABLE.to_numpy()) == EXPECTED
    assert serve_request(Weights(), pd.DataFrame(TABLE.to_numpy())[[1, 0]]) == EXPECTED
    with pytest.raises(ValueError, match="no `input_columns`"):
        serve_request(Weights(), TABLE)


def test_named_columns_are_matched_with_those_of_an_estimator():
    model = Weights()
    model.estimator = LinearRegression().fit(TABLE, EXPECTED)
    assert serve_request(model, TABLE[["b", "a"]]) == EXPECTED
    with pytest.raises(ValueError, match="lacks the model's columns 'a'"):
        serve_request(model, TABLE[["b"]].assign(c=0))


def test_signature_has_the_declared_columns_and_classes():
    model = Weights()
    model.input_columns = ["a", "b"]
    model.classes = ["no", "yes"]
    expected = Signature({"a": "any", "b": "any"}, {"no": "double", "yes": "double"})
    assert get_task().check_model(model, []).signature == expected
