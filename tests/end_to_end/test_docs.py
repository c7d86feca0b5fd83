"""The Python blocks of a page run in order, as one script, in an empty folder."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^ *```python(?P<info>.*)\n(?P<code>(?:.*\n)*?) *```$", re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


def script_of(markdown: str) -> str:
    """The blocks to run, each on the lines that it has in the page. A fragment is only compiled."""
    script = ""
    for block in FENCE.finditer(markdown):
        line = markdown.count("\n", 0, block.start("code"))
        code = textwrap.dedent(block["code"])
        if 'title="fragment"' in block["info"]:
            compile("\n" * line + code, "fragment", "exec")
        else:
            script += "\n" * (line - script.count("\n")) + code
    return script


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(run, tmp_path, page):
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    run(script, cwd=tmp_path)


def test_script_holds_the_runnable_blocks_on_their_own_lines():
    page = (
        '```python\na = 1\n```\n```python title="fragment"\nb\n```\n```sh\nc\n```\n- d\n  ```python\n  a += 1\n  ```\n'
    )
    assert {n: line for n, line in enumerate(script_of(page).splitlines(), 1) if line} == {2: "a = 1", 12: "a += 1"}


def test_fragment_must_compile():
    with pytest.raises(SyntaxError):
        script_of('```python title="fragment"\nfor batch in\n```\n')
