"""The `lit_attrib` tab. TensorBoard imports this module at every start, so all that reads files is imported late."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBContext, TBPlugin
from werkzeug import Request, Response

from lit_attrib.exceptions import InputError

_GLANCE = 20_000  # files and folders that are looked at to decide whether to show the tab


class Plugin(TBPlugin):
    plugin_name = "lit_attrib"

    def __init__(self, context: TBContext) -> None:
        self._logdir = context.logdir

    def frontend_metadata(self) -> FrontendMetadata:
        # The page looks for new results by itself.
        return FrontendMetadata(es_module_path="/app.js", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Callable[..., Any]]:
        routes = {"/app.js": self._app, "/runs": self._runs, "/part": self._part}
        return {route: Request.application(answer) for route, answer in routes.items()}

    def is_active(self) -> bool:
        from lit_attrib.viewer.logs import walk

        try:
            return any(walk(self._root(), _GLANCE))
        except InputError:
            return False

    def _root(self) -> Path:
        from lit_attrib.storage.files import reachable

        if not self._logdir:
            raise InputError("This tab reads one log folder. Start TensorBoard with --logdir, not --logdir_spec.")
        return reachable(self._logdir)

    def _app(self, request: Request) -> Response:
        return Respond(request, Path(__file__).with_name("app.js").read_bytes(), "text/javascript")

    def _runs(self, request: Request) -> Response:
        from lit_attrib.viewer.logs import find_runs

        try:
            return Respond(request, {"logdir": self._logdir, "runs": find_runs(self._root())}, "application/json")
        except InputError as error:
            return Respond(request, {"problem": str(error)}, "application/json")

    def _part(self, request: Request) -> Response:
        from lit_attrib.viewer.logs import Folder
        from lit_attrib.viewer.parts import PARTS, as_json, read_part

        if (part := request.args.get("part", "")) not in PARTS or not self._logdir:
            return Respond(request, {"problem": "There is no such part."}, "application/json", code=404)
        content = read_part(Folder(self._root(), request.args.get("folder", ".")), part)
        return Respond(request, as_json(content), "application/json")
