"""Joining a Ray cluster, or starting a private one."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from lit_attrib import compat
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import from_extra

_PATIENCE = 5  # seconds
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# Despite its name, this is the switch that keeps every port on the loopback address.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def require_ray(address: str | None = None) -> Any:
    """Ray itself. Left to it, an address that does not answer would be tried for minutes."""
    with mock.patch.dict(os.environ, _QUIET):
        ray = from_extra("ray", "ray")
    if address not in (None, "auto"):
        try:
            parts = urlsplit(address if "//" in str(address) else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("it needs a host and a port")
            socket.create_connection((parts.hostname, parts.port), _PATIENCE).close()
            _require_grpc(parts.netloc)
        except (OSError, ValueError) as error:
            raise _unreachable(address, error) from error
    return ray


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    ray = require_ray(address)
    if ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise InputError(f"This process has joined another Ray cluster than {address}. Call ray.shutdown() first.")
        yield ray
        return
    with ExitStack() as undo:
        undo.enter_context(mock.patch.dict(os.environ, _QUIET | (_LOOPBACK if address is None else {})))
        if address is None:  # Ray has read the variable on import; the processes that it starts will read it anew
            undo.enter_context(compat.ray_on_loopback())
        undo.callback(ray.shutdown)
        terminate = signal.getsignal(signal.SIGTERM)
        try:
            # Without an address, ray.init would join any cluster that it finds.
            own = {"include_dashboard": False} if address is None else {}
            ray.init(address or "local", logging_level=logging.ERROR, **own)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise _unreachable(address or "this machine", error) from error
        if terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, terminate)  # Ray has put in its own
        yield ray


def _require_grpc(place: str) -> None:
    """An open port may be another service's, such as the dashboard's."""
    import grpc  # late, since every retraining job imports this file

    if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):  # a plain handshake would fail on Ray itself
        return
    with grpc.insecure_channel(place, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(_PATIENCE)
        except grpc.FutureTimeoutError:
            raise ValueError("something else listens there") from None


def _unreachable(address: object, error: Exception) -> InputError:
    return InputError(
        f"Ray cannot be reached at {address} ({one_line(error)}). Give the host:port that `ray start --head` printed, "
        "with the cluster's token, or no address for a local instance."
    )
