"""Simulations with the real binary."""

import os
import signal
import subprocess
import tempfile
import threading

import fedstreamer
import numpy as np
import pytest
from fedstreamer import StreamerError, compare, simulate

MODEL = {"w": np.zeros(2)}
CONFIG = {"rounds": {"goal": 2}, "devices": {"config": {"step": 1}}, "stop": {"rounds": 2}}


def train(model, config):
    return {"w": model["w"] + config["step"]}, 1, {"loss": -model["w"][0]}


def evaluate(model, config):
    return 1, {"accuracy": model["w"][0] / 10}


@pytest.fixture(autouse=True)
def leaves_nothing(binary, tmp_path_factory, monkeypatch):
    scratch, processes, popen = tmp_path_factory.mktemp("scratch"), [], subprocess.Popen
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(popen(*a, **k)) or processes[-1])
    yield
    assert not list(scratch.iterdir())
    assert all(process.returncode is not None for process in processes)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("virtual-device")]


def test_a_production_config_runs_with_hundreds_of_devices_and_touches_nothing(tmp_path, monkeypatch):
    (tmp_path / "streamer.yaml").write_text("""
        name: keyboard
        source: {kafka: {brokers: ${UNSET_BROKERS}}}
        rounds: {goal: 20, min_separation: 2}
        model: {init: model.safetensors, updates: deltas}
        devices: {select: {where: "version >= 1"}, config: {step: 1}}
        evaluation: {goal: 5, every: 2, holdout: 0.2, release: [{csv: {path: evaluation.csv}}]}
        promote: {metric: accuracy, bound: 0.18, release: [{safetensors: {dir: stable}}]}
        executor: {distributed: true}
        state: {dir: state}
        gateway: {secret_file: missing}
        release: [{safetensors: {dir: models}}]
    """)
    fedstreamer.save_model(tmp_path / "model.safetensors", MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HTTP_PROXY", "not a proxy:")
    seen = set()

    def noting(model, config, task):
        assert threading.current_thread() is threading.main_thread()
        seen.add(task.device)
        return train(model, config)

    history = simulate(
        "streamer.yaml",
        noting,
        evaluate,
        devices=300,
        attributes=lambda device: {"version": device % 2},
        overrides={"stop.rounds": 3, "devices.schedule": [{"from": 3, "config": {"step": np.float32(-0.5)}}]},
    )
    assert {round_: row["loss"] for round_, row in history.training.items()} == {1: 0, 2: -1, 3: -2}
    assert history.training[3]["stats/clients"] == 20
    assert [(round_, row["accuracy"], row["stats/verdict"]) for round_, row in history.evaluation.items()] == [
        (2, pytest.approx(0.2), "passed"),
        (3, pytest.approx(0.15), "failed"),
    ]
    assert (history.last.model["w"][0], history.stable.round) == (1.5, 2)
    assert len(seen) >= 40 and all(device % 2 for device in seen)
    assert sorted(os.listdir(tmp_path)) == ["model.safetensors", "streamer.yaml"]


def test_settings_are_compared_in_a_table_and_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fedstreamer.save_model("model.safetensors", MODEL)
    privacy = {"noise_multiplier": 1, "epsilon": 100, "delta": 1e-5, "secret_file": "missing"}
    settings = {"plain": {}, "private": {"privacy": privacy, "aggregate.clip.norm": 1}}
    config = CONFIG | {"model": {"init": "model.safetensors"}, "evaluation": {"goal": 2}}
    comparison = compare(config, train, evaluate, devices=2, settings=settings)
    header, plain, private = str(comparison).splitlines()
    assert header == "setting  rounds  evaluation accuracy  training loss  stats/epsilon"
    assert plain.split() == ["plain", "2", "0.2", "-1"]
    # Two rounds and two evaluations at a multiplier of 1 cost as much as 100 rounds at 5.
    assert private.startswith("private") and comparison.rows()[1]["stats/epsilon"] == pytest.approx(9.997, abs=1e-3)

    [axes] = comparison.plot("plot.png", metrics=["accuracy"]).axes
    assert len(axes.lines) == 2 and axes.lines[0].get_xydata().tolist() == [[1, 0.1], [2, 0.2]]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_private_metric_that_no_device_reported_is_left_out():
    privacy = {"noise_multiplier": 1, "epsilon": 100, "delta": 1e-5}
    settings = {"private": {"privacy": privacy, "aggregate.clip.norm": 1, "evaluation.goal": 2, "stop.rounds": 1}}
    with pytest.warns(UserWarning, match="no device reported accuracy.*evaluation.clamp.*reported score"):
        comparison = compare(CONFIG, train, lambda *_: (1, {"score": 1}), devices=2, model=MODEL, settings=settings)
    assert list(comparison.rows()[0]) == ["setting", "rounds", "stats/epsilon"]


def test_a_setting_that_diverges_is_marked_and_the_others_are_kept():
    def diverging(model, config):
        return {"w": model["w"] + (config["step"] or np.nan)}, 1, {"loss": 3}

    settings = {"wild": {"devices.config.step": 0}, "tame": {"stop.rounds": 1}}
    comparison = compare(CONFIG, diverging, devices=2, model=MODEL, settings=settings, timeout=None)
    assert [list(row.values()) for row in comparison.rows()] == [["tame", 1, 3, None], ["wild", None, None, "failed"]]
    assert str(comparison).splitlines()[-1].startswith("wild: training diverged in round 1")


def test_the_table_is_of_the_last_model_and_marks_a_failure():
    devices = {"config": {"step": 1}, "schedule": [{"from": 2, "config": {"step": -1}}]}
    config = CONFIG | {"devices": devices, "evaluation": {"goal": 2}, "promote": {"metric": "accuracy", "bound": 0.05}}
    settings = {"kept": {}, "undone": {"promote.on_failure": "rollback"}}
    kept, undone = compare(config, train, evaluate, devices=2, model=MODEL, settings=settings).rows()
    assert list(kept.values()) == ["kept", 2, 0, -1, "not promoted"]
    assert list(undone.values()) == ["undone", 3, 0.1, 0, "rolled back to 1"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"overrides": {"rounds.gaol": 3}}, StreamerError, 'unknown key "gaol"'),
        ({"overrides": {"stop": None}}, ValueError, "needs an end"),
        ({"overrides": {"stop": {"metric": "loss", "reaches": 1}}}, ValueError, "needs an end"),
        ({"overrides": {"evaluation.goal": 1}}, ValueError, "give an evaluate function"),
        ({"model": None}, ValueError, "needs an initial model"),
        ({"devices": 0}, ValueError, "1 or more"),
        ({"devices": 1}, ValueError, "a round needs 2 to train, but devices is 1"),
        (
            {"overrides": {"evaluation.goal": 3}, "evaluate": evaluate},
            ValueError,
            "needs 3 to report, but devices is 2",
        ),
        (
            {"overrides": {"evaluation": {"goal": 4, "holdout": 0.2}}, "evaluate": evaluate, "devices": 20},
            ValueError,
            "needs 4 to report, but evaluation.holdout takes 3 of the 20",
        ),
        ({"overrides": {"rounds.min_separation": 2}, "timeout": 2}, StreamerError, "none of the 2 devices got a task"),
    ],
)
def test_a_run_that_cannot_end_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        simulate(CONFIG, train, **({"devices": 2, "model": MODEL} | options))


