"""The functions of the top level whose Python signature differs from their operator's.

Each module here lists its functions in `__all__`, and those that are methods too in `METHODS`.
"""

# ruff: noqa: F403, I001
import sys

from rushlight._tensor import add_methods
from rushlight.functional.constructors import *
from rushlight.functional.sparse import *
from rushlight.functional.factorizations import *
from rushlight.functional.distances import *
from rushlight.functional.foreach import *
from rushlight.functional.products import *
from rushlight.functional.reductions import *
from rushlight.functional.shapes import *
from rushlight.overrides import make_overridable

make_overridable(__name__)
_AREAS = [module for name, module in sys.modules.items() if name.startswith(f"{__name__}.")]
__all__ = [name for area in _AREAS for name in area.__all__]
add_methods({name: vars(area)[name] for area in _AREAS for name in vars(area).get("METHODS", ())})
