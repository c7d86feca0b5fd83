"""The pages of the manual that need heavy libraries. tests/end_to_end/test_docs.py has the rules."""

import pytest

from tests.pages import COMPARE, PLAIN, pages_with, run_page


@pytest.mark.parametrize("page", pages_with(COMPARE), ids=lambda page: page.name)
def test_page_runs(tmp_path, page):
    run_page(page, tmp_path, PLAIN, COMPARE)
