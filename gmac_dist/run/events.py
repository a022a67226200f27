"""TensorBoard's event file. The libraries' writers cannot append to one."""

import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    listed = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
    return _record(step=step, summary=Summary(value=listed))


def restart_after(file: Path, step: int) -> None:
    """Tells TensorBoard to forget later steps. Truncating the file would confuse a live reader."""
    if file.is_symlink():
        file.unlink()
    file.touch()
    os.truncate(file, length := _whole_records(file.read_bytes()))
    start = _record(step=step + 1, session_log=SessionLog(status=SessionLog.START))
    with file.open("ab") as events:
        # TensorBoard takes a file's first start for the beginning, and forgets nothing there.
        events.write(2 * start if length else _record(file_version="brain.Event:2"))


def _whole_records(content: bytes) -> int:
    """The length of the whole records. A crash may have left a part of one more."""
    end = 0
    while len(header := content[end : end + 12]) == 12 and header == _checked(header[:8]):
        if (following := end + 16 + struct.unpack("<Q", header[:8])[0]) > len(content):
            break
        end = following
    return end


def _record(**fields: object) -> bytes:
    data = Event(wall_time=time.time(), **fields).SerializeToString()
    return _checked(struct.pack("<Q", len(data))) + _checked(data)


def _checked(part: bytes) -> bytes:
    return part + struct.pack("<I", masked_crc32c(part))
