"""Check-ins and the loop, against the real binary."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedstreamer
import numpy as np
import pytest
from fedstreamer import NotFound, Rejected, StreamerError
from fedstreamer._plan import Plan
from fedstreamer._task import CheckIn
from fedstreamer.kafka import KafkaClient

ONE_PLACE = {"select": {"extra": 0}}


@pytest.mark.parametrize("updates", ["values", "deltas", "gradients"])
def test_the_loop_trains_and_evaluates_until_done(project, updates):
    server = project.run(
        {"w": np.ones(2000, np.float32), "bn.running_mean": np.ones(2), "steps": 0},
        goal=2,
        model={"updates": updates, "variables": [{"match": "*.running_*", "trainable": False}]},
        devices={"select": True, "config": {"step": 1}, "schedule": [{"from": 2, "config": {"step": 10}}]},
        evaluation={"goal": 2, "every": 2},
        promote={"metric": "w"},
        stop={"rounds": 2},
    )
    clients, evaluated = [project.over_kafka("a"), project.over_gateway("b")], []

    def train(model, config, task):
        for array in model.values():
            array += config["step"]
        return model, 3, {"round": task.round}

    def evaluate(model, config):
        evaluated.append((model["steps"], config))
        return 5, {"w": model["w"][0]}

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda client: client.work(train, evaluate, quantize=True, timeout=60), clients)) == [2, 2]
    assert server.wait(60) == 0
    assert evaluated == [(11, {"step": 10})] * 2
    for client in clients:
        stable = client.fetch_stable()
        assert (stable.round, stable.metrics, stable.stats["weight"], stable.updates) == (2, {"round": 2}, 6, updates)
        assert [stable.model["w"][0], stable.model["bn.running_mean"][0]] == pytest.approx([12, 12])
        assert [client.fetch_round(round_).config["step"] for round_ in (0, 1)] == [1, 10]


def test_a_task_is_kept_until_it_is_given_up_or_finished(project, connect):
    project.run({"w": 0.0}, devices=ONE_PLACE | {"config": {"rate": 0.5}}, model={"updates": "deltas"})
    a, b = connect("a"), connect("b")
    task = a.check_in(wait=60)
    assert (task.kind, task.round, task.release, task.config, task.updates) == ("train", 1, 0, {"rate": 0.5}, "deltas")
    assert 500 < task.expires_in <= 600
    assert a.check_in().id == task.id
    full = b.check_in()
    assert (full.kind, full.reason) == ("wait", "full") and full.retry_after > 0
    for missing in (a.fetch_stable, lambda: a.fetch_round(1)):
        with pytest.raises(NotFound):
            missing()

    with pytest.raises(ZeroDivisionError):
        a.work(lambda model, config: 1 / 0)
    taken_over = b.check_in(wait=60)
    assert (taken_over.kind, taken_over.round) == ("train", 1)
    b.send({"w": 1.0}, round=1)
    assert b.check_in().id != taken_over.id


def test_a_device_asks_again_when_its_attributes_change(project, connect):
    project.run({"w": 0.0}, devices={"select": {"where": "version >= 12"}})
    client = connect("a")
    while (task := client.check_in({"version": 11})).reason == "unanswered":
        time.sleep(task.retry_after)
    assert task.reason == "where" and task.retry_after > 5 and "its version is 11" in task.detail
    assert client.check_in({"version": np.int64(12)}, wait=60).kind == "train"


def test_mistakes_in_the_functions_are_named(project, caplog):
    project.run({"w": np.zeros(2)}, stop={"rounds": 1})
    url = project.gateway()
    mistakes = [
        (lambda model, _: (model, 1), TypeError, r"must return \(model, weight, metrics\).* not \(dict, int\)"),
        (lambda model, _: ({"w": np.zeros(3)}, 1, {}), ValueError, "'w' with shape"),
        (lambda model, _: (fedstreamer.deltas(model, model), 1, {}), TypeError, "must return the trained values"),
    ]
    for index, (train, error, message) in enumerate(mistakes):
        with pytest.raises(error, match=message):
            fedstreamer.GatewayClient(url, project.token(str(index))).work(train, timeout=60)

    client, results = fedstreamer.GatewayClient(url, project.token("a")), iter([np.nan, 3.0])
    with pytest.raises(TimeoutError, match="no evaluation needs it"):
        client.work(None, lambda model, _: (1, {"loss": 1}), timeout=0.1)
    assert client.work(lambda model, _: ({"w": np.full(2, next(results))}, 1, {}), timeout=60) == 1
    assert "Giving up round 1: variable 'w' holds NaN" in caplog.text


def test_values_sent_to_a_deltas_pipeline_are_refused(project, caplog):
    initial = {"w": np.ones(2)}
    project.run(initial, model={"updates": "deltas"})
    gateway, kafka = project.over_gateway("a"), project.over_kafka("b")
    with pytest.raises(Rejected, match="schema"):
        gateway.send(initial, round=1, updates="values")
    kafka.send(initial, round=1, updates="values")
    kafka.send(fedstreamer.deltas({"w": [3.0, 3]}, initial), round=1)
    release = gateway.fetch(0, timeout=60)
    assert (release.model["w"][0], release.stats["rejected/schema"]) == (3, 1)
    assert not caplog.text
    gateway.send({"w": np.ones(2)}, round=2)
    assert "The pipeline takes deltas" in caplog.text
    assert gateway.fetch(1, timeout=60).model["w"][0] == 4


def test_the_result_of_deltas_states_its_kind(project):
    project.run({"w": 1.0})
    client = project.over_gateway("a")
    with pytest.raises(Rejected, match="schema.*deltas"):
        client.send(fedstreamer.deltas({"w": 3.0}, client.fetch(timeout=60).model), round=1)


def test_deltas_the_other_way_round_are_gradients(project, connect):
    project.run({"w": 1.0}, model={"updates": "gradients"})
    client = connect("a")
    client.send(fedstreamer.deltas(client.fetch(timeout=60).model, {"w": 3.0}), round=1)
    assert client.fetch(0, timeout=60).model["w"] == 3
    connect("never-fetched").send(fedstreamer.deltas({"w": 3.0}, {"w": 4.0}), round=2)
    assert client.fetch(1, timeout=60).model["w"] == 4


def test_any_chunked_release_is_found_by_its_round(project):
    ramp = np.arange(300_000, dtype=np.float32)
    project.run({"w": ramp})
    client = project.over_kafka("a")
    for round_ in range(1, 7):
        client.send({"w": ramp + round_}, round=round_)
    client.fetch(5, timeout=60)
    for round_ in (5, 0, 6, 2):
        assert np.array_equal(client.fetch_round(round_).model["w"], ramp + round_)
    assert client.fetch(timeout=60).round == 6


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda client: client.check_in({"tags": ["a"]}), "schema"),
        (lambda client: client.check_in({"battery": float("nan")}), "schema"),
        (lambda client: client.check_in({"note": "x" * 5000}), "too_large"),
        (lambda client: client.check_in(only="both"), "schema"),
        (lambda client: client.report(0, 1, {"loss": 1}), "schema"),
        (lambda client: client.report(1, 1, {}), "schema"),
        (lambda client: client.report(1, -1, {"loss": 1}), "bad_weight"),
        (lambda client: client.report(1, 1, dict.fromkeys(range(65), 1)), "too_large"),
    ],
)
def test_a_device_on_kafka_hears_of_a_bad_check_in_or_report(project, call, reason):
    with pytest.raises(Rejected) as refusal:
        call(project.over_kafka("a"))
    assert refusal.value.reason == reason


def test_held_out_devices_are_the_same_over_kafka(project):
    project.run({"w": 0.0}, goal=9, evaluation={"goal": 1, "holdout": 0.5}, gateway={})
    url, kinds = project.gateway(), set()
    for name in "abcdef":
        with KafkaClient(project.brokers, project.name, name) as client:
            while (task := client.check_in()).reason == "unanswered":
                time.sleep(task.retry_after)
        answer = fedstreamer.GatewayClient(url, client_id=name).check_in()
        assert (task.kind, task.reason) == (answer.kind, answer.reason)
        kinds.add(task.reason)
    assert kinds == {None, "held_out"}


def test_the_loop_warns_once_of_a_spent_budget(monkeypatch, caplog):
    answers = iter([*[fedstreamer.Task("wait", 3, reason="budget")] * 2, fedstreamer.Task("done", 4)])
    with fedstreamer.GatewayClient("http://127.0.0.1:26999", client_id="a") as client:
        monkeypatch.setattr(client, "check_in", lambda *_, **__: next(answers))
        assert client.work(pytest.fail) == 4
    assert caplog.text.count("privacy budget is spent") == 1


def test_a_plan_gives_the_answers_of_a_gateway():
    # Each task there has expired already or has a century left, so the present serves for a case's `now`.
    cases = json.loads((Path(__file__).parents[3] / "internal/format/plan/testdata/answers.json").read_text())
    assert cases
    for case in cases:
        plan = Plan(json.dumps(case["plan"]).encode(), case["check_in"].pop("client_id"))
        task = plan.answer(CheckIn({}, **case["check_in"]), trust_where=False)
        stated = {"id": task.id, "round": task.round, "reason": task.reason}
        answer = {"task": task.kind, "release": task.release} | {name: value for name, value in stated.items() if value}
        assert answer == case["answer"], case["name"]


def test_pauses_follow_the_plan():
    def pauses(**members):
        plan = Plan(json.dumps({"version": 1, "release": 3, "room": 0, "pause": 8} | members).encode(), "a")
        drawn = [plan.spread(plan.answer(CheckIn({}), trust_where=False)).retry_after for _ in range(1000)]
        return min(drawn), max(drawn)

    blocked = [{"client_id": "a", "reason": "blocked", "detail": ""}]
    for members, mean in [({}, 8), ({"backoff": 12}, 20), ({"declined": blocked}, 30), ({"room": 1, "backoff": 9}, 1)]:
        assert pauses(**members) == pytest.approx((mean / 4, mean * 7 / 4), abs=mean / 20)
    with pytest.raises(StreamerError, match="upgrade"):
        pauses(version=2)


def test_a_rest_outlasts_the_plan_that_told_of_it():
    plan, reasons = None, []
    for release, declined in [
        (3, [{"client_id": "a", "reason": "resting", "detail": "", "until": 6}]),
        (4, []),
        (5, []),
    ]:
        members = {"version": 1, "release": release, "room": 1, "pause": 1, "declined": declined}
        plan = Plan(json.dumps(members).encode(), "a", plan)
        reasons.append(plan.answer(CheckIn({}), trust_where=False).reason)
    assert reasons == ["resting", "resting", "unanswered"]


def test_an_exhausted_task_stands_until_it_expires():
    def plan(kind, year, **members):
        task = {"client_id": "a", "id": 1, "task": kind, "release": 3, "expires": f"{year}-01-01T00:00:00Z"}
        tasks = [task | {"answered": True, "exhausted": True}]
        members = {"version": 1, "release": 3, "room": 1, "pause": 0, "tasks": tasks} | members
        return Plan(json.dumps(members).encode(), "a")

    def answer(plan):
        return plan.spread(plan.answer(CheckIn({}), trust_where=False))

    lapsed = answer(plan("train", 2999))
    assert lapsed.reason == "lapsed"
    assert lapsed.detail == "it has let three tasks lapse, and must wait for the last to expire"
    assert 5 / 4 <= lapsed.retry_after <= 5 * 7 / 4
    assert answer(plan("train", 2000)).reason == "unanswered"
    only_evaluation = {"room": 0, "evaluations": [{"release": 3}]}
    assert answer(plan("evaluate", 2999, **only_evaluation)).reason == "full"
    assert answer(plan("evaluate", 2000, **only_evaluation)).reason == "unanswered"
