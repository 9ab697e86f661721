// The width of a register tile, which all the loops that read packed panels must agree on.
#pragma once

// In vectors, for the target that is being compiled. A tile's sums take three quarters of the
// registers: 12 of 16, or 24 of 32.
#define RUSHLIGHT_TILE_VECTORS (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2)
