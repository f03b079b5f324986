"""Finds the streamer binary, and runs its commands."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from ..errors import StreamerError


def find_binary() -> str:
    named = os.environ.get("STREAMER_BIN")
    if found := shutil.which(os.path.abspath(named) if named and os.path.isfile(named) else named or "streamer"):
        return found
    problem = f"STREAMER_BIN is {named}, which is not a program" if named else "streamer is not on PATH"
    raise StreamerError(f"{problem}: build it with `go build ./cmd/streamer`, and set STREAMER_BIN to its path")


def run_command(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [find_binary(), *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", check=False)


class Server:
    """A command that runs until `stack` closes, with its log in `folder`."""

    def __init__(self, stack: ExitStack, folder: Path, command: str, *arguments: str) -> None:
        self._command, self._log = command, folder / f"{command}.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [find_binary(), command, *arguments, "--log-level", "warn"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )
        stack.enter_context(self._process)
        # All that it stores is about to be deleted, so a clean stop would only take longer.
        stack.callback(self._process.kill)

    def address(self) -> str:
        """Waits until the server listens."""
        assert self._process.stdout is not None
        if line := self._process.stdout.readline().strip():
            return str(line)
        self._process.wait()
        raise self._failure()

    def check(self, *, may_end: bool = False) -> None:
        if (status := self._process.poll()) or status == 0 and not may_end:
            raise self._failure()

    def wait(self) -> None:
        self._process.communicate()
        self.check(may_end=True)

    def _failure(self) -> StreamerError:
        last_lines = "\n".join(self._log.read_text("utf-8", "replace").splitlines()[-5:])
        return StreamerError(f"streamer {self._command} exited with status {self._process.returncode}:\n{last_lines}")
