"""Which files beside a trainable are copied to nodes and into models."""

import pickle

import pytest

from searchlab.provenance.resource_files import ResourceFiles
from searchlab.provenance.source import Source


@pytest.fixture
def collect_files(tmp_path):
    def collect(name, text, *, mode=0o644, code_mode=0o644, inputs=()):
        (tmp_path / "train.py").write_text(f"PATH = {name!r}\n")
        (tmp_path / "train.py").chmod(code_mode)
        (tmp_path / name).parent.mkdir(0o755, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)
        source = Source.from_reference("train.py:Net", tmp_path)
        return ResourceFiles.from_source(source, [str(tmp_path / path) for path in inputs])

    return collect


@pytest.mark.parametrize(
    ("name", "text", "mode"),
    [
        ("credentials.json", "made-up", 0o644),
        ("secrets/a.txt", "made-up", 0o644),
        ("wandb_key.txt", "made-up", 0o644),
        ("a.txt", "made-up", 0o600),
        ("account.json", '{"private_key": "made-up"}', 0o644),
        ("kaggle.json", '{"username": "a", "key": "0123456789abcdef0123"}', 0o644),
        ("settings.yaml", "user: a\npassword: made-up\n", 0o644),
        ("settings.yaml", "password: 123456\n", 0o644),
        ("settings.ini", "aws_secret_access_key = made-up\n", 0o644),
        ("settings.toml", 'database = "postgresql://a:made-up@localhost/b"', 0o644),
        ("wandb.txt", "0123456789abcdef0123456789abcdef01234567\n", 0o644),
        ("server.txt", "-----BEGIN OPENSSH PRIVATE KEY-----\nmade-up\n", 0o644),
    ],
)
def test_possible_credential_is_withheld_with_a_notice(collect_files, name, text, mode):
    files = collect_files(name, text, mode=mode)
    assert text.encode() not in pickle.dumps(files)
    (notice,) = files.describe_transfer()
    assert f"{name} is not copied, because it may be a credential" in notice


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("words.json", '["the", "password", "secret", "token"]'),
        ("words.json", '{"the": 0, "password": 12345, "secret": 2, "token": 3}'),
        ("tokenizer_config.json", '{"unk_token": "[UNK]", "pad_token": "[PAD]", "token": null}'),
        ("play.txt", "I shall tell you a secret: the duke is gone.\n"),
        ("keypoints.csv", "x,y\n1,2\n"),
        ("settings.yaml", "max_tokens: 512\nkey: id\n"),
    ],
)
def test_ordinary_file_is_sent_with_a_notice(collect_files, tmp_path, name, text):
    files = collect_files(name, text)
    assert files.files == {name: text.encode()}
    assert files.describe_transfer() == [f"Sending these files in {tmp_path} to the cluster's nodes: {name}."]


def test_file_as_private_as_the_code_is_sent(collect_files):
    assert list(collect_files("words.json", "[]", mode=0o600, code_mode=0o600).files) == ["words.json"]


def test_inputs_send_a_possible_credential_only_if_they_list_the_file(collect_files, tmp_path):
    assert list(collect_files("data/token.txt", "a", inputs=["data/token.txt"]).files) == ["data/token.txt"]
    (tmp_path / "data/unnamed.csv").write_text("a")
    (tmp_path / "data/unnamed.csv").chmod(0o644)
    assert list(collect_files("data/token.txt", "a", inputs=["data"]).files) == ["data/unnamed.csv"]
