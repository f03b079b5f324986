"""One round of Flower's SecAgg+, with its own workflow and client mod, in this process."""

import copy
import logging
import random
import time
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from fleet import Fleet
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays, serde
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.compat.common import recorddict_compat as compat
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow, constant
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity
from harness import Result

RUN = 1
# The nodes' ids start above the server's.
FIRST_NODE = 2


class LocalGrid(Grid):
    """Calls each client in turn, and keeps their CPU time apart from the server's. Neither pays for transport."""

    def __init__(self, fleet: Fleet, senders: int) -> None:
        self._fleet, self._senders = fleet, senders
        self._contexts = {FIRST_NODE + client: new_context(FIRST_NODE + client) for client in range(len(fleet.weights))}
        self.server_seconds = self.device_seconds = 0.0
        self.upload_bytes = 0

    def drive(self, workflow: SecAggPlusWorkflow, context: LegacyContext) -> None:
        began = time.process_time()
        workflow(self, context)
        self.server_seconds += time.process_time() - began

    def get_node_ids(self) -> Iterable[int]:
        return self._contexts.keys()

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        began = time.process_time()
        replies = [self._deliver(message) for message in messages if not self._drops(message)]
        self.server_seconds -= time.process_time() - began
        return replies

    def _drops(self, message: Message) -> bool:
        """A client drops out when it should train, which is after it has shared its keys."""
        stage = message.content.config_records[RECORD_KEY_CONFIGS][Key.STAGE]
        return stage == Stage.COLLECT_MASKED_VECTORS and message.metadata.dst_node_id - FIRST_NODE >= self._senders

    def _deliver(self, message: Message) -> Message:
        # The mod changes what it is given, and the workflow gives every client the same record.
        message = copy.deepcopy(message)
        began = time.process_time()
        reply = secaggplus_mod(message, self._contexts[message.metadata.dst_node_id], self._train)
        self.device_seconds += time.process_time() - began
        self.upload_bytes += serde.recorddict_to_proto(reply.content).ByteSize()
        return reply

    def _train(self, message: Message, context: Context) -> Message:
        client = context.node_id - FIRST_NODE
        [model] = parameters_to_ndarrays(compat.recorddict_to_fitins(message.content, keep_input=True).parameters)
        trained = ndarrays_to_parameters([model + self._fleet.values[client]])
        result = FitRes(Status(Code.OK, ""), trained, self._fleet.weights[client], {})
        return Message(compat.fitres_to_recorddict(result, keep_input=False), reply_to=message)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError

    set_run = create_message = push_messages = pull_messages = _refuse
    run = property(_refuse)


def new_context(node: int) -> Context:
    return Context(run_id=RUN, node_id=node, node_config={}, state=RecordDict(), run_config={})


def secure_round(fleet: Fleet, senders: int, shares: int, threshold: int) -> tuple[LocalGrid, Result]:
    """Gives the grid with its costs, and the new model. The first `senders` clients stay to the end."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    # Messages take these from the running app, and there is none.
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = RUN
    # The workflow draws neighbours from this, and an unlucky draw would halt the round.
    random.seed(1)
    grid, context = LocalGrid(fleet, senders), LegacyContext(new_context(RUN), strategy=FedAvg())
    for node in grid.get_node_ids():
        context.client_manager.register(GridClientProxy(node, grid, RUN))
    initial = ndarrays_to_parameters([np.zeros_like(fleet.values[0])])
    state = context.state
    state[constant.MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(initial, keep_input=True)
    state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    grid.drive(SecAggPlusWorkflow(shares, threshold), context)
    model = compat.arrayrecord_to_parameters(state.array_records[constant.MAIN_PARAMS_RECORD], keep_input=True)
    return grid, parameters_to_ndarrays(model)[0]
