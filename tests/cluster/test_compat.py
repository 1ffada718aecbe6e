"""The names that compat.py takes from the insides of Ray and submitit."""

from ray._private import ray_constants, services
from submitit import SlurmJob

from lit_attrib import compat


def test_ray_takes_the_loopback_address_only_inside_the_block():
    before = ray_constants.ENABLE_RAY_CLUSTER
    with compat.ray_on_loopback():
        assert services.get_node_ip_address() in ("127.0.0.1", "::1")
    assert ray_constants.ENABLE_RAY_CLUSTER is before


def test_a_slurm_job_is_done_only_in_the_given_states(monkeypatch, tmp_path):
    monkeypatch.setattr("subprocess.check_output", lambda *_, **__: b"JobID|State\n1|SUSPENDED\n2|CANCELLED by 5")
    jobs = [SlurmJob(tmp_path, job_id) for job_id in "12"]
    compat.set_final_states(jobs, ("CANCELLED",))
    assert [job.done() for job in jobs] == [False, True]
