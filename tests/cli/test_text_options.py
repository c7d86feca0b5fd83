import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "text", "flags", "row"),
    [
        ("a.csv", 'a,b\n1,"x \\"y\\""\n', ["--escape", "\\"], {"a": 1, "b": 'x "y"'}),
        ("a.csv", "a::b\n1::x::y\n", ["--delimiter", "::", "--extra-cells", "ignore"], {"a": 1, "b": "x"}),
        ("a.csv", "day\n31/01/2024\n", ["--date-format", "%d/%m/%Y"], {"day": "2024-01-31"}),
        ("a.json", '{"v": 1, "data": [{"a": 1}]}', ["--field", "data"], {"a": 1}),
        ("a.txt", "a\rb\n", ["--newline", "\\n"], {"text": "a\rb"}),
    ],
)
def test_the_options_of_text_formats_are_flags(name, text, flags, row, run):
    Path(name).write_bytes(text.encode())
    result = run("head", name, "--json", *flags)
    assert (json.loads(result.stdout), result.stderr) == ([row], "")


def test_a_warning_names_the_flag(run):
    Path("a.json").write_text('{"data": [{"a": 1}]}')
    assert "On the command line: --field." in run("head", "a.json").stderr
