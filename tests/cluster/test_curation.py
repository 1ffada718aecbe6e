import pytest

from lit_attrib import RayExecutor, SlurmExecutor, curate, verify
from tests.causes.planted import TEST, loop_on, planted

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::FutureWarning:ray"
)


@pytest.mark.parametrize("make_executor", [RayExecutor, lambda: SlurmExecutor(1, cluster="local", cpus_per_task=1)])
def test_a_cluster_gives_the_local_edits_and_gain(make_executor):
    loops = loop_on(planted(), "here"), loop_on(planted(), "there", executor=make_executor(), devices="auto")
    here, there = (curate(loop, policy="relabel", splits=2) for loop in loops)
    assert here.relabelled == there.relabelled and len(here.relabelled) > 30
    assert verify(loops[0], here, TEST, runs=2).after == pytest.approx(verify(loops[1], there, TEST, runs=2).after)
    loops[1].close()
