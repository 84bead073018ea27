"""Devices for the tests. Where Khronos's validation layer is installed, any message from it fails the test."""

import json
import os
import signal
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from filbert.core.errors import DeviceError
from filbert.cpu.device import cpu_device
from filbert.gpu.registry import open_vulkan
from filbert.kernel.device import Device

LAYER = "VK_LAYER_KHRONOS_validation"
SCRATCH = tempfile.TemporaryDirectory(prefix="filbert-tests-")
VALIDATION_LOG = Path(SCRATCH.name) / "validation.log"
IN_CI = bool(os.environ.get("CI"))


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["FILBERT_CACHE_DIR"] = str(Path(SCRATCH.name) / "cache")
    manifests = Path("/usr/share/vulkan/explicit_layer.d").glob("*.json")
    if any(json.loads(path.read_text()).get("layer", {}).get("name") == LAYER for path in manifests):
        settings = Path(SCRATCH.name) / "vk_layer_settings.txt"
        settings.write_text(
            "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
            "khronos_validation.report_flags = error,warn\n"
            f"khronos_validation.log_filename = {VALIDATION_LOG}\n"
            "khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT\n"
        )
        os.environ |= {"VK_INSTANCE_LAYERS": LAYER, "VK_LAYER_SETTINGS_PATH": str(settings)}


@dataclass(frozen=True)
class Place:
    device: Device
    schedule: str

    @property
    def options(self):
        return {"device": self.device.info.id, "schedule": self.schedule}

    @property
    def is_software(self):
        return self.device.info.kind == "software"


@contextmanager
def dispatching(device):
    before = device.counters.dispatches
    yield device
    assert device.counters.dispatches > before


def unavailable(reason):
    """In CI, a test that cannot run is a failure."""
    (pytest.fail if IN_CI else pytest.skip)(reason)


@pytest.fixture
def require():
    return lambda condition, reason: condition or unavailable(reason)


@pytest.fixture
def vulkan():
    try:
        device = open_vulkan()
    except DeviceError as error:
        unavailable(str(error))
    if IN_CI:
        assert VALIDATION_LOG.exists(), "the validation layer is not installed"
    seen = len(VALIDATION_LOG.read_text()) if VALIDATION_LOG.exists() else 0
    yield device
    assert not VALIDATION_LOG.exists() or not VALIDATION_LOG.read_text()[seen:].strip()


@pytest.fixture
def lavapipe(vulkan):
    if vulkan.info.kind != "software":
        pytest.skip("This is about software Vulkan devices.")
    return vulkan


@pytest.fixture(params=["cpu", "vulkan-group", "vulkan-grid", "vulkan-lane"])
def place(request):
    """The options for each schedule. A test that takes it must really dispatch there."""
    kind, _, schedule = request.param.partition("-")
    with dispatching(cpu_device() if kind == "cpu" else request.getfixturevalue("vulkan")) as device:
        yield Place(device, schedule or "cpu")


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    """Each back end. A test that takes it must really dispatch there."""
    with dispatching(cpu_device() if request.param == "cpu" else request.getfixturevalue("vulkan")) as chosen:
        yield chosen
