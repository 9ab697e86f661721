"""PyTorch/XLA's reader of TFRecord files. `rushlight.utils.tfrecord` offers more."""

from collections.abc import Mapping
from typing import Any

from rushlight.utils._files import Location
from rushlight.utils.tfrecord import BUFFER_SIZE, RecordReader


class TfRecordReader:
    """`transforms` maps a feature's name to a function of its tensor, or to "STR" for text."""

    def __init__(
        self,
        path: Location,
        compression: str = "",
        buffer_size: int = BUFFER_SIZE,
        transforms: Mapping[str, Any] | None = None,
    ) -> None:
        self._transforms = dict(transforms or {})
        for name, transform in self._transforms.items():
            if transform == "STR":
                self._transforms[name] = _text_of
            elif not callable(transform):
                raise RuntimeError(f'the transform of {name!r} must be a function or "STR"')
        self._reader = RecordReader(path, compression, buffer_size)

    def read_record(self) -> bytes | None:
        return self._reader.read_record()

    def read_example(self) -> dict[str, Any] | None:
        example = self._reader.read_example(strings_as_tensors=True)
        for name in self._transforms.keys() & (example or {}).keys():
            example[name] = self._transforms[name](example[name])
        return example


def _text_of(value: Any) -> Any:
    if isinstance(value, list):
        return [_text_of(item) for item in value]
    return bytes(byte & 0xFF for byte in value.tolist()).decode()
