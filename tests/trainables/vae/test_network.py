import pytest
import torch

from benchmarks.plain_vae import PlainVae, convert_to_plain_layout
from searchlab.trainables.common.adam import Adam
from searchlab.trainables.vae.config import Config
from searchlab.trainables.vae.kernels import wide_linear
from searchlab.trainables.vae.kernels.upsample import unpack_blocks
from searchlab.trainables.vae.loss import compute_loss, sample_noise
from searchlab.trainables.vae.model import Network
from searchlab.trainables.vae.transforms import VIEW_SHAPES


def collect_gradients(network):
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    for name in ("dense1", "dense5"):
        layer = getattr(network, name)
        if layer.gradient_factors:
            gradients[f"{name}.weight"] = torch.cat([tile for _, tile in layer.iter_gradient_tiles()])
    return gradients


def assert_close(actual, expected, name=""):
    assert expected.norm() > 0, name
    assert (actual - expected).norm() <= 1e-3 * expected.norm(), name


def assert_updates_match_plain_network(network, update_weights):
    plain = PlainVae.from_network(network)
    plain_optimizer = torch.optim.Adam(plain.parameters(), 1e-3)
    initial_weights = PlainVae.from_network(network).state_dict()
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        frames = torch.rand(4, 64, 64, 3)
        noise = sample_noise(network, 4, generator)
        compute_loss(network, frames, noise).backward()
        update_weights()
        plain_optimizer.zero_grad()
        plain.compute_loss(frames.permute(0, 3, 1, 2), noise).backward()
        plain_optimizer.step()
    for name, weight in convert_to_plain_layout(network.state_dict()).items():
        assert_close(weight - initial_weights[name], plain.state_dict()[name] - initial_weights[name], name)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network(Config(channels=4, wide=24, narrow=16))


def test_default_network_has_34_million_weights():
    with torch.device("meta"):
        assert round(sum(weight.numel() for weight in Network(Config()).parameters()) / 1e6) == 34


@pytest.mark.parametrize("code_path", ["default", "tuned dense", "tuned sparse", "tuned without oneDNN"])
@pytest.mark.parametrize(
    ("config", "batch_size"),
    [
        (Config(wide=100), 4),
        (Config(view="texture", wide=50), 3),
        (Config(latent=3, channels=5, wide=33, narrow=7, dropout=0.0, lambda_=0.1), 1),
    ],
)
def test_outputs_and_gradients_match_plain_network(config, batch_size, code_path, monkeypatch):
    if code_path == "tuned without oneDNN":  # as on a GPU
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    torch.manual_seed(0)
    network = Network(config)
    frames = torch.rand(batch_size, *VIEW_SHAPES[config.view])
    if code_path != "default":
        wide_linear.enable_tuned_kernels(network)
    if code_path == "tuned sparse":
        network.dense1.bias.data = torch.where(torch.arange(config.wide) % 7 == 3, 1.0, -9.0)
    plain = PlainVae.from_network(network)
    noise = sample_noise(network, batch_size, torch.Generator().manual_seed(0))

    latents, reconstructions = plain(frames.permute(0, 3, 1, 2), noise)
    torch.testing.assert_close(unpack_blocks(network.decode_latents(latents)), reconstructions.permute(0, 2, 3, 1))
    expected_loss = plain.compute_loss(frames.permute(0, 3, 1, 2), noise)
    with torch.no_grad():
        torch.testing.assert_close(compute_loss(network, frames, noise), expected_loss)
    loss = compute_loss(network, frames, noise)
    torch.testing.assert_close(loss, expected_loss)

    (loss + expected_loss).backward()
    gradients = convert_to_plain_layout(collect_gradients(network))
    for name, weight in plain.named_parameters():
        assert_close(gradients[name], weight.grad, name)


def test_stock_optimizer_trains_every_weight_by_default(network):
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)

    def update_weights():
        optimizer.step()
        optimizer.zero_grad()

    assert_updates_match_plain_network(network, update_weights)


def test_tiled_updates_match_stock_adam(network, monkeypatch):
    monkeypatch.setattr(wide_linear, "_TILE_ELEMENTS", 7 * 4096)
    wide_linear.enable_tuned_kernels(network)
    optimizer = Adam(network, 1e-3)
    assert_updates_match_plain_network(network, lambda: wide_linear.apply_gradients(network, optimizer))


@pytest.mark.parametrize("rate", [0.0, 0.25, 0.9])
def test_dropout_mask_has_expected_rate_and_unit_mean(rate):
    network = Network(Config(wide=1, dropout=rate))
    mask = sample_noise(network, 32, torch.Generator().manual_seed(0)).dropout_mask
    assert (mask == 0).float().mean() == pytest.approx(rate, abs=0.003)
    assert mask.mean() == pytest.approx(1, abs=0.02)
