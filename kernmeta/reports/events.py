"""A run's history as a TensorBoard event file."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernmeta import storage


def write(folder: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Brings the file up to date, with each step once. Its clock is the time spent training."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(buffer := io.BytesIO())
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for record in records:
        event = Event(step=record["step"], wall_time=record["train_seconds"])
        for name, value in record.items():
            if name != "step" and value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        writer.write(event.SerializeToString())
    path, content = folder / "events.out.tfevents.kernmeta", buffer.getvalue()
    # A running TensorBoard keeps the file open, so it sees only what is appended.
    with contextlib.suppress(OSError), path.open("r+b") as file:
        if content.startswith(before := file.read()):
            file.write(content[len(before) :])
            file.flush()
            return
    storage.write(path, content)
