"""Flower's two ways from serialized updates to a result: its Message API and its legacy one.

Each parses the protobuf records and calls Flower's own aggregation, and nothing else of a server.
"""

import logging
from functools import partial
from typing import cast

from fleet import Fleet
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays, serde
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from flwr.proto.transport_pb2 import ClientMessage
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import aggregate
from flwr.serverapp.strategy import FedMedian, FedTrimmedAvg
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords
from flwr.supercore.task_identity import TaskIdentity
from route import Route, Tensors

# The default of both Flower and Streamer.
TRIM = 0.2


def flower_routes(fleet: Fleet, method: str) -> dict[str, Route]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    # Messages take these from the running app, and there is none.
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    current, legacy = [], []
    for weight, model in fleet.updates():
        tensors = list(model.values())
        content = RecordDict({"arrays": ArrayRecord(tensors), "metrics": MetricRecord({"num-examples": weight})})
        current.append(serde.recorddict_to_proto(content).SerializeToString())
        fit = FitRes(Status(Code.OK, ""), ndarrays_to_parameters(tensors), weight, {})
        legacy.append(serde.fit_res_to_proto(fit).SerializeToString())
    return {
        "Flower (Message API)": partial(by_message_api, current * fleet.repeats, method),
        "Flower (legacy API)": partial(by_legacy_api, legacy * fleet.repeats, method),
    }


def by_message_api(records: list[bytes], method: str) -> Tensors:
    contents = [serde.recorddict_from_proto(RecordDictProto.FromString(record)) for record in records]
    if method == "mean":
        return aggregate_arrayrecords(contents, "num-examples").to_numpy_ndarrays()
    strategy = FedMedian() if method == "median" else FedTrimmedAvg(beta=TRIM)
    arrays, _ = strategy.aggregate_train(1, [Message(content, 1, "train") for content in contents])
    return cast(ArrayRecord, arrays).to_numpy_ndarrays()


def by_legacy_api(records: list[bytes], method: str) -> Tensors:
    fits = [serde.fit_res_from_proto(ClientMessage.FitRes.FromString(record)) for record in records]
    if method == "mean":
        return aggregate.aggregate_inplace([(cast(ClientProxy, None), fit) for fit in fits])
    models = [(parameters_to_ndarrays(fit.parameters), fit.num_examples) for fit in fits]
    return aggregate.aggregate_median(models) if method == "median" else aggregate.aggregate_trimmed_avg(models, TRIM)
