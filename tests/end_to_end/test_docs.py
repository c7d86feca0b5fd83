"""Every Python block of the manual runs. A page's blocks run in order, as one script, in an empty folder.

- What a page takes for granted (files, a toy model, a store on loopback) is made by its set-up, which runs first and
  shares its globals: tests/page_setups/remote_files.py for docs/remote-files.md. A set-up with the line `RANKS = 2`
  has the script launched on so many processes, by torchrun.
- A block that needs TensorFlow, a trainer, Ray or another heavy library opens with "```python compare". It is left out
  here, and tests/comparison/test_docs.py runs its page with all the blocks. A set-up that serves both runs can tell
  them apart by `os.environ["COMPARING"]`, which is empty here.
"""

import pytest

from tests import pages
from tests.pages import COMPARE, PAGES, PLAIN, SETUPS, pages_with, run_page, script_of, setup_of


@pytest.mark.parametrize("page", pages_with(PLAIN), ids=lambda page: page.name)
def test_page_runs(tmp_path, page):
    if page.name == "images.md":
        pytest.importorskip("simplejpeg")
    run_page(page, tmp_path, PLAIN)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_of_both_suites_compile(page):
    compile(script_of(page.read_text("utf-8"), PLAIN, COMPARE), page, "exec")


def test_every_set_up_has_its_page():
    assert set(SETUPS.glob("*.py")) - set(map(setup_of, PAGES)) == {SETUPS / "conftest.py"}


def test_script_holds_the_chosen_blocks_on_their_own_lines():
    page = "```python\na = 1\n```\n```python compare\nb\n```\n```sh\nc\n```\n- d\n  ```python\n  a += 1\n  ```\n"

    def lines(*marks):
        return {n: line for n, line in enumerate(script_of(page, *marks).splitlines(), 1) if line}

    assert lines(PLAIN) == {2: "a = 1", 12: "a += 1"}
    assert lines(PLAIN, COMPARE) == {2: "a = 1", 5: "b", 12: "a += 1"}
    with pytest.raises(ValueError, match="no test runs a block marked skip"):
        script_of("```python skip\na\n```\n", PLAIN)


def test_page_sees_its_set_up_and_fails_at_its_own_line(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "SETUPS", tmp_path)
    (tmp_path / "a_page.py").write_text("given = 1\nother = 2\n")
    (tmp_path / "a-page.md").write_text("# A page\n\n```python\nassert given == 1\nassert other == 1\n```\n")
    with pytest.raises(AssertionError, match=r'a-page_md\.py", line 5'):
        run_page(tmp_path / "a-page.md", tmp_path, PLAIN)
