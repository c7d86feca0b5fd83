"""Running a page of the manual. tests/end_to_end/test_docs.py has the rules."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from benchmarks.offline import OFFLINE
from tests import warm
from tests.launch import launch

ROOT = Path(__file__).parents[1]
SETUPS = ROOT / "tests/page_setups"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^ *```python(?P<mark>.*)\n(?P<code>(?:.*\n)*?) *```$", re.MULTILINE)
PLAIN, COMPARE = "", " compare"


def pages_with(mark: str) -> list[Path]:
    return [page for page in PAGES if mark in (block["mark"] for block in FENCE.finditer(page.read_text("utf-8")))]


def setup_of(page: Path) -> Path:
    return SETUPS / f"{page.stem.lower().replace('-', '_')}.py"


def script_of(markdown: str, *marks: str) -> str:
    """The blocks with these marks, each on the lines that it has in the page."""
    script = ""
    for block in FENCE.finditer(markdown):
        if block["mark"] not in (PLAIN, COMPARE):
            raise ValueError(f"no test runs a block marked{block['mark']}")
        if block["mark"] in marks:
            line = markdown.count("\n", 0, block.start("code"))
            script += "\n" * (line - script.count("\n")) + textwrap.dedent(block["code"])
    return script


def run_page(page: Path, folder: Path, *marks: str) -> None:
    code, setup, ranks = script_of(page.read_text("utf-8"), *marks), setup_of(page), None
    if setup.exists():
        source = setup.read_text("utf-8")
        ranks = re.search(r"^RANKS = (\d+)", source, re.MULTILINE)
        code = f"exec(compile({source!r}, {str(setup)!r}, 'exec')){code}"  # on the line of the page's title
    script = folder / f"{page.stem}_md.py"
    script.write_text(code, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        patch.setenv("COMPARING", "1" if COMPARE in marks else "")
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        if ranks:
            launch(int(ranks[1]), folder, script)
        elif COMPARE in marks:  # heavy libraries depend on the order of imports
            subprocess.run([sys.executable, script], check=True, timeout=240)
        else:
            warm.run(script)
