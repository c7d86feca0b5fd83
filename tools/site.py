"""MkDocs' hooks. The manual is written to be read in the repository, so its links lead outside docs/.

These add the README, the licence and the examples to the site, and point those links at them.
"""

import ast
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
OUTSIDE = {
    ROOT / "README.md": "index.md",
    ROOT / "LICENSE": "LICENSE.md",
    ROOT / "examples": "examples.md",
    **{path: f"examples/{path.stem}.md" for path in EXAMPLES},
}
LINK = re.compile(r"\]\((?![a-z]+:)(?P<path>[\w./-]*)(?P<anchor>#[\w-]+)?\)")


def on_files(files, config):
    for path, page in OUTSIDE.items():
        files.append(File.generated(config, page, content=_page_of(path)))
    return files


def on_page_markdown(markdown, page, **_):
    here = ROOT / "docs" / page.file.src_uri
    source = ROOT / "README.md" if page.file.src_uri == "index.md" else here

    def relinked(link):
        anchor = re.sub(r"^(#\w+)-(\d)$", r"\1_\2", link["anchor"] or "")  # the second heading of one name
        if not link["path"]:
            return f"]({anchor})"
        target = (source.parent / link["path"]).resolve()
        target = ROOT / "docs" / OUTSIDE[target] if target in OUTSIDE else target
        return f"]({Path(os.path.relpath(target, here.parent)).as_posix()}{anchor})"

    markdown = markdown.replace("```python compare", "```python")
    # GitHub takes `\<` for an escape. Python's Markdown would show the backslash.
    markdown = markdown.replace(r"\<", "&lt;")
    return markdown if page.file.src_uri.startswith("examples/") else LINK.sub(relinked, markdown)


def _page_of(path):
    if path.is_dir():
        lines = (f"| [{each.name}]({OUTSIDE[each]}) | {_summary(each)} |" for each in EXAMPLES)
        return "\n".join(["# Examples", "", "| program | |", "|---|---|", *lines])
    text = path.read_text("utf-8")
    return text if path.suffix == ".md" else f"# {path.name}\n\n````{'python' * (path.suffix == '.py')}\n{text}````\n"


def _summary(example):
    return " ".join(ast.get_docstring(ast.parse(example.read_text("utf-8"))).partition("\n\n")[0].split())
