import os

import pytest

import braze
from support import NO_GPU, open_or_skip


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With BRAZE_TEST_STRICT=1 only missing hardware excuses a test: the rest can be installed."""
    report = yield
    strict = os.environ.get("BRAZE_TEST_STRICT") == "1"
    if strict and report.skipped and NO_GPU not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"BRAZE_TEST_STRICT=1: {report.longrepr[2]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "cuda" in item.fixturenames or parameters.get("device") == "cuda":
            item.add_marker("gpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """For this process and those that it starts."""
    options = braze.options()
    options.cache_dir = os.environ["BRAZE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    braze.set_options(options)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return open_or_skip(request.param)


@pytest.fixture(scope="session")
def cuda():
    return open_or_skip("cuda")


@pytest.fixture(scope="session")
def opencl():
    return open_or_skip("opencl")
