import sys
from importlib.util import find_spec
from types import SimpleNamespace

import jinja2
import pytest


@pytest.fixture(autouse=True)
def _renderer(monkeypatch):
    """Where transformers is absent, plain Jinja stands in for it. tests/comparison runs these with the real one."""

    def refuse(message):
        raise jinja2.TemplateError(message)

    def render(chats, chat_template, **options):
        template = jinja2.Template(chat_template, trim_blocks=True, lstrip_blocks=True)
        return [template.render(messages=chat, raise_exception=refuse, **options) for chat in chats], []

    if find_spec("transformers") is None:
        module = SimpleNamespace(render_jinja_template=render)
        monkeypatch.setitem(sys.modules, "transformers.utils.chat_template_utils", module)
