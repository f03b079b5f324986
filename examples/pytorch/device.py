"""One device: it fetches the model through the gateway, trains on its share of the data and sends the result."""

import argparse
import os
from pathlib import Path

import fashion
import fedstreamer
import torch
from torch import Tensor, nn

BATCH, STEPS, LEARNING_RATE = 32, 60, 0.03


def train(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9)
    total = 0.0
    for batch in torch.randperm(len(labels))[: BATCH * STEPS].split(BATCH):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        torch.autograd.backward(loss)
        optimizer.step()
        total += loss.item()
    return total / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--index", type=int, required=True)
    parser.add_argument("--of", type=int, required=True, help="the number of devices")
    parser.add_argument("--absent", type=int, nargs="*", default=[], help="rounds to sit out")
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN_DATA)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.index)
    images, labels = fashion.read(options.data, "train", slice(options.index, None, options.of))
    model = fashion.network()

    with fedstreamer.GatewayClient(options.url, os.environ["STREAMER_TOKEN"]) as client:
        for release in client.follow():
            if release.round + 1 in options.absent:
                continue
            model.load_state_dict(release.state_dict())
            loss = train(model, images, labels)
            client.send(
                model.state_dict(),
                updates="values",
                round=release.round + 1,
                weight=BATCH * STEPS,
                metrics={"loss": loss},
            )


if __name__ == "__main__":
    main()
