"""Lists the commands, flags, config keys, routes and metrics of a release, for names_test.go."""

import json
import re
import subprocess
import tempfile
import time
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any


def commands(binary: Path, *words: str) -> Iterator[str]:
    """Gives a line for a command and for each of its flags, and then the same for its subcommands."""
    text = subprocess.check_output([binary, *words, "--help"], text=True)
    command = " ".join(["streamer", *words])
    yield command
    for flag in re.findall(r"^(?:  |      )((?:-\w, )?--[\w-]+)", text.partition("\nFlags:\n")[2], re.MULTILINE):
        yield f"{command}: {flag}"
    for line in text.partition("Available Commands:\n")[2].partition("\n\n")[0].splitlines():
        yield from commands(binary, *words, line.split()[0])


def config_keys(schema: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, member in schema.get("properties", {}).items():
        key = f"{prefix}.{name}".removeprefix(".")
        yield key
        yield from config_keys(member, key)
    if "items" in schema:
        yield from config_keys(schema["items"], prefix + "[]")
    for alternative in schema.get("anyOf", []):
        yield from config_keys(alternative, prefix)


def routes(tree: Path) -> Iterator[str]:
    for path, operations in re.findall(
        r"^  (/\S*):\n((?:    .*\n)+)", (tree / "docs/openapi.yaml").read_text(), re.MULTILINE
    ):
        for method in re.findall(r"^    (get|post|put|patch|delete):", operations, re.MULTILINE):
            yield f"gateway {method.upper()} {path}"
    for route in re.findall(r'\.Handle(?:Func)?\("(\w+ /\S*)"', (tree / "internal/status/routes.go").read_text()):
        yield f"status {route}"


def metrics(binary: Path, private_sample: Path) -> Iterator[str]:
    """Gives each metric's type, name and labels. A private pipeline with a worker has them all."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        with zipfile.ZipFile(private_sample) as archive:
            archive.extractall(folder)
        Path(folder, "secret").chmod(0o600)

        def start(command: str, *flags: str) -> Iterator[str]:
            line = [str(binary), command, "streamer.yaml", "--set", "executor.distributed=true", *flags]
            process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            assert process.stderr
            return process.stderr

        log = start("run", "--set", "http.listen=127.0.0.1:0")
        url = next(found[1] for line in log if (found := re.search(r"url=(\S+)", line)))
        start("worker")
        text, give_up = "", time.monotonic() + 60
        while "streamer_partition_lag" not in text:
            assert time.monotonic() < give_up, "the pipeline did not start"
            time.sleep(0.1)
            with urllib.request.urlopen(url + "metrics") as response:
                text = response.read().decode()
    for name, kind, labels in re.findall(r"^# TYPE (\w+) (\w+)\n\w+\{(.*)\}", text, re.MULTILINE):
        # The rest are the Prometheus library's, and vary with the system and with Go.
        if not name.startswith(("streamer_go_", "streamer_process_")):
            yield " ".join([kind, name, *re.findall(r'(\w+)="', labels)])


def write_names(binary: Path, tree: Path, private_sample: Path, folder: Path) -> None:
    lists = {
        "commands": commands(binary),
        "config-keys": config_keys(json.loads((tree / "docs/streamer.schema.json").read_text())),
        "routes": routes(tree),
        "metrics": metrics(binary, private_sample),
    }
    for name, lines in lists.items():
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))
