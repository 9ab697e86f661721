"""Downloads of pretrained weights, kept in the folder that PyTorch uses."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import uuid
from typing import Any
from urllib.parse import urlparse

import rushlight
from rushlight._missing import missing_names as _missing_names

# The start of a file's SHA-256, as names like resnet18-f37072fd.pth carry it.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_CHUNK_BYTES = 1 << 17
_TIMEOUT_SECONDS = 300
_chosen_folder: str | None = None


class _SilentProgress:
    """Takes tqdm's place where that is not installed."""

    def __init__(self, *args: object, **options: object) -> None:
        self.n = 0

    def update(self, n: int = 1) -> None:
        self.n += n

    def __enter__(self) -> _SilentProgress:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is no bar to close."""


def tqdm(*args: Any, **options: Any) -> Any:
    try:
        from tqdm import tqdm as progress  # type: ignore[import-untyped]
    except ImportError:
        progress = _SilentProgress
    return progress(*args, **options)


def _get_torch_home() -> str:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", default))


def get_dir() -> str:
    return _chosen_folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    global _chosen_folder
    _chosen_folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """`dst` appears only when the download is whole and its hash is right."""
    from urllib.request import Request, urlopen

    dst = os.path.expanduser(dst)
    partial = f"{dst}.{uuid.uuid4().hex}.partial"
    digest = hashlib.sha256()
    request = Request(url, headers={"User-Agent": "rushlight"})
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response, open(partial, "xb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(total=size or None, disable=not progress, unit="B", unit_scale=True) as bar:
                while chunk := response.read(_CHUNK_BYTES):
                    file.write(chunk)
                    digest.update(chunk)
                    bar.update(len(chunk))
            if file.tell() < size:
                raise OSError(f"the download of {url} ended after {file.tell()} of {size} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"invalid hash for {url}: expected {hash_prefix}..., got {digest.hexdigest()}"
            )
        os.replace(partial, dst)
    finally:
        if os.path.exists(partial):
            os.remove(partial)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Unlike PyTorch's, it runs no code from the file unless `weights_only=False` is passed."""
    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    name = file_name or os.path.basename(urlparse(url).path)
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        match = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, match[1] if match else None, progress)
    return rushlight.load(path, map_location=map_location, weights_only=weights_only)


__getattr__ = _missing_names(__name__)
