"""Real Flower clients, checked against Flower's own average."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fedstreamer import Denied, GatewayClient, NotFound, StreamerError, Task, compare, decode_release, flower, simulate
from fedstreamer.kafka import KafkaClient, read_releases
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.compat.common import recorddict_compat
from flwr.server.strategy.aggregate import aggregate


class Stepper(NumPyClient):
    def __init__(self, step, examples):
        self.step, self.examples = step, examples

    def get_parameters(self, config):
        # More than ten, so that alphabetical order is wrong.
        return [np.full(index + 1, index, np.float32) for index in range(12)]

    def fit(self, parameters, config):
        for index, array in enumerate(parameters):
            array += self.step * config["scale"] * index
        return parameters, self.examples, {"step": self.step, "note": "text", "done": True}

    def evaluate(self, parameters, config):
        return float(parameters[11][0]), 5, {"accuracy": 0.5}


def test_numpy_clients_run_unchanged(project):
    steppers = [Stepper(1, 3), Stepper(5, 1)]
    expected = steppers[0].get_parameters({})
    flower.save_parameters(project.folder / "model.safetensors", expected)
    project.run(None, goal=2)
    clients = [project.over_kafka("a"), project.over_gateway("b")]

    def run(stepper, client):
        flower.run_client(stepper, client, rounds=2, config=lambda round_: {"scale": round_}, evaluate=True, timeout=60)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, steppers, clients))
    for scale in (1, 2):
        expected = aggregate([s.fit([array.copy() for array in expected], {"scale": scale})[:2] for s in steppers])
    release = clients[0].fetch(1, timeout=60)
    for ours, theirs in zip(flower.parameters(release), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert release.metrics == {"step": 2, "done": 1, "evaluate/loss": 33, "evaluate/accuracy": 0.5}


def test_a_named_model_needs_its_order():
    release = decode_release(b'{"round": 0, "model": {"bias": 1, "weight": 2}}')
    assert flower.parameters(release, ["weight", "bias"]) == [2, 1]
    with pytest.raises(ValueError, match="pass the variables' names"):
        flower.parameters(release)


class Counter(NumPyClient):
    """Trains on many examples if it evaluates on few."""

    def __init__(self, share):
        self.share = share

    def fit(self, parameters, config):
        return [array + config["step"] for array in parameters], 10 - self.share, {}

    def evaluate(self, parameters, config):
        return float(parameters[10][0]), self.share, {"accuracy": self.share / 10}


class OnlyFits(NumPyClient):
    def fit(self, parameters, config):
        return [array + config["step"] for array in parameters], 1, {}


def message_app():
    """Has the shape of the app that `flwr new` writes."""
    app = ClientApp()

    @app.train()
    def train(msg, context):
        assert msg.content["config"]["step"] == context.run_config["step"]
        calls = context.state.setdefault("calls", ConfigRecord({"count": 0}))
        calls["count"] += 1
        arrays = [array + msg.content["config"]["step"] for array in msg.content["arrays"].to_numpy_ndarrays()]
        metrics = {"num-examples": 1, "calls": calls["count"], "round": msg.content["config"]["server-round"]}
        metrics |= {"epochs": context.run_config["local-epochs"], "rates": msg.content["config"]["optimizer.rates"]}
        return Message(RecordDict({"arrays": ArrayRecord(arrays), "metrics": MetricRecord(metrics)}), reply_to=msg)

    @app.evaluate()
    def evaluate(msg, context):
        share = context.node_config["partition-id"] + 1
        loss = float(msg.content["arrays"].to_numpy_ndarrays()[10][0])
        metrics = MetricRecord({"loss": loss, "accuracy": share / 10, "num-examples": share})
        return Message(content=RecordDict({"metrics": metrics}), reply_to=msg)

    return app


ELEVEN = {str(index): np.full(1, index, np.float32) for index in range(11)}
DEVICES = {"config": {"step": 2, "optimizer": {"rates": [1, 0.5]}, "nothing": None}}


def test_every_kind_of_client_evaluates_the_last_model_by_its_own_count(project):
    kinds = [
        message_app(),
        Counter(2),
        Counter(3).to_client(),
        ClientApp(client_fn=lambda context: Counter(context.node_config["partition-id"] + 1).to_client()),
        OnlyFits(),
        OnlyFits().to_client(),
    ]
    server = project.run(
        ELEVEN,
        goal=len(kinds),
        model={"updates": "deltas"},
        devices=DEVICES,
        evaluation={"goal": 4, "every": 5, "release": [{"topic": {"name": f"{project.name}.scores"}}]},
        stop={"rounds": 2},
    )
    url = project.gateway()

    def run(index):
        with GatewayClient(url, project.token(str(index))) as client:
            context = {"node_config": {"partition-id": index}, "run_config": {"local-epochs": 1}}
            assert flower.run_client(kinds[index], client, timeout=60, **context) == 2

    with ThreadPoolExecutor(len(kinds)) as pool:
        list(pool.map(run, range(len(kinds))))
    assert server.wait(60) == 0
    [scores] = read_releases(project.brokers, f"{project.name}.scores", follow=False)
    assert (scores.round, scores.stats["weight"]) == (2, 10)
    assert scores.metrics == pytest.approx({"loss": 14, "accuracy": (1 + 4 + 9 + 16) / 100})


def test_an_app_has_a_context_for_each_virtual_device_and_simulation(binary):
    config = {"rounds": {"goal": 2}, "devices": DEVICES, "evaluation": {"goal": 2}, "stop": {"rounds": 2}}
    functions = flower.functions(message_app(), run_config={"local-epochs": 3, "step": 99})
    history = simulate(config, *functions, devices=2, model=list(ELEVEN.values()))
    assert flower.parameters(history.last) == list(range(4, 15))
    assert history.last.metrics == {"calls": 2, "round": 2, "epochs": 3, "rates/0": 1, "rates/1": 0.5}
    assert history.evaluation[2]["accuracy"] == pytest.approx((1 + 4) / 30)
    record = ArrayRecord(list(ELEVEN.values()))
    again = compare(config, *functions, devices=2, model=record, settings={"": {"stop.rounds": 1}}).histories[""]
    assert (again.last.metrics["calls"], again.last.model["10"]) == (1, 12)


def test_a_simulation_says_that_its_client_cannot_evaluate(binary):
    config = {"rounds": {"goal": 1}, "devices": DEVICES, "evaluation": {"goal": 1}, "stop": {"rounds": 1}}
    with pytest.raises(ValueError, match="device 0 has no evaluate function"):
        simulate(config, *flower.functions(OnlyFits()), devices=1, model=ELEVEN)


def test_an_app_keeps_the_names_and_its_errors_are_raised():
    app, task, model = ClientApp(), Task("train", 0, round=1), {"bias": np.zeros(1), "weight": np.ones(2)}

    @app.train()
    def echo(msg, context):
        if msg.content["config"].get("fail"):
            return Message(Error(0, "out of memory"), reply_to=msg)
        metrics = MetricRecord({"num-examples": 4})
        return Message(RecordDict({"arrays": msg.content["arrays"], "metrics": metrics}), reply_to=msg)

    train, _ = flower.functions(app)
    np.testing.assert_equal(train(model, {}, task), (model, 4, {}))
    with pytest.raises(StreamerError, match="out of memory"):
        train(model, {"fail": True}, task)


def test_a_device_that_may_not_check_in_trains_from_each_release(project, monkeypatch):
    def deny(*_, **__):
        raise Denied("no access to the topic of tasks")

    project.run(ELEVEN, devices=DEVICES)
    client = project.over_kafka("a")
    monkeypatch.setattr(client, "check_in", deny)
    flower.run_client(Counter(1), client, rounds=2, timeout=60)
    assert client.fetch(1, timeout=60).model["10"] == 14


def test_a_client_fn_runs_where_older_flowers_keep_their_converters(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr.common.recorddict_compat", recorddict_compat)
    monkeypatch.setitem(sys.modules, "flwr.compat.common.recorddict_compat", None)
    train, evaluate = flower.functions(ClientApp(client_fn=lambda context: Counter(1).to_client()))
    assert train(ELEVEN, {"step": 2}, Task("train", 0, round=1))[0]["10"] == 12
    assert evaluate(ELEVEN, {}, Task("evaluate", 1)) == (1, {"loss": 10, "accuracy": 0.1})


def test_a_device_with_no_topic_of_tasks_trains_from_each_release(project):
    project.run(ELEVEN, devices=DEVICES)
    topics = {"updates_topic": f"{project.name}.updates", "model_topic": f"{project.name}.model"}
    with KafkaClient(project.brokers, f"{project.name}-other", "a", **topics) as client:
        flower.run_client(Counter(1), client, rounds=2, timeout=60)
        assert client.fetch(1, timeout=60).model["10"] == 14


def test_a_gateway_that_lacks_check_ins_is_told_by_its_404(project):
    project.run(ELEVEN)
    with GatewayClient(project.gateway() + "/absent", project.token("a")) as client, pytest.raises(NotFound):
        client.check_in()


def test_fit_may_return_deltas(project, caplog):
    class Two(NumPyClient):
        def fit(self, parameters, config):
            return [np.full(1, 2.0)], 1, {}

    project.run({"0": np.ones(1)}, model={"updates": "deltas"})
    client = project.over_gateway("a")
    flower.run_client(Two(), client, rounds=1, returns="deltas", timeout=60)
    assert client.fetch(0, timeout=60).model["0"] == 3 and not caplog.text
    flower.run_client(Two(), client, rounds=2, timeout=60)
    assert client.fetch(1, timeout=60).model["0"] == 2 and "pass `returns`" in caplog.text


def test_a_device_with_rounds_soon_sees_that_they_are_over(monkeypatch):
    holds = []
    with GatewayClient("http://127.0.0.1:26999", client_id="a") as client:
        monkeypatch.setattr(client, "check_in", lambda *_, wait, **__: holds.append(wait) or Task("wait", 3))
        assert flower.run_client(Counter(1), client, rounds=3) is None
    assert holds == [2]


def encoder_app(read):
    """Its layers are not in alphabetical order. `read` gives their arrays from the record."""
    app = ClientApp()

    @app.train()
    @app.evaluate()
    def reply(msg, context):
        encoder, decoder = read(msg.content["arrays"])
        arrays = ArrayRecord({"encoder": Array(encoder), "decoder": Array(decoder)})
        metrics = MetricRecord({"num-examples": 1, "encoder": float(encoder[0])})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=msg)

    return app


def test_an_app_that_reads_by_position_must_be_given_the_order():
    model, task = {"decoder": np.full(1, 2.0), "encoder": np.ones(1)}, Task("train", 0, round=1)
    as_list = encoder_app(lambda record: record.to_numpy_ndarrays())
    by_values = encoder_app(lambda record: [array.numpy() for array in record.values()])
    for function in (*flower.functions(as_list), flower.functions(by_values)[0]):
        with pytest.raises(ValueError, match="names=list"):
            function(model, {}, task)
    for app in (as_list, by_values):
        train, evaluate = flower.functions(app, names=["encoder", "decoder"])
        assert train(model, {}, task)[0] == model
        assert evaluate(model, {}, task) == (1, {"encoder": 1})


def test_an_app_that_reads_by_name_may_reply_in_its_own_order():
    model = {"decoder": np.zeros(2), "encoder": np.ones(1)}
    train, _ = flower.functions(encoder_app(lambda record: (record["encoder"].numpy(), record["decoder"].numpy())))
    np.testing.assert_equal(train(model, {}, Task("train", 0, round=1))[0], model)
