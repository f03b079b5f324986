"""A device for test_released_clients.py. It uses only what the first release of the Python client has."""

import sys

import fedstreamer
import numpy as np
from fedstreamer import Denied, GatewayClient, Rejected
from fedstreamer.kafka import KafkaClient

wheel, url, token, brokers, name = sys.argv[1:]
assert fedstreamer.__file__.startswith(wheel), f"the client came from {fedstreamer.__file__}"

with GatewayClient(url, token, retry_for=60) as web, KafkaClient(brokers, name, "direct") as direct:
    expected = web.fetch(timeout=60).model["w"]
    for round, quantize in enumerate([False, True], 1):
        # Quantizing these two steps loses nothing.
        step = np.full_like(expected, 127)
        receipt = web.send({"w": step}, round=round, weight=1, metrics={"loss": 1}, quantize=quantize)
        assert web.fate(receipt).status == "waiting"
        direct.send({"w": -step}, round=round, weight=3, metrics={"loss": 5}, quantize=quantize)
        expected = expected - step / 2
        for client in (web, direct):
            release = client.fetch(round - 1, timeout=60)
            assert (release.round, release.metrics) == (round, {"loss": 4})
            np.testing.assert_array_equal(release.model["w"], expected)
        fate = web.fate(receipt, wait=60)
        assert (fate.status, fate.round) == ("counted", round)

    web.send({"w": step}, round=3)
    duplicate = web.send({"w": step}, round=3)
    direct.send({"w": step}, round=3)
    fate = web.fate(duplicate, wait=60)
    assert (fate.status, fate.reason) == ("rejected", "duplicate")

    try:
        web.send({"unknown": step}, round=4)
        sys.exit("an update with another variable was taken")
    except Rejected as refusal:
        assert refusal.reason == "schema"

with GatewayClient(url, token + "x", retry_for=60) as stranger:
    try:
        stranger.fetch(timeout=60)
        sys.exit("a wrong token was taken")
    except Denied:
        pass
