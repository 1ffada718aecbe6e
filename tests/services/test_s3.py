"""The tests of remote folders, against moto's S3 server."""

import uuid

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from tests.history.test_remote import *  # noqa: F403


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ENDPOINT_URL", "S3_ENDPOINT"):  # the second is TensorBoard's
            patch.setenv(name, "http://{}:{}".format(*server.get_host_and_port()))
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"
    server.stop()


@pytest.fixture
def store(bucket):
    return f"{bucket}/{uuid.uuid4().hex}"


def test_a_bucket_that_is_not_there_is_named_and_not_created(bucket, run, command):
    with pytest.raises(SystemExit, match="s3://mistyped/out cannot be written to"):
        run("stages=fit output_dir=s3://mistyped/out")
    status, _, err = command("runs s3://mistyped/out")
    assert status == 2 and "There is no folder s3://mistyped/out" in err
    assert fsspec.filesystem("s3").ls("", refresh=True) == ["bucket"]
