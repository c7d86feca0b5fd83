import pytest

pytest.register_assert_rewrite("tests.model.case", "tests.model.expected", "tests.model.promises")
