import gc
import os
import subprocess

import pytest

import braze

NO_GPU = "needs an NVIDIA GPU"

# As for ctest: PoCL then compiles each kernel once, and in half the time.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With BRAZE_TEST_STRICT=1 only missing hardware excuses a test: the rest can be installed."""
    report = yield
    strict = os.environ.get("BRAZE_TEST_STRICT") == "1" and "may_skip" not in report.keywords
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


def open_or_skip(name):
    backend = next(each for each in braze.backends() if each.name == name)
    if not backend.devices and name != "cpu":
        lack = NO_GPU if name == "cuda" else "needs an OpenCL platform"
        pytest.skip(f"{lack}: {backend.problem}")
    return braze.Device(name)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return open_or_skip(request.param)


@pytest.fixture(scope="session")
def cuda():
    return open_or_skip("cuda")


@pytest.fixture(scope="session")
def opencl():
    return open_or_skip("opencl")


@pytest.fixture(scope="session")
def provider_path():
    try:
        return braze.onnxruntime_provider()
    except braze.Error as error:
        pytest.skip(str(error))


@pytest.fixture
def options():
    before, changed = braze.options(), braze.options()

    def change(**settings):
        for name, value in settings.items():
            setattr(changed, name, value)
        braze.set_options(changed)

    yield change
    braze.set_options(before)


@pytest.fixture
def no_spare_variants(options):
    """Programs get only the variants that their calls need, and none in the background."""
    options(variants=braze.Variants.wait)


@pytest.fixture
def no_earlier_compiles():
    """Compiles are counted for the whole process. Those that have not started end with their
    programs, and a fork, which `preexec_fn` forces, waits for the rest."""
    gc.collect()
    subprocess.run(["true"], preexec_fn=lambda: None, check=True)
