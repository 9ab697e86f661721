#include "lazy/pjrt_client.h"

#include <dlfcn.h>
#include <pjrt/pjrt_c_api.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <map>
#include <mutex>

#include "io/protobuf.h"
#include "ops/walk.h"

// The arguments of a PJRT function, zeroed but for their size.
#define RUSHLIGHT_PJRT_ARGS(name, function) \
  PJRT_##function##_Args name{};            \
  (name).struct_size = PJRT_##function##_Args_STRUCT_SIZE

namespace rushlight::lazy::pjrt {
namespace {

using io::protobuf::Field;
using io::protobuf::Reader;
using io::protobuf::WireType;
using io::protobuf::Writer;
using stablehlo::Shape;

// The newest function that is called here came with this minor version or before.
constexpr int kLeastMinorVersion = 40;

// For each DType, PJRT's name for it and that of XLA's PrimitiveType.
constexpr std::array<std::pair<PJRT_Buffer_Type, uint64_t>, kDTypeCount> kTypes{{
    {PJRT_Buffer_Type_PRED, 1},
    {PJRT_Buffer_Type_U8, 6},
    {PJRT_Buffer_Type_S8, 2},
    {PJRT_Buffer_Type_S16, 3},
    {PJRT_Buffer_Type_S32, 4},
    {PJRT_Buffer_Type_S64, 5},
    {PJRT_Buffer_Type_F16, 10},
    {PJRT_Buffer_Type_BF16, 16},
    {PJRT_Buffer_Type_F32, 11},
    {PJRT_Buffer_Type_F64, 12},
    {PJRT_Buffer_Type_C64, 15},
    {PJRT_Buffer_Type_C128, 18},
}};
constexpr uint64_t kTupleType = 13;

// Frees the error, and gives its message.
std::string consume(const PJRT_Api& api, PJRT_Error* error) {
  if (!error) return {};
  RUSHLIGHT_PJRT_ARGS(message, Error_Message);
  message.error = error;
  api.PJRT_Error_Message(&message);
  std::string text(message.message, message.message_size);
  RUSHLIGHT_PJRT_ARGS(destroy, Error_Destroy);
  destroy.error = error;
  api.PJRT_Error_Destroy(&destroy);
  return text;
}

void expect(const PJRT_Api& api, PJRT_Error* error, const char* action) {
  if (!error) return;
  const std::string message = consume(api, error);
  if (message.find("Out of memory") != std::string::npos) {
    fail<ErrorKind::OutOfMemory>("the PJRT plugin could not {}: {}", action, message);
  }
  fail("the PJRT plugin could not {}: {}", action, message);
}

void await(const PJRT_Api& api, PJRT_Event* event, const char* action) {
  RUSHLIGHT_PJRT_ARGS(wait, Event_Await);
  wait.event = event;
  PJRT_Error* error = api.PJRT_Event_Await(&wait);
  RUSHLIGHT_PJRT_ARGS(destroy, Event_Destroy);
  destroy.event = event;
  consume(api, api.PJRT_Event_Destroy(&destroy));
  expect(api, error, action);
}

const PJRT_Api& load_plugin(const std::string& path) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail<ErrorKind::OS>("cannot load the PJRT plugin: {}", ::dlerror());
  auto* get_api = reinterpret_cast<const PJRT_Api* (*)()>(::dlsym(library, "GetPjrtApi"));
  check<ErrorKind::OS>(get_api, "{} is not a PJRT plugin: it has no GetPjrtApi", path);
  const PJRT_Api& api = *get_api();
  const PJRT_Api_Version& version = api.pjrt_api_version;
  check(version.major_version == PJRT_API_MAJOR && version.minor_version >= kLeastMinorVersion,
        "the plugin {} has version {}.{} of the PJRT API, but {}.{} or a later {}.x is needed",
        path, version.major_version, version.minor_version, PJRT_API_MAJOR, kLeastMinorVersion,
        PJRT_API_MAJOR);
  RUSHLIGHT_PJRT_ARGS(initialize, Plugin_Initialize);
  expect(api, api.PJRT_Plugin_Initialize(&initialize), "start");
  return api;
}

// It borrows from the option.
PJRT_NamedValue named_value(const ClientOptions::value_type& option) {
  PJRT_NamedValue named{};
  named.struct_size = PJRT_NamedValue_STRUCT_SIZE;
  named.name = option.first.data();
  named.name_size = option.first.size();
  named.value_size = 1;
  if (const auto* text = std::get_if<std::string>(&option.second)) {
    named.type = PJRT_NamedValue_kString;
    named.string_value = text->data();
    named.value_size = text->size();
  } else if (const auto* integer = std::get_if<int64_t>(&option.second)) {
    named.type = PJRT_NamedValue_kInt64;
    named.int64_value = *integer;
  } else if (const auto* real = std::get_if<double>(&option.second)) {
    named.type = PJRT_NamedValue_kFloat;
    named.float_value = static_cast<float>(*real);
  } else {
    named.type = PJRT_NamedValue_kBool;
    named.bool_value = std::get<bool>(option.second);
  }
  return named;
}

// A CompileOptionsProto for one replica that may run on any device. Left to itself, XLA would skip
// the rounding of a conversion to a half type and back, and lose NaNs in a maximum.
std::string compile_options() {
  constexpr uint32_t kBuildOptions = 3, kIsPortable = 4, kOverrides = 7;
  constexpr uint32_t kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5;
  constexpr uint32_t kKey = 1, kValue = 2, kBoolField = 2;
  Writer options;
  options.message(
      kBuildOptions,
      Writer().integer(kDeviceOrdinal, -1).integer(kReplicas, 1).integer(kPartitions, 1));
  options.integer(kIsPortable, 1);
  for (const char* flag : {"xla_allow_excess_precision", "xla_cpu_enable_fast_min_max",
                           "xla_gpu_enable_fast_min_max"}) {
    options.message(kOverrides,
                    Writer().bytes(kKey, flag).message(kValue, Writer().integer(kBoolField, 0)));
  }
  return options.data();
}

// Text has no control characters, and a protocol buffer is full of them.
bool is_mlir(std::string_view code) {
  const auto is_control = [](unsigned char c) { return c < ' ' && !std::isspace(c); };
  return code.starts_with("ML\xefR") || std::ranges::none_of(code.substr(0, 4096), is_control);
}

std::vector<std::string_view> fields_of(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  for (Reader reader(message); !reader.at_end();) {
    if (const Field field = reader.next(); field.is(number, WireType::Bytes))
      found.push_back(field.bytes);
  }
  return found;
}

// From a ShapeProto. Only a result may be a tuple, and only of arrays.
void add_shapes(std::string_view message, bool may_be_tuple, std::vector<Shape>& shapes) {
  constexpr uint32_t kElementType = 2, kDimensions = 3, kTupleShapes = 4;
  uint64_t type = 0;
  for (Reader reader(message); !reader.at_end();) {
    if (const Field field = reader.next(); field.number == kElementType) type = field.integer;
  }
  if (type == kTupleType && may_be_tuple) {
    for (const std::string_view item : fields_of(message, kTupleShapes))
      add_shapes(item, false, shapes);
    return;
  }
  const auto* found = std::ranges::find(kTypes, type, &decltype(kTypes)::value_type::second);
  check<ErrorKind::NotImplemented>(
      found != kTypes.end(), "the module takes or gives XLA's type {}, which no tensor has", type);
  shapes.push_back({{}, static_cast<DType>(found - kTypes.begin())});
  for (const std::string_view packed : fields_of(message, kDimensions)) {
    for (Reader reader(packed); !reader.at_end();) {
      shapes.back().sizes.push_back(static_cast<int64_t>(reader.varint()));
    }
  }
}

std::shared_ptr<PJRT_Executable> executable_of(const PJRT_Api& api, PJRT_LoadedExecutable* loaded) {
  RUSHLIGHT_PJRT_ARGS(get, LoadedExecutable_GetExecutable);
  get.loaded_executable = loaded;
  expect(api, api.PJRT_LoadedExecutable_GetExecutable(&get), "describe a program");
  return {get.executable, [&api](PJRT_Executable* executable) {
            RUSHLIGHT_PJRT_ARGS(destroy, Executable_Destroy);
            destroy.executable = executable;
            consume(api, api.PJRT_Executable_Destroy(&destroy));
          }};
}

}  // namespace

