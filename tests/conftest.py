"""The option for long runs, and the fixtures that repeat a test on each back end."""

import pytest
from project import BACKENDS


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_configure(config):
    config.addinivalue_line("markers", "full(*backends): runs only with --full, on these back ends or else on any")


def pytest_collection_modifyitems(config, items):
    def is_long(item):
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        return any(not mark.args or backend in mark.args for mark in item.iter_markers("full"))

    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[item for item in items if is_long(item)])
        items[:] = [item for item in items if not is_long(item)]


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The name of each back end that this machine has."""
    import backends  # not at the top, since some folders of tests run without JAX

    try:
        backends.open_device(request.param)
    except backends.MissingBackend as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def device(backend):
    import backends

    return backends.open_device(backend)
