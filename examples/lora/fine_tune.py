"""Fine-tunes a language model through the gateway, with devices of four ranks and a server kill, under both rules."""

import argparse
import csv
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import fedstreamer
import language
import peft
import torch
import transformers

HERE = Path(__file__).resolve().parent
RANKS, SERVER_RANK, ROUNDS = [2, 4, 8, 16], 16, 5
# The server gets kill -9 in this round, once half of the devices have sent.
KILL_IN_ROUND = 3
RULES = {"product": [], "plain": ["--set", "model.lora=null"]}


class Deployment(ExitStack):
    """The processes of one run, which end with it."""

    def __init__(self, folder: Path, streamer: str, overrides: list[str]) -> None:
        super().__init__()
        self.folder, self.streamer, self.env = folder, streamer, dict(os.environ)
        self.config = [str(folder / "streamer.yaml"), *overrides]

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        command = [self.streamer, *arguments, "--log-level", "warn"]
        process = self.enter_context(subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True))
        self.callback(process.kill)
        return process

    def first_line(self, *arguments: str) -> str:
        """Starts a command that prints an address or a token."""
        output = self.start(*arguments).stdout
        line = output.readline().strip() if output else ""
        if not line:
            sys.exit(f"streamer {arguments[0]} failed.")
        return line

    def start_server(self) -> subprocess.Popen[str]:
        return self.start("run", *self.config, "--rounds", str(ROUNDS))

    def connect(self, url: str, device: str) -> fedstreamer.GatewayClient:
        token = self.first_line("token", *self.config, "--client", device)
        return self.enter_context(fedstreamer.GatewayClient(url, token))


def train(deployment: Deployment, texts: list[torch.Tensor]) -> None:
    folder = deployment.folder
    shutil.copy(HERE / "streamer.yaml", folder)
    (folder / "gateway.secret").touch(0o600)
    (folder / "gateway.secret").write_text(secrets.token_hex(32))
    torch.manual_seed(0)
    language.with_adapter(SERVER_RANK).save_pretrained(folder / "adapter")

    broker = deployment.first_line("broker", "--listen", "127.0.0.1:0", "--data", str(folder / "broker"))
    deployment.env["BROKERS"] = broker
    server = deployment.start_server()
    url = deployment.first_line("gateway", *deployment.config)
    devices = [(deployment.connect(url, f"rank-{rank}"), language.with_adapter(rank)) for rank in RANKS]

    for round in range(1, ROUNDS + 1):
        for index, (client, model) in enumerate(devices):
            if (round, index) == (KILL_IN_ROUND, len(devices) // 2):
                print("  kill -9 the server, and start it again")
                server.kill()
                server.wait()
                server = deployment.start_server()
            release = client.fetch(round - 2, timeout=300)
            release.load_into(model)
            loss = language.fit(model, texts[index], seed=round)
            client.send(release.update_from(model), round=round, weight=len(texts[index]), metrics={"loss": loss})
    if server.wait(300) != 0:
        sys.exit("The server failed.")


def check_rounds(folder: Path) -> None:
    with (folder / "metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        dropped = f", {float(row['stats/lora_dropped']):.1%} dropped" if "stats/lora_dropped" in row else ""
        print(f"  round {row['key']}: training loss {float(row['metrics/loss']):.3f}{dropped}")
    counted = [(int(row["key"]), int(row["stats/clients"])) for row in rows]
    if counted != [(round, len(RANKS)) for round in range(1, ROUNDS + 1)]:
        sys.exit("metrics.csv does not hold each round once, with every device.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streamer", default="./streamer", help="the binary (default: %(default)s)")
    parser.add_argument("--dir", type=Path, help="a new folder in which to keep the configs, adapters and metrics")
    options = parser.parse_args()
    if shutil.which(options.streamer) is None:
        parser.error(f"{options.streamer} is missing: go build ./cmd/streamer, or give --streamer")
    if options.dir is not None and options.dir.exists():
        parser.error(f"{options.dir} exists already")
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    texts, held_out = language.read_text(len(RANKS))
    before = language.loss_on(language.base_model(), held_out)
    print(f"base model: held-out loss {before:.3f}")
    with tempfile.TemporaryDirectory() as scratch:
        for rule, overrides in RULES.items():
            print(f"{rule}:")
            folder = (options.dir or Path(scratch)).resolve() / rule
            folder.mkdir(parents=True)
            with Deployment(folder, options.streamer, overrides) as deployment:
                train(deployment, texts)
            check_rounds(folder)
            tuned = peft.PeftModel.from_pretrained(language.base_model(), folder / f"adapters/release_{ROUNDS}")
            after = language.loss_on(tuned, held_out)
            print(f"  PeftModel.from_pretrained loads release_{ROUNDS}: held-out loss {after:.3f}")
            if not after < before:
                sys.exit("The held-out loss did not fall.")


if __name__ == "__main__":
    main()
