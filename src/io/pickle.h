// Python's pickle format, protocols 2 to 5, read without running anything that it names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "core/span.h"
#include "io/stream.h"

namespace rushlight::io {

// How deep containers may nest. Python's own pickler gives up sooner.
inline constexpr int kMaxPickleDepth = 1000;
// How many items a tuple may have once its shared parts are written out, as hashing it does.
inline constexpr int64_t kMaxTupleExpansion = int64_t{1} << 27;

// Makes the values that a pickle describes, and so decides what a pickle may do. It refuses by
// throwing. A value is whatever number the builder chooses to know it by.
class PickleBuilder {
 public:
  using Value = int64_t;
  using Values = Span<Value>;

  enum class Text : uint8_t {
    Utf8,
    Bytes,
    ByteArray,
    // A str of Python 2, whose encoding the file does not give.
    OldString,
    // Little-endian two's complement.
    LargeInteger,
  };
  enum class Container : uint8_t { Tuple, List, Dict, Set, FrozenSet };

  PickleBuilder() = default;
  PickleBuilder(const PickleBuilder&) = delete;
  PickleBuilder& operator=(const PickleBuilder&) = delete;
  virtual ~PickleBuilder() = default;

  virtual Value none() = 0;
  virtual Value boolean(bool value) = 0;
  virtual Value integer(int64_t value) = 0;
  virtual Value real(double value) = 0;
  virtual Value text(Text kind, std::string_view bytes) = 0;
  // Only tuples and frozen sets start with any items.
  virtual Value container(Container kind, Values items) = 0;
  // Adds to what the pickle takes for a List, a Set, or a Dict, whose keys and values alternate.
  virtual void extend(Container kind, Value target, Values items) = 0;

  virtual Value global(std::string_view module, std::string_view name) = 0;
  virtual Value call(Value callable, Value arguments) = 0;
  // An instance that has not been initialised.
  virtual Value create(Value type, Value arguments, std::optional<Value> keywords) = 0;
  virtual void set_state(Value target, Value state) = 0;
  // Something kept outside the pickle, such as a storage.
  virtual Value persistent(Value id) = 0;
};

struct Unpickled {
  PickleBuilder::Value value;
  // The offset that follows the pickle.
  int64_t end;
};

// Raises ErrorKind::Unpickling, with the offset, for a pickle that is malformed or past a limit.
Unpickled unpickle(const Source& source, int64_t offset, PickleBuilder& builder);

// The same pickle, with each global's module replaced by module_for(module, name).
std::string rename_modules(std::string_view pickle,
                           FunctionRef<std::string(std::string_view, std::string_view)> module_for);

}  // namespace rushlight::io
