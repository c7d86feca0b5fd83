"""Every kind of source has a pickle and a loader state that an earlier release wrote, and every class is in a sample.

The samples are never written again. If a test here fails, the code needs mending, or a migration.
"""

import importlib
import json
import pickle
import pkgutil
import shutil
from pathlib import Path

import pytest

import feedline as fl
from feedline.data import pickling
from feedline.data.datasets import stored
from feedline.data.pickling import Picklable
from feedline.formats.pieces import manifest
from feedline.loader import state
from feedline.text import vocab_file
from tests import public
from tests.new_samples import PICKLES, named_in
from tests.stored_sources import SAMPLES, SOURCES, begun_by_files, folder_of, inside, loader_of, plain

FORMATS = [
    (manifest, ["manifest"]),
    (pickling, [*PICKLES, "every-source", "pickled-names"]),
    (stored, ["cache"]),
    (vocab_file, ["vocab"]),
]
STATES = {
    1: ["orders", "states", "packed-states", "names", "torch-state", "trainer-state"],
    2: ["long-runs", "grouped-runs", "torch-state"],
}
VERSIONS = range(1, pickling.VERSION + 1)
STORED = [(version, path.stem) for version in VERSIONS for path in sorted(folder_of(version).glob("*.pickle"))]

pytestmark = pytest.mark.filterwarnings("ignore:skipped", "ignore:annotated=")

# Pickled only on the way to a worker of the same release, as errors and the chunks of a stream are.
NEVER_STORED = {"IndexedRows", "ParsedLines", "Picked", "Undecoded", "_Fetched", "_Keyed", "_Part"}
NEVER_STORED |= {"Part", "RawRecords", "_Documents", "_Prepared", "_Stretches"}
# A loader makes these anew from the history in its state or its pickle.
NEVER_STORED |= {"ChangedMix", "ChangedMixStream"}
# A pickle of feedline.torch's loader is PyTorch's, and one of a Trainer is Hugging Face's. Their states are ours.
NEVER_STORED |= {"DataLoader", "HuggingFaceTrainerMixin"}
# These hold an object of transformers or tiktoken, which `make test` lacks. tests/comparison pickles them.
NEVER_STORED |= {"PythonEncoder", "TiktokenEncoder"}


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    return {v: shutil.copytree(folder_of(v), tmp_path_factory.mktemp("sample"), dirs_exist_ok=True) for v in VERSIONS}


@pytest.fixture
def _inside_a_copy(copies, version):
    with inside(copies[version]):
        yield


def for_every_sample(test):
    return pytest.mark.usefixtures("_inside_a_copy")(pytest.mark.parametrize(("version", "name"), STORED)(test))


def sample(name):
    return json.loads(Path(f"{name}.json").read_text())


@for_every_sample
def test_a_pickled_source_gives_its_rows(name):
    assert plain(list(pickle.loads(Path(f"{name}.pickle").read_bytes()))) == sample(name)["rows"]


@for_every_sample
def test_a_state_resumes_in_the_same_data(name):
    loader = loader_of(SOURCES[name]())
    loader.load_state_dict(sample(name)["state"])
    assert plain(list(loader)) == sample(name)["rest"] != []


@for_every_sample
def test_a_pickle_from_a_newer_release_is_refused(version, name, monkeypatch):
    monkeypatch.setattr(pickling, "VERSION", 0)
    with pytest.raises(fl.FeedlineError, match=f"version {version}, from a newer release"):
        pickle.loads(Path(f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("version", VERSIONS[2:])
@pytest.mark.usefixtures("_inside_a_copy")
def test_a_pickled_loader_goes_on_in_its_own_share(version):
    with pickle.loads((SAMPLES / f"loader-by-files-v{version}.pickle").read_bytes()) as saved, begun_by_files() as here:
        assert plain(list(saved)) == plain(list(here))


def test_the_samples_are_those_of_each_format_up_to_its_present_version():
    names = {f"{name}-v{n + 1}" for module, samples in FORMATS for name in samples for n in range(module.VERSION)}
    names |= {f"{name}-v{version}" for version in range(1, state.VERSION + 1) for name in STATES[version]}
    names |= {f"loader-by-files-v{version}" for version in VERSIONS[2:]}
    assert {path.stem for path in SAMPLES.iterdir()} == names


def test_the_latest_samples_have_every_source():
    assert {name for version, name in STORED if version == pickling.VERSION} == set(SOURCES)


def classes_in(data):
    return {value for value in named_in(data) if isinstance(value, type)}


def subclasses(cls):
    return {each for direct in cls.__subclasses__() for each in (direct, *subclasses(direct))}


def test_every_class_that_can_be_in_a_stored_pickle_is_in_a_sample(copies):
    for module in pkgutil.walk_packages(fl.__path__, "feedline."):
        if module.name.split(".")[1] in ("data", "formats", "loader", "image", "lm", "text", "torch"):
            importlib.import_module(module.name)
    picklable = set(filter(public.is_ours, subclasses(Picklable)))
    picklable |= {value for path, value in public.names() if isinstance(value, type)}
    with inside(copies[pickling.VERSION]):
        for make in SOURCES.values():
            picklable |= classes_in(pickle.dumps(make()))
        latest = [*SAMPLES.glob(f"*-v{pickling.VERSION}.pickle"), *Path().glob("*.pickle")]
        sampled = {cls for path in latest for cls in classes_in(path.read_bytes())}
    lacking = {cls for cls in picklable if not {cls, *subclasses(cls)} & sampled and not issubclass(cls, Exception)}
    names = {cls.__name__ for cls in lacking if "Chunk" not in cls.__name__}
    assert names == NEVER_STORED, "add a source with the new class to tests/stored_sources.py: see tests/new_samples.py"
