"""The package as a user gets it: outside the checkout, beside its declared dependencies alone."""

import os
import venv
from pathlib import Path

import pytest

from tests.pages import PLAIN, ROOT, script_of

READ_A_CSV = """
import os
import feedline as fl
os.chdir(os.environ["HOME"])
loader = fl.DataLoader(fl.read("rows.csv"), 4, shuffle=True)
batches = [list(zip(batch["n"].tolist(), batch["word"])) for batch in loader]
print(fl.__file__, [len(batch) for batch in batches], sorted(sum(batches, [])), sep="\\n")
"""

FAIL_IF_WRITABLE = """
import contextlib, os, pathlib, sys
for folder in pathlib.Path.home(), pathlib.Path(os.environ["PYTHONPATH"], "feedline", "kernels"):
    with contextlib.suppress(PermissionError):
        (folder / "probe").touch()
        sys.exit(f"{folder} is writable")
"""


@pytest.fixture(scope="module")
def wheel(run, tmp_path_factory) -> str:
    folder = tmp_path_factory.mktemp("dist")
    run("-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (path,) = folder.glob("feedline-*.whl")
    return str(path)


@pytest.fixture(scope="module")
def git_url(run, tmp_path_factory) -> str:
    """A repository of the working tree, so that what is tested is not some earlier commit."""
    folder = tmp_path_factory.mktemp("repository")
    run("init", "--bare", folder, program=["git"])
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    run("add", "--all", program=git, cwd=ROOT)
    run("commit", "--no-gpg-sign", "--message=Snapshot", program=git, cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def python(run, tmp_path_factory, wheel) -> Path:
    """An interpreter with only what the wheel asks for."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    run("-m", "pip", "--python", folder, "install", "--no-compile", wheel)
    return folder / "bin/python"


@pytest.mark.parametrize(
    ("source", "writable"),
    [("wheel", True), *(pytest.param(source, False, marks=pytest.mark.slow) for source in ("wheel", "git_url"))],
)
def test_an_install_runs_the_readmes_example_and_reads_a_csv(request, run, tmp_path, python, source, writable):
    site, home, work = tmp_path / "site", tmp_path / "home", tmp_path / "work"
    home.mkdir()
    work.mkdir()  # for the README's example, which writes a file
    rows = [(n, f"word {n}") for n in range(10)]
    (home / "rows.csv").write_text("n,word\n" + "".join(f"{n},{word}\n" for n, word in rows))

    program, code = [python], script_of((ROOT / "README.md").read_text("utf-8"), PLAIN) + READ_A_CSV
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    if not writable:
        run("-m", "pip", "install", "--no-deps", "--target", site, request.getfixturevalue(source))
        run("-R", "a-w", site, home, program=["chmod"])
        request.addfinalizer(lambda: run("-R", "u+w", site, home, program=["chmod"]))
        code, environment["PYTHONPATH"] = FAIL_IF_WRITABLE + code, str(site)
        if os.geteuid() == 0:  # root obeys permission bits once it gives up this capability
            program = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", python]

    *batches, where, sizes, read = run("-c", code, program=program, cwd=work, env=environment).splitlines()
    assert sorted(batch.partition(",")[0] for batch in batches) == ["(1", "(2"]
    assert Path(where).is_relative_to(python.parents[1] if writable else site)
    assert (sizes, read) == ("[4, 4, 2]", str(rows))
