"""Checks in over Kafka: reads the owner's plans, and writes a check-in when one has room."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ._chunks import Value
from ._deadline import Deadline
from ._kafka_reader import Reader
from ._plan import NO_PLAN, Plan
from ._task import CheckIn, Task

# How long a check-in waits for the plan that answers it.
_OWNER_SECONDS = 2.0
# An embedded broker outlives the last plan by only two seconds.
_LOOK_SECONDS = 1.0
# A decline may be older than the attributes, if the owner missed the check-in that had them.
_TRUST_WHERE_SECONDS = 60.0


class Tasks:
    def __init__(self, client_id: str, plans: Reader, write: Callable[[bytes, Deadline], None]) -> None:
        self._client_id, self._plans, self._write = client_id, plans, write
        self._plan, self._version = Plan(NO_PLAN, client_id), -1
        # The attributes of the last check-in that was written and brought no task.
        self._written: dict[str, Any] | None = None
        self._trust = Deadline(0)

    def close(self) -> None:
        self._plans.close()

    def check_in(self, request: CheckIn, wait: float, deadline: Deadline) -> Task:
        """Even with `wait` it pauses between check-ins, or every device would write as soon as there is room."""
        held = Deadline(min(wait, deadline.left()))
        while True:
            self._take(self._plans.newer(deadline))
            task = self._ask(request, deadline)
            if task.kind != "wait":
                return task
            pause = Deadline(task.retry_after)
            self._rest(Deadline(min(pause.left(), held.left())), deadline)
            if self._plan.done:
                return self._ask(request, deadline)
            if held.passed():
                return replace(task, retry_after=pause.left())

    def _rest(self, pause: Deadline, deadline: Deadline) -> None:
        """Looks for the end meanwhile, unless the fleet is so large that the owner has it back off."""
        while not pause.passed() and not self._plan.done:
            time.sleep(min(_LOOK_SECONDS, pause.left()))
            if not pause.passed() and not self._plan.backoff:
                self._take(self._plans.newer(deadline))

    def _ask(self, request: CheckIn, deadline: Deadline) -> Task:
        if not self._plan.holds(request.gave_up):
            # The owner records no decline for a check-in that gives a task up.
            request = replace(request, gave_up=0)
        task = self._plan.answer(request, trust_where=request.attributes == self._written and not self._trust.passed())
        if task.reason == "unanswered" or request.gave_up:
            self._write(request.encode(), deadline)
        if task.reason == "unanswered":
            task = self._await_owner(request)
            self._written, self._trust = request.attributes, Deadline(_TRUST_WHERE_SECONDS)
        if task.id:
            self._written = None
        return self._plan.spread(task)

    def _await_owner(self, request: CheckIn) -> Task:
        # A `where` decline that is in the plan already may be for other attributes, so wait for a task first.
        # If none comes, the decline still holds: the owner does not publish it again.
        fresh = self._plan.answer(request, trust_where=True).reason != "where"
        patience = Deadline(_OWNER_SECONDS)
        with suppress(TimeoutError):
            while self._plan.answer(request, trust_where=fresh).reason == "unanswered" and not patience.passed():
                self._take(self._plans.newest(self._version, patience, hurried=False))
        return self._plan.answer(request, trust_where=True)

    def _take(self, value: Value | None) -> None:
        if value is not None:
            self._plan, self._version = Plan(value.data, self._client_id, self._plan), value.round
