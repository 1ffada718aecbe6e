from contextlib import nullcontext

import pytest

from tests.devices import fake_device


@pytest.fixture(params=["with float64", "without float64"])
def device(request):
    """The pretend device stands in for the machine's GPU: first as a CUDA device would, then as Apple's."""
    lacking = fake_device.without_float64() if request.param == "without float64" else nullcontext()
    with fake_device.as_the_gpu() as found, lacking:
        yield found
