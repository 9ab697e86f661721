"""The build's version, and the accelerator toolkits that it was made with: none."""

from rushlight import __version__ as __version__

cuda: str | None = None
hip: str | None = None
xpu: str | None = None
debug = False
