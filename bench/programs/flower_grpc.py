"""Flower's start_server and start_client, for round_rate.py.

For each line of input the server runs some rounds, and prints the result.
"""

import sys

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters
from flwr.compat.client.app import start_client
from flwr.compat.server.app import start_server
from flwr.server import ServerConfig
from flwr.server.strategy import FedAvg


def serve(address: str, parameters: int, clients: int, rounds: int) -> None:
    def between_turns(round: int, model: NDArrays, _: dict[str, Scalar]) -> None:
        if round % rounds == 0:
            if round:
                print(*(model[0] / round).tolist(), flush=True)
            input()

    strategy = FedAvg(
        min_fit_clients=clients,
        min_available_clients=clients,
        fraction_evaluate=0,
        evaluate_fn=between_turns,
        initial_parameters=ndarrays_to_parameters([np.zeros(parameters, np.float32)]),
    )
    start_server(server_address=address, config=ServerConfig(num_rounds=10**9), strategy=strategy)


class Device(NumPyClient):
    def __init__(self, weight: int, step: np.typing.NDArray[np.float32]) -> None:
        self.weight, self.step = weight, step

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return [parameters[0] + self.step], self.weight, {}


role, port, path, *numbers = sys.argv[1:]
with np.load(path) as fleet:
    weights, values = fleet["weights"], fleet["values"]
if role == "server":
    serve(f"127.0.0.1:{port}", values.shape[1], *map(int, numbers))
else:
    device = Device(int(weights[int(numbers[0])]), values[int(numbers[0])])
    start_client(server_address=f"127.0.0.1:{port}", client=device.to_client(), insecure=True)
