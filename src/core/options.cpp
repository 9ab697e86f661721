#include "core/options.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace rushlight {
namespace {

constexpr std::array<std::string_view, 7> kDeviceNames{"cpu", "meta", "cuda", "mps",
                                                       "xpu", "xla",  "lazy"};
constinit thread_local Device current_default;

}  // namespace

Device Device::parse(std::string_view text) {
  const size_t colon = text.find(':');
  const auto* name = std::ranges::find(kDeviceNames, text.substr(0, colon));
  check(name != kDeviceNames.end(), "'{}' is no device: expected cpu, meta or a name like cuda:0",
        text);
  Device device(static_cast<DeviceType>(name - kDeviceNames.begin()));
  if (colon != std::string_view::npos) {
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + colon + 1, end, device.index);
    check(parsed.ec == std::errc() && parsed.ptr == end && device.index >= 0,
          "'{}' is no device: its index must be a number from 0 to 127", text);
  }
  return device;
}

Device default_device() { return current_default; }
void set_default_device(Device device) { current_default = device; }

Options Options::or_else(const Options& fallback) const {
  Options merged = *this;
  if (!dtype) merged.dtype = fallback.dtype;
  if (!layout) merged.layout = fallback.layout;
  if (!device) merged.device = fallback.device;
  return merged;
}

std::string_view name_of(DeviceType type) { return kDeviceNames[static_cast<int>(type)]; }

std::string_view name_of(Layout layout) {
  constexpr std::array<std::string_view, kLayoutCount> kNames{
      "strided", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"};
  return kNames[static_cast<int>(layout)];
}

std::string_view name_of(MemoryFormat format) {
  constexpr std::array<std::string_view, kMemoryFormatCount> kNames{
      "contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
  return kNames[static_cast<int>(format)];
}

std::string to_text(Device device) {
  if (device.index < 0) return std::string(name_of(device.type));
  return format_text("{}:{}", name_of(device.type), device.index);
}

std::string to_text(Layout layout) { return format_text("torch.{}", name_of(layout)); }
std::string to_text(MemoryFormat format) { return format_text("torch.{}", name_of(format)); }

}  // namespace rushlight
