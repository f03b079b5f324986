"""A Flower app for round_rate.py. It writes the seconds of its second round, and then the result."""

import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    clients, answer = int(context.run_config["clients"]), Path(str(context.run_config["answer"]))
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    initial = np.zeros_like(np.load(str(context.run_config["fleet"]))["values"][0])
    ends: list[float] = []
    result = strategy.start(
        grid, ArrayRecord([initial]), num_rounds=2, evaluate_fn=lambda *_: ends.append(time.perf_counter())
    )
    np.savetxt(answer.with_suffix(".part"), [ends[2] - ends[1], *result.arrays.to_numpy_ndarrays()[0] / 2])
    answer.with_suffix(".part").rename(answer)


@client.train()
def train(message: Message, context: Context) -> Message:
    fleet, index = np.load(str(context.run_config["fleet"])), int(context.node_config["client"])
    model = message.content.array_records["arrays"].to_numpy_ndarrays()[0]
    arrays = ArrayRecord([model + fleet["values"][index]])
    metrics = MetricRecord({"num-examples": int(fleet["weights"][index])})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
