"""`pytest --quick`: no test that is marked slow, and of the others each parameter's values in few combinations."""

from collections import defaultdict

SEED_SHARE = 3  # one in so many values of a parameter that is named `seed`


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=__doc__.partition(": ")[2])


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes about ten seconds, and is left out by --quick")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    tests = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            tests[item.nodeid.partition("[")[0]].append(item)
    kept = {item for cases in tests.values() for item in _covering(cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _covering(cases):
    """Few of a test's cases that have all of its values between them. Those that bring the most are taken first."""
    values = {case: _values(case) for case in cases}
    seeds = list(dict.fromkeys(value for own in values.values() for value in own if value[0] == ("seed",)))
    lacking = {value for own in values.values() for value in own} - set(seeds) | set(seeds[::SEED_SHARE])
    kept = []
    for least in range(len(values[cases[0]]), 0, -1):
        for case in cases:
            if len(lacking.intersection(values[case])) >= least:
                lacking.difference_update(values[case])
                kept.append(case)
    return kept or cases


def _values(case):
    """One for each table of parameters and each fixture with several: its names, and which objects they stand for."""
    given = case.callspec.params if hasattr(case, "callspec") else {}
    tables = [mark.args[0] for mark in case.iter_markers("parametrize")]
    tables = [tuple(names.replace(",", " ").split() if isinstance(names, str) else names) for names in tables]
    tables += [(name,) for name in given if not any(name in names for names in tables)]
    return [(names, *(id(given[name]) for name in names)) for names in tables]