DeviceBuffer::~DeviceBuffer() {
  if (client.is_inherited()) return;
  RUSHLIGHT_PJRT_ARGS(destroy, Buffer_Destroy);
  destroy.buffer = handle;
  consume(*client.api_, client.api_->PJRT_Buffer_Destroy(&destroy));
}

CompiledProgram::CompiledProgram(const Client& client, std::string code) : client_(client) {
  const PJRT_Api& api = client.api();
  const std::string_view format = is_mlir(code) ? "mlir" : "hlo";
  const PJRT_Program program{
      PJRT_Program_STRUCT_SIZE, nullptr, code.data(), code.size(), format.data(), format.size()};
  const std::string options = compile_options();
  RUSHLIGHT_PJRT_ARGS(compile, Client_Compile);
  compile.client = client.handle_;
  compile.program = &program;
  compile.compile_options = options.data();
  compile.compile_options_size = options.size();
  expect(api, api.PJRT_Client_Compile(&compile), "compile a program");
  handle_ = compile.executable;
  const auto executable = executable_of(api, handle_);
  RUSHLIGHT_PJRT_ARGS(count, Executable_NumOutputs);
  count.executable = executable.get();
  expect(api, api.PJRT_Executable_NumOutputs(&count), "describe a program");
  result_count_ = count.num_outputs;
}

