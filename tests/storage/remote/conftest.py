from tests.storage.remote.servers import *  # noqa: F403 (the tests of advice use these fixtures too)
