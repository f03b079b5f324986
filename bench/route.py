"""A peer's way from serialized updates to a result, in this process."""

import time
from collections.abc import Callable

import numpy as np
from harness import Contender, Result

Tensors = list[Result]
Route = Callable[[], Tensors]


def timed(route: Route) -> Contender:
    def run() -> tuple[float, Result]:
        start = time.perf_counter()
        tensors = route()
        return 1e3 * (time.perf_counter() - start), np.concatenate(tensors)

    return run
