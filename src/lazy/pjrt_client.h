// A plugin behind OpenXLA's PJRT C API: its devices, buffers and compiled programs.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "export/stablehlo/program.h"
#include "lazy/backend.h"

struct PJRT_Api;
struct PJRT_Buffer;
struct PJRT_Client;
struct PJRT_Device;
struct PJRT_LoadedExecutable;

namespace rushlight::lazy::pjrt {

using ClientOptions =
    std::vector<std::pair<std::string, std::variant<bool, int64_t, double, std::string>>>;

class Client;

struct DeviceBuffer final : RefCounted {
  DeviceBuffer(const Client& client, PJRT_Buffer* handle) : client(client), handle(handle) {}
  ~DeviceBuffer() override;

  const Client& client;
  PJRT_Buffer* handle;
};

using Buffers = std::vector<Ref<DeviceBuffer>>;

// It serves any of its client's devices, and any thread may run it.
class CompiledProgram {
 public:
  // The code is StableHLO, as text or bytecode, or a serialized HloModuleProto.
  CompiledProgram(const Client& client, std::string code);
  CompiledProgram(const CompiledProgram&) = delete;
  CompiledProgram& operator=(const CompiledProgram&) = delete;
  ~CompiledProgram();

  // Returns when the device has finished.
  Buffers run(const Buffers& inputs, int device) const;
  // The shapes of the inputs and of the results, as the compiler reports them.
  std::pair<std::vector<stablehlo::Shape>, std::vector<stablehlo::Shape>> signature() const;

 private:
  const Client& client_;
  PJRT_LoadedExecutable* handle_ = nullptr;
  size_t result_count_ = 0;
};

// Plugins cannot be unloaded, so a client lives as long as the process.
class Client {
 public:
  // The same path and options give the same client.
  static const Client& of(const std::string& path, const ClientOptions& options);

  // Such as "cpu" or "cuda".
  const std::string& platform() const { return platform_; }
  std::string api_version() const;
  int device_count() const { return static_cast<int>(devices_.size()); }
  // Nothing if the plugin keeps no such figures.
  std::optional<MemoryInfo> memory_info(int device) const;

  Ref<DeviceBuffer> upload(const Tensor& values, int device) const;
  Tensor download(const DeviceBuffer& buffer, Ints sizes, DType dtype) const;

 private:
  friend class CompiledProgram;
  friend struct DeviceBuffer;

  Client(const std::string& path, const ClientOptions& options);
  PJRT_Device* device_at(int device) const;
  // Raises in a child of the process that made the client, as its threads do not survive a fork.
  const PJRT_Api& api() const;
  bool is_inherited() const;

  const PJRT_Api* api_ = nullptr;
  PJRT_Client* handle_ = nullptr;
  std::vector<PJRT_Device*> devices_;
  std::string platform_;
  int process_;
};

}  // namespace rushlight::lazy::pjrt