def test_a_fleet_below_the_goals_runs_by_its_deadlines():
    short = {"goal": 3, "min": 2, "deadline": "100ms"}
    config = CONFIG | {"rounds": short, "evaluation": short, "stop": {"rounds": 1}}
    assert simulate(config, train, evaluate, devices=2, model=MODEL).evaluation[1]["accuracy"] == 0.1


def test_every_setting_is_checked_before_the_first_runs():
    with pytest.raises(StreamerError, match="in the setting 'typo'"):
        compare(CONFIG, pytest.fail, devices=2, model=MODEL, settings={"good": {}, "typo": {"optimiser.name": "adam"}})


def test_a_missing_binary_is_explained(monkeypatch, tmp_path):
    monkeypatch.delenv("STREAMER_BIN")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StreamerError, match="not on PATH.*STREAMER_BIN"):
        simulate(CONFIG, train, devices=2, model=MODEL)


def test_an_exception_or_an_interrupt_ends_the_run():
    config, overrides = CONFIG | {"evaluation": {"goal": 1}}, {"evaluation": None}
    with pytest.raises(KeyError, match="in virtual device"):
        simulate(config, lambda model, config: config["absent"], devices=5, model=MODEL, overrides=overrides)
    with pytest.raises(KeyboardInterrupt):
        simulate(CONFIG, lambda model, config: signal.raise_signal(signal.SIGINT), devices=5, model=MODEL)
    with pytest.raises(SystemExit, match="143"):
        simulate(CONFIG, lambda model, config: signal.raise_signal(signal.SIGTERM), devices=5, model=MODEL)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_failure_of_the_pipeline_is_raised():
    privacy = {"noise_multiplier": 1, "epsilon": 5, "delta": 1e-5}
    with pytest.raises(StreamerError, match="(?s)streamer run exited with status 1.*budget"):
        simulate(CONFIG, train, devices=2, model=MODEL, overrides={"privacy": privacy, "aggregate.clip.norm": 1})


def test_a_secure_config_runs_without_its_helper_and_keeps_its_clip():
    secure = {"task": "missing.json", "helper": "https://127.0.0.1:1"}
    config = CONFIG | {"secure": secure, "aggregate": {"clip": {"norm": 0.5}, "max_weight": 1}}
    history = simulate(config, train, devices=2, model=MODEL)
    assert np.linalg.norm(history.last.model["w"]) == pytest.approx(2 * 0.5)
