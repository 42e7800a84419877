import json
from pathlib import Path

CENTRE = json.loads(Path(__file__).with_name("centre.json").read_text())["centre"]


def compute_loss(x, epoch):
    return (x - CENTRE) ** 2 + 1 / epoch
