"""The real clients, with nobody to talk to but what these tests start on loopback."""

import os

import pytest

from tests.cluster.conftest import only_loopback  # noqa: F401
from tests.history.conftest import command, run  # noqa: F401

# Before any client is imported.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_CONSOLE="off",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_PROXY="127.0.0.1",
)
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def no_files_in_the_home_folder(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("wandb"))
    os.environ.update(dict.fromkeys(["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"], home))
