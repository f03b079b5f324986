"""NVIDIA FLARE's ways from serialized updates to their weighted mean: with NumPy arrays, and with PyTorch tensors.

Each does what FLARE's FedAvg does with a result as it arrives, and nothing else of a server: it loads the FOBS
message and adds it to the running sum. Tensors travel inside the message, which spares them FLARE's download service.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from fleet import Fleet
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.utils.decomposers import flare_decomposers
from nvflare.app_common.aggregators.weighted_aggregation_helper import WeightedAggregationHelper
from nvflare.app_common.decomposers import numpy_decomposers
from nvflare.app_opt.pt.decomposers import TensorDecomposer
from nvflare.fuel.utils import fobs
from route import Route, Tensors


def flare_routes(fleet: Fleet) -> dict[str, Route]:
    flare_decomposers.register()
    numpy_decomposers.register()
    fobs.register(TensorDecomposer)
    torch.set_num_threads(1)
    return {
        "FLARE (NumPy)": partial(mean, serialize(fleet, np.asarray)),
        "FLARE (PyTorch)": partial(mean, serialize(fleet, torch.from_numpy)),
    }


def serialize(fleet: Fleet, to_tensor: Callable[[Any], Any]) -> list[bytes]:
    messages = []
    for weight, model in fleet.updates():
        tensors = {name: to_tensor(values) for name, values in model.items()}
        update = DXO(DataKind.WEIGHTS, tensors, {MetaKey.NUM_STEPS_CURRENT_ROUND: weight})
        messages.append(fobs.dumps(update.to_shareable()))
    return messages * fleet.repeats


def mean(messages: list[bytes]) -> Tensors:
    helper = WeightedAggregationHelper()
    for client, message in enumerate(messages):
        update = from_shareable(fobs.loads(message))
        helper.add(update.data, float(update.meta[MetaKey.NUM_STEPS_CURRENT_ROUND]), f"c{client}", 1)
    return [np.asarray(tensor) for tensor in helper.get_result().values()]
