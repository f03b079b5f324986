"""Train and evaluate for a Streamer pipeline, or simulate one.

`GatewayClient` goes through the HTTPS gateway, and `fedstreamer.kafka` straight to the brokers.
"""

from ._client import Client, Receipt
from ._gateway import Fate, GatewayClient
from ._release import Release, decode_release
from ._simulation.comparison import Comparison, compare
from ._simulation.history import History
from ._simulation.run import simulate
from ._task import Task
from ._tensors import deltas, save_model
from ._top_k import TopK
from .errors import Denied, NotFound, Rejected, StreamerError, Unavailable

__all__ = [
    "Client",
    "Comparison",
    "Denied",
    "Fate",
    "GatewayClient",
    "History",
    "NotFound",
    "Receipt",
    "Rejected",
    "Release",
    "StreamerError",
    "Task",
    "TopK",
    "Unavailable",
    "compare",
    "decode_release",
    "deltas",
    "save_model",
    "simulate",
]
