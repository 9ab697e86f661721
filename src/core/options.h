// Where a tensor lives and how its elements are laid out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/dtype.h"

namespace rushlight {

// Only CPU and Meta hold tensors. Programs and checkpoints may still name the others.
enum class DeviceType : uint8_t { CPU, Meta, CUDA, MPS, XPU, XLA, Lazy };

struct Device {
  DeviceType type = DeviceType::CPU;
  int8_t index = -1;

  constexpr Device() = default;
  constexpr Device(DeviceType type, int8_t index = -1) : type(type), index(index) {}
  // From "cpu" or "cuda:1".
  static Device parse(std::string_view text);

  bool operator==(const Device&) const = default;
};

// For this thread.
Device default_device();
void set_default_device(Device device);

enum class Layout : uint8_t { Strided, SparseCoo, SparseCsr, SparseCsc, SparseBsr, SparseBsc };
inline constexpr int kLayoutCount = 6;

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
inline constexpr int kMemoryFormatCount = 4;

// What a constructor is asked for. Each field left out takes the constructor's default.
struct Options {
  std::optional<DType> dtype;
  std::optional<Layout> layout;
  std::optional<Device> device;
  std::optional<bool> pin_memory;

  Options() = default;
  Options(DType dtype) : dtype(dtype) {}
  Options(DType dtype, Device device) : dtype(dtype), device(device) {}

  Options with(DType other) const {
    Options changed = *this;
    changed.dtype = other;
    return changed;
  }
  Options or_else(const Options& fallback) const;
};

std::string_view name_of(DeviceType type);
std::string_view name_of(Layout layout);
std::string_view name_of(MemoryFormat format);
std::string to_text(Device device);
std::string to_text(Layout layout);
std::string to_text(MemoryFormat format);

}  // namespace rushlight
