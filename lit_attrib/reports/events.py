"""A writer for a run that has no Trainer, and so may have no torch."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.metadata import create_summary_metadata
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

from lit_attrib.reports.tensorboard import TensorBoard
from lit_attrib.reports.writer import ReportWriter


@contextmanager
def standalone_writer(folder: Path, tag: Callable[[str], str] = str) -> Iterator[ReportWriter]:
    with closing(EventFileWriter(str(folder))) as events:
        writer = ReportWriter([], folder, tag=tag)
        writer.add_board(TensorBoard(_SummaryWriter(events)))
        yield writer
        writer.flush()


class _SummaryWriter:
    """The methods of torch's class that scalars, tables and figures need."""

    def __init__(self, events: EventFileWriter) -> None:
        self._events, self.flush = events, events.flush

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._add(step, tag=tag, simple_value=value)

    def add_text(self, tag: str, text: str, step: int) -> None:
        metadata = create_summary_metadata(None, None)
        self._add(step, tag=f"{tag}/text_summary", metadata=metadata, tensor=make_tensor_proto([text.encode()]))

    def add_image(self, tag: str, pixels: np.ndarray, step: int, dataformats: str) -> None:
        Image.fromarray(pixels).save(png := io.BytesIO(), "png")
        sizes = dict(zip(["height", "width", "colorspace"], pixels.shape, strict=True))
        self._add(step, tag=tag, image=Summary.Image(encoded_image_string=png.getvalue(), **sizes))

    def _add(self, step: int, **value: Any) -> None:
        self._events.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=[value])))
