// The register tiles of int8 products: one loop, over each processor's multiplying instruction.
//
// Every tile is exact for all values. That rules out AVX2's vpmaddubsw, whose sums saturate.
#pragma once

#include <cstdint>
#include <vector>

#include "core/span.h"
#include "kernels/matrix.h"

namespace rushlight::kernels::int8 {

inline constexpr int64_t kTileRows = 6;

// How a tile wants the activations, which arrive as uint8.
enum class Element : uint8_t { UInt8, Int8Less128, Int16 };

// sums[i][j] = the sum over runs r and k < length of a[rows[i] + runs[r] + k] * b[r][k][j],
// modulo 2^32.
struct Tile {
  const void* a;
  // At most kTileRows.
  Span<int64_t> rows;
  Span<int64_t> runs;
  // A multiple of the kernel's group.
  int64_t length;
  // As (run, length / group, width, group).
  const int8_t* b;
  // Rows of the kernel's width.
  int32_t* sums;
};

struct TileKernel {
  const char* name;
  Element element;
  // How many products one lane adds at a time.
  int64_t group;
  int64_t width;
  void (*multiply)(const Tile& tile);
};

// The best for the active target. One that needs a rare instruction must first pass `is_exact`.
const TileKernel& tile_kernel();
// All that this processor can run, best first.
std::vector<const TileKernel*> supported_tile_kernels();
// Whether it agrees with a plain loop, on values that include the extremes.
bool is_exact(const TileKernel& kernel);

// Unit describes an instruction. Its Sums, Weights and Inputs each hold one vector, and are passed
// by reference, so the loop is right even where it is not inlined.
template <class Unit, int kRows>
void multiply_rows(const Tile& tile) {
  constexpr int64_t kVectors = Unit::kVectors;
  typename Unit::Sums sums[kRows][kVectors];
  const typename Unit::Input* rows[kRows];
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
    rows[i] = static_cast<const typename Unit::Input*>(tile.a) + tile.rows[i];
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) Unit::clear(sums[i][v]);
  }
  const int8_t* b = tile.b;
  for (const int64_t run : tile.runs) {
    for (int64_t k = run, end = run + tile.length; k < end; k += Unit::kGroup) {
      typename Unit::Weights weights[kVectors];
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v, b += Unit::kLanes * Unit::kGroup) {
        Unit::load(weights[v], b);
      }
      RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
        typename Unit::Inputs inputs;
        Unit::broadcast(inputs, rows[i] + k);
        RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
          Unit::add_products(sums[i][v], inputs, weights[v]);
        }
      }
    }
  }
  int32_t* out = tile.sums;
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v, out += Unit::kLanes) {
      Unit::store(sums[i][v], out);
    }
  }
}

template <class Unit, int kRows = kTileRows>
void multiply_tile(const Tile& tile) {
  if (tile.rows.size() == kRows) return multiply_rows<Unit, kRows>(tile);
  if constexpr (kRows > 1) multiply_tile<Unit, kRows - 1>(tile);
}

template <class Unit>
constexpr TileKernel kernel_of(const char* name, void (*multiply)(const Tile&)) {
  return {name, Unit::kElement, Unit::kGroup, Unit::kLanes * Unit::kVectors, multiply};
}

// Any such instruction in plain C++: the portable tile, and a stand-in for tests.
template <class Shape>
struct PlainUnit : Shape {
  using Input = typename Shape::Input;
  using Sums = uint32_t[Shape::kLanes];
  using Weights = const int8_t*;
  using Inputs = const Input*;

  static void clear(Sums& sums) {
    for (uint32_t& sum : sums) sum = 0;
  }
  static void load(Weights& weights, const int8_t* from) { weights = from; }
  static void broadcast(Inputs& inputs, const Input* from) { inputs = from; }
  static void add_products(Sums& sums, Inputs inputs, Weights weights) {
    for (int64_t j = 0; j < Shape::kLanes; ++j) {
      for (int64_t k = 0; k < Shape::kGroup; ++k) {
        sums[j] += inputs[k] * weights[j * Shape::kGroup + k];
      }
    }
  }
  static void store(const Sums& sums, int32_t* to) {
    for (int64_t j = 0; j < Shape::kLanes; ++j) to[j] = static_cast<int32_t>(sums[j]);
  }
};

// That of vpdpbusd: four products of a uint8 and an int8 in each of 16 lanes.
struct VnniShape {
  using Input = uint8_t;
  static constexpr Element kElement = Element::UInt8;
  static constexpr int64_t kGroup = 4, kLanes = 16, kVectors = 4;
};

}  // namespace rushlight::kernels::int8