CompiledProgram::~CompiledProgram() {
  if (client_.is_inherited()) return;
  RUSHLIGHT_PJRT_ARGS(destroy, LoadedExecutable_Destroy);
  destroy.executable = handle_;
  consume(*client_.api_, client_.api_->PJRT_LoadedExecutable_Destroy(&destroy));
}

Buffers CompiledProgram::run(const Buffers& inputs, int device) const {
  const PJRT_Api& api = client_.api();
  std::vector<PJRT_Buffer*> arguments;
  // A module may ask for its inputs' memory, but their tensors are still alive.
  std::vector<int64_t> kept;
  for (const Ref<DeviceBuffer>& input : inputs) {
    check(&input->client == &client_, "a tensor belongs to another PJRT plugin");
    kept.push_back(std::ssize(arguments));
    arguments.push_back(input->handle);
  }
  PJRT_ExecuteOptions options{};
  options.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  options.non_donatable_input_indices = kept.data();
  options.num_non_donatable_input_indices = kept.size();
  std::vector<PJRT_Buffer*> handles(result_count_);
  PJRT_Buffer* const* argument_list = arguments.data();
  PJRT_Buffer** result_list = handles.data();
  PJRT_Event* done = nullptr;
  RUSHLIGHT_PJRT_ARGS(execute, LoadedExecutable_Execute);
  execute.executable = handle_;
  execute.options = &options;
  execute.argument_lists = &argument_list;
  execute.num_devices = 1;
  execute.num_args = arguments.size();
  execute.output_lists = &result_list;
  execute.device_complete_events = &done;
  execute.execute_device = client_.device_at(device);
  expect(api, api.PJRT_LoadedExecutable_Execute(&execute), "run a program");
  Buffers results;
  results.reserve(handles.size());
  for (PJRT_Buffer* handle : handles) results.push_back(make_ref<DeviceBuffer>(client_, handle));
  await(api, done, "run a program");
  return results;
}

std::pair<std::vector<Shape>, std::vector<Shape>> CompiledProgram::signature() const {
  // Of HloModuleProtoWithConfig, HloModuleProto and ProgramShapeProto.
  constexpr uint32_t kModule = 1, kProgramShape = 4, kParameters = 1, kResult = 2;
  const PJRT_Api& api = client_.api();
  const auto executable = executable_of(api, handle_);
  PJRT_Program program{};
  program.struct_size = PJRT_Program_STRUCT_SIZE;
  RUSHLIGHT_PJRT_ARGS(get, Executable_OptimizedProgram);
  get.executable = executable.get();
  get.program = &program;
  // The first call gives the size.
  expect(api, api.PJRT_Executable_OptimizedProgram(&get), "describe a program");
  std::string code(program.code_size, '\0');
  program.code = code.data();
  expect(api, api.PJRT_Executable_OptimizedProgram(&get), "describe a program");
  const std::string_view format(program.format, program.format_size);
  check<ErrorKind::NotImplemented>(format.starts_with("hlo"),
                                   "the plugin describes its programs as {}", format);
  const std::string_view module = format == "hlo" ? code : fields_of(code, kModule).at(0);
  const std::string_view shape = fields_of(module, kProgramShape).at(0);
  std::pair<std::vector<Shape>, std::vector<Shape>> shapes;
  for (const std::string_view input : fields_of(shape, kParameters))
    add_shapes(input, false, shapes.first);
  add_shapes(fields_of(shape, kResult).at(0), true, shapes.second);
  return shapes;
}

const Client& Client::of(const std::string& path, const ClientOptions& options) {
  static std::mutex mutex;
  static auto& clients = *new std::map<std::pair<std::string, ClientOptions>, const Client*>;
  const std::lock_guard lock(mutex);
  const Client*& client = clients[{path, options}];
  if (!client) client = new Client(path, options);
  return *client;
}

