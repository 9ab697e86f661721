"""The parts of the tracer that eager code calls too."""

from rushlight.fx.experimental import symbolic_shapes as symbolic_shapes
