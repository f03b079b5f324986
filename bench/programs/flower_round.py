"""One round of Flower's server, for peak_memory.py. It saves the result, prints a line and waits.

The clients answer in the process, so that Flower is charged for no transport buffer.
"""

import sys
from typing import NoReturn

import numpy as np
from flwr.common import Code, FitIns, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

with np.load(sys.argv[1]) as fleet:
    weights, values = fleet["weights"].tolist(), fleet["values"]
parameters = len(values) - len(weights)


class Device(ClientProxy):
    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        client = int(self.cid)
        update = ndarrays_to_parameters([values[client : client + parameters]])
        return FitRes(Status(Code.OK, ""), update, weights[client], {})

    def _refuse(self, ins: object, timeout: float | None, group_id: int | None) -> NoReturn:
        raise NotImplementedError

    get_properties = get_parameters = evaluate = reconnect = _refuse


clients = SimpleClientManager()
for client in range(len(weights)):
    clients.register(Device(str(client)))
initial = ndarrays_to_parameters([np.zeros(parameters, np.float32)])
server = Server(client_manager=clients, strategy=FedAvg(fraction_evaluate=0, initial_parameters=initial))
server.set_max_workers(1)
server.fit(num_rounds=1, timeout=None)
np.save(sys.argv[2], parameters_to_ndarrays(server.parameters)[0])
print(flush=True)
input()