Client::Client(const std::string& path, const ClientOptions& options)
    : api_(&load_plugin(path)), process_(::getpid()) {
  std::vector<PJRT_NamedValue> values;
  values.reserve(options.size());
  for (const auto& option : options) values.push_back(named_value(option));
  RUSHLIGHT_PJRT_ARGS(create, Client_Create);
  create.create_options = values.data();
  create.num_options = values.size();
  expect(*api_, api_->PJRT_Client_Create(&create), "make a client");
  handle_ = create.client;
  RUSHLIGHT_PJRT_ARGS(name, Client_PlatformName);
  name.client = handle_;
  expect(*api_, api_->PJRT_Client_PlatformName(&name), "name its platform");
  platform_.assign(name.platform_name, name.platform_name_size);
  RUSHLIGHT_PJRT_ARGS(list, Client_AddressableDevices);
  list.client = handle_;
  expect(*api_, api_->PJRT_Client_AddressableDevices(&list), "list its devices");
  devices_.assign(list.addressable_devices,
                  list.addressable_devices + list.num_addressable_devices);
  check(!devices_.empty(), "the PJRT plugin {} found no device", path);
}

bool Client::is_inherited() const { return process_ != ::getpid(); }

const PJRT_Api& Client::api() const {
  check(!is_inherited(),
        "a PJRT plugin cannot be used after a fork: start the process with 'spawn'");
  return *api_;
}

std::string Client::api_version() const {
  return format_text("{}.{}", api_->pjrt_api_version.major_version,
                     api_->pjrt_api_version.minor_version);
}

PJRT_Device* Client::device_at(int device) const {
  check(device >= 0 && device < device_count(), "the PJRT plugin has no device {}: it has {}",
        device, device_count());
  return devices_[device];
}

std::optional<MemoryInfo> Client::memory_info(int device) const {
  RUSHLIGHT_PJRT_ARGS(stats, Device_MemoryStats);
  stats.device = device_at(device);
  PJRT_Error* error = api().PJRT_Device_MemoryStats(&stats);
  consume(api(), error);
  if (error || !stats.bytes_limit_is_set) return std::nullopt;
  return MemoryInfo{stats.bytes_limit - stats.bytes_in_use, stats.bytes_limit};
}

Ref<DeviceBuffer> Client::upload(const Tensor& values, int device) const {
  const Tensor rows = packed(values);
  RUSHLIGHT_PJRT_ARGS(copy, Client_BufferFromHostBuffer);
  copy.client = handle_;
  copy.data = rows.bytes();
  copy.type = kTypes[static_cast<int>(rows.dtype())].first;
  copy.dims = rows.sizes().data();
  copy.num_dims = rows.dim();
  copy.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  copy.device = device_at(device);
  expect(api(), api().PJRT_Client_BufferFromHostBuffer(&copy), "take a tensor");
  Ref<DeviceBuffer> buffer = make_ref<DeviceBuffer>(*this, copy.buffer);
  await(api(), copy.done_with_host_buffer, "take a tensor");
  return buffer;
}

Tensor Client::download(const DeviceBuffer& buffer, Ints sizes, DType dtype) const {
  Tensor values = allocate(sizes, {dtype, Device()});
  if (values.numel() == 0) return values;
  RUSHLIGHT_PJRT_ARGS(shape, Buffer_Dimensions);
  shape.buffer = buffer.handle;
  expect(api(), api().PJRT_Buffer_Dimensions(&shape), "give a tensor back");
  Dims innermost_first = all_dims(static_cast<int64_t>(shape.num_dims));
  std::reverse(innermost_first.begin(), innermost_first.end());
  PJRT_Buffer_MemoryLayout layout{};
  layout.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE;
  layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  layout.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
  layout.tiled.minor_to_major = innermost_first.data();
  layout.tiled.minor_to_major_size = innermost_first.size();
  RUSHLIGHT_PJRT_ARGS(copy, Buffer_ToHostBuffer);
  copy.src = buffer.handle;
  copy.host_layout = &layout;
  copy.dst = values.bytes();
  copy.dst_size = values.numel() * values.itemsize();
  expect(api(), api().PJRT_Buffer_ToHostBuffer(&copy), "give a tensor back");
  await(api(), copy.event, "give a tensor back");
  return values;
}

}  // namespace rushlight::lazy::pjrt
