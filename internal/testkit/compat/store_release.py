"""Adds a folder to testdata with what a released commit stores and offers. See docs/compatibility.md."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from names import write_names
from samples import write_samples

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the released commit or tag, which also names the folder")
    commit = parser.parse_args().commit
    target = HERE / "testdata" / commit
    if target.exists():
        parser.error(f"{target} exists, and what a release stored must not change")

    with tempfile.TemporaryDirectory() as name:
        tree, binary, folder = Path(name, "tree"), Path(name, "streamer"), Path(name, "folder")
        tree.mkdir()
        folder.mkdir()
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x"], cwd=tree, input=archive, check=True)
        subprocess.run(["go", "build", "-o", binary, "./cmd/streamer"], cwd=tree, check=True)

        write_samples(binary, folder / "samples")
        write_names(binary, tree, folder / "samples/private.zip", folder)
        subprocess.run(["go", "run", ".", "-write", tree, folder / "api.zip"], cwd=HERE / "apicheck", check=True)
        wheel = [sys.executable, "-m", "pip", "wheel", "-q", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*wheel, "--no-build-isolation", "-w", str(folder), str(tree / "clients/python")], check=True)
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main()
