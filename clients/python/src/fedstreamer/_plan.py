"""Answers one device's check-ins from the owner's plan, as a gateway does for many."""

import hashlib
import json
import random
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ._task import CheckIn, Task
from .errors import StreamerError

_VERSION = 1
# An owner publishes its first plan after the first check-in, so until then there is room.
NO_PLAN = b'{"version": 1, "release": 0, "room": 1, "pause": 1}'
# Seconds, for the reasons that last.
_LEAST_PAUSE = {"lapsed": 5, "blocked": 30, "where": 30, "budget": 60, "capped": 3600}


class Plan:
    def __init__(self, data: bytes | memoryview, client_id: str, earlier: "Plan | None" = None) -> None:
        try:
            plan = json.loads(bytes(data))
            if plan["version"] > _VERSION:
                raise StreamerError(f"the plan has format version {plan['version']}: upgrade fedstreamer")
            self._release, self._room, self._pause = int(plan["release"]), int(plan["room"]), float(plan["pause"])
            self._tasks = [task for task in plan.pop("tasks", ()) if task["client_id"] == client_id]
            declines = [decline for decline in plan.pop("declined", ()) if decline["client_id"] == client_id]
        except (ValueError, KeyError, TypeError) as error:
            raise StreamerError("the topic of tasks holds a record that is not a plan") from error
        self._plan, self._client_id = plan, client_id
        self._decline: dict[str, Any] = declines[-1] if declines else {"reason": None}
        # A plan repeats only the newest declines. A block is not carried over, since it may have been lifted.
        old = self._decline if declines or earlier is None else earlier._decline
        if old["reason"] in ("resting", "where") and self._release + 1 < old["until"]:
            self._decline = old
        self.done, self.backoff = bool(plan.get("done")), float(plan.get("backoff", 0))

    def holds(self, task_id: int) -> bool:
        return any(task["id"] == task_id and not task.get("answered") for task in self._tasks)

    def answer(self, request: CheckIn, *, trust_where: bool) -> Task:
        """The reason `unanswered` says that there is room, so the check-in is worth writing.

        Only the owner tests attributes. `trust_where` says that it has seen the present ones.
        """
        if self.done:
            return Task("done", self._release)
        for task in self._tasks:
            if task.get("answered"):
                continue
            if task["id"] in (request.finished, request.gave_up):
                return self._wait("resting", "the pipeline has yet to read the end of its last task")
            return self._give(task)
        if request.note:
            return self._wait("resting", "it has asked for no task")
        declined = self._decline["reason"]
        if declined in ("blocked", "capped") or declined == "where" and trust_where:
            return self._wait(declined, self._decline["detail"])
        holdout = self._plan.get("holdout", 0)
        held_out = is_held_out(self._client_id, holdout)
        needed = request.can("evaluate") and (held_out or not holdout) and self._has_evaluation()
        refusal = None if needed else self._refuse_training(request, held_out)
        return refusal or self._wait("unanswered", "the pipeline has room, and has not answered yet")

    def spread(self, task: Task) -> Task:
        """Draws the time after which a waiting device returns, so that a fleet does not return at once."""
        if task.kind != "wait":
            return task
        if task.reason == "unanswered":
            # A task may be on its way, and holds a place until the device returns.
            mean = min(self._pause, 1)
        else:
            mean = max(self._pause, _LEAST_PAUSE.get(task.reason or "", 0)) + self.backoff
        # Devices often seed the module's generator alike.
        return replace(task, retry_after=mean * random.SystemRandom().uniform(0.25, 1.75))

    def _standing(self) -> list[dict[str, Any]]:
        """An exhausted task is the last of three that lapsed, and keeps the device from another until it expires."""
        return [task for task in self._tasks if not task.get("exhausted") or _seconds_left(task) > 0]

    def _has_evaluation(self) -> bool:
        taken = {task["release"] for task in self._standing() if task["task"] == "evaluate"}
        return any(opening["release"] not in taken for opening in self._plan.get("evaluations", ()))

    def _refuse_training(self, request: CheckIn, held_out: bool) -> Task | None:
        halted = self._plan.get("halted")
        if halted == "stopping":
            return self._wait(halted, "training has ended, and the last evaluations have not")
        if halted:
            return self._wait(halted, "the privacy budget allows no further round")
        if held_out:
            return self._wait("held_out", "it only evaluates, and no evaluation needs it now")
        if not request.can("train"):
            return self._wait("full", "no evaluation needs it now")
        training = [task for task in self._standing() if task["task"] == "train"]
        if any(task.get("exhausted") for task in training):
            return self._wait("lapsed", "it has let three tasks lapse, and must wait for the last to expire")
        if training:
            return self._wait("resting", f"its update counts in round {self._release + 1}")
        if self._decline["reason"] == "resting":
            return self._wait("resting", self._decline["detail"])
        if self._room == 0:
            return self._wait("full", f"round {self._release + 1} has all the devices that it needs")
        return None

    def _give(self, task: dict[str, Any]) -> Task:
        config = deepcopy(self._plan["configs"][task["config"]])
        left = _seconds_left(task)
        given = Task(
            task["task"], task["release"], task["id"], config={} if config is None else config, expires_in=max(left, 0)
        )
        if given.kind != "train":
            return given
        return replace(
            given,
            round=given.release + 1,
            updates=self._plan["updates"],
            as_values=tuple(self._plan.get("as_values", ())),
            secure=bool(self._plan.get("secure")),
        )

    def _wait(self, reason: str, detail: str) -> Task:
        return Task("wait", self._release, reason=reason, detail=detail)


def is_held_out(client_id: str, holdout: float) -> bool:
    return _draw(f"holdout:{client_id}") < holdout


def _seconds_left(task: dict[str, Any]) -> float:
    return (datetime.fromisoformat(task["expires"]) - datetime.now(UTC)).total_seconds()


def _draw(text: str) -> float:
    """Maps text evenly to a number from 0 to below 1, as the owner does."""
    return (int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 11) / (1 << 53)
