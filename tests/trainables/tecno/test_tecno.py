"""TeCNO's network and loss, against stock convolutions. `sahc/test_recipe.py` trains, exports and streams it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from searchlab.trainables.sahc.loss import build_targets, compute_class_weights, compute_loss
from searchlab.trainables.tecno.config import Config
from searchlab.trainables.tecno.model import Network


def run_reference(network, features):
    """Return each stage's logits, from left-padded, and therefore causal, convolutions."""
    inputs = features
    logits = []
    projections = [network.projection, *network.stage_projections]
    for projection, layers, head in zip(projections, network.stage_layers, network.heads, strict=True):
        hidden = F.linear(inputs, projection.weight, projection.bias).T
        for layer, (w1, b1, w2, b2) in enumerate(zip(*layers.parameters(), strict=True)):
            kernel = w1.unflatten(1, (3, -1)).mT
            activations = F.conv1d(F.pad(hidden, (2 * 2**layer, 0)), kernel, b1, dilation=2**layer).relu()
            hidden = hidden + F.conv1d(activations, w2[..., None], b2)
        logits.append(head(hidden.T))
        inputs = logits[-1].softmax(1)
    return logits


@pytest.mark.parametrize(("stages", "layers", "length"), [(2, 9, 300), (1, 1, 40), (3, 4, 1)])
def test_outputs_loss_and_gradients_match_the_reference(stages, layers, length):
    torch.manual_seed(0)
    config = Config(stages=stages, layers=layers)
    network = Network(config, 6, 4).double()
    features = torch.randn(length, 6).double()
    phases = torch.randint(4, (length,))
    class_weights = np.array([0.5, 1, 2, 3])
    targets = build_targets(phases.numpy(), 4, config, class_weights=class_weights)
    loss = compute_loss(network(features), targets, config)
    logits = run_reference(network, features)
    stage_losses = [F.cross_entropy(rows, phases, torch.tensor(class_weights), reduction="none") for rows in logits]
    expected_loss = torch.cat(stage_losses).mean()
    weights = list(network.parameters())
    torch.testing.assert_close(
        [network.predict_probabilities(features), loss, *torch.autograd.grad(loss, weights)],
        [logits[-1].softmax(1), expected_loss, *torch.autograd.grad(expected_loss, weights)],
    )


def test_class_weights_are_the_median_count_over_each_count():
    assert compute_class_weights(np.array([10, 40, 0, 20]))[[0, 1, 3]].tolist() == [2, 0.5, 1]


@pytest.mark.parametrize("name", ["stages", "layers", "lr"])
def test_invalid_config_error_names_the_parameter(name):
    with pytest.raises(ValueError, match=f"{name} is 0, but must be"):
        Config(**{name: 0})
