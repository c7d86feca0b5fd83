"""Runs the last release's tests against today's source: `make released`. Arguments go to pytest.

The release's tests, manual and examples are taken from git. released.toml names the commit, and says what is left out.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests import public

ROOT = Path(__file__).resolve().parent.parent
RELEASE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def check_out(folder: Path) -> None:
    """All of the release but its source, so that `import feedline` finds today's."""
    archive = subprocess.run(["git", "archive", RELEASE["commit"]], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, [file for file in files if file.name.split("/")[0] != "src"], filter="data")
    if (ROOT.parent / "shared").is_dir():
        (folder.parent / "shared").symlink_to(ROOT.parent / "shared")
    for path in (folder / "tests").rglob("*.py"):
        code = path.read_text("utf-8")
        for old, new in RELEASE["moved"].items():
            code = code.replace(old, new)
        path.write_text(code, "utf-8")


def broken(released: list[str], today: list[str]) -> list[str]:
    """The released lines of the public API that no line of today's keeps. Adding is free."""
    return [line for line in released if not any(public.keeps(line, new) for new in today)]


def main(arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "release"
        check_out(folder)
        lost = broken((folder / "tests/public.txt").read_text("utf-8").splitlines(), public.listing())
        for line in lost:
            print(f"Removed from the public API, or changed: {line}")
        left_out = [
            f"--deselect={test}" if "::" in test else f"--ignore={test}"
            for test in (*RELEASE["private"], *RELEASE["corrected"])
        ]
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *left_out, *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
        return subprocess.run(command, cwd=folder, env=environment).returncode or len(lost) > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
