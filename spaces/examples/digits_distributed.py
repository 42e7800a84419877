"""Data-parallel training on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak), for `torchrun`."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import distributed, nn

TRAIN_SIZE = 1400


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    torch.manual_seed(args.seed)
    digits = load_digits()
    pixels = torch.tensor(digits.data / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    network = nn.parallel.DistributedDataParallel(nn.Linear(64, 10))
    optimizer = torch.optim.SGD(network.parameters(), args.lr)
    for epoch in range(args.epochs):
        for batch in torch.randperm(TRAIN_SIZE).split(128):
            shard = batch[rank :: distributed.get_world_size()]
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(pixels[shard]), labels[shard]).backward()
            optimizer.step()
        if rank == 0:
            loss = nn.functional.cross_entropy(network.module(pixels[TRAIN_SIZE:]), labels[TRAIN_SIZE:])
            torch.save(network.module.state_dict(), "model.pt")
            print(f"epoch={epoch} val/loss={loss:.5f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
