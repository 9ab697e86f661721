// TFRecord files and their examples, for rushlight.utils.tfrecord.
#include <mutex>

#include "bindings/casters.h"
#include "bindings/io.h"
#include "io/example.h"
#include "io/tfrecord.h"

namespace rushlight::python {
namespace {

// Reading and writing may let other threads run, which must then wait their turn without the GIL.
std::unique_lock<std::mutex> take_turn(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) {
    const nb::gil_scoped_release released;
    lock.lock();
  }
  return lock;
}

struct Reader {
  io::RecordReader records;
  std::mutex mutex;
};

struct Writer {
  // Empty once it is closed.
  std::optional<io::RecordWriter> records;
  std::mutex mutex;
};

nb::object string_value(std::string_view text, bool as_tensor) {
  if (!as_tensor) return bytes_from(text);
  const Tensor bytes = allocate({std::ssize(text)}, {DType::Int8, Device()});
  text.copy(bytes.bytes(), text.size());
  return wrap(bytes);
}

nb::object feature_value(const io::Feature& feature, bool strings_as_tensors) {
  if (feature.numbers.defined()) return wrap(feature.numbers);
  if (feature.strings.size() == 1) return string_value(feature.strings[0], strings_as_tensors);
  nb::list values;
  for (const std::string_view text : feature.strings) {
    values.append(string_value(text, strings_as_tensors));
  }
  return values;
}

nb::dict example_from(std::string_view record, bool strings_as_tensors) {
  nb::dict example;
  for (const io::Feature& feature : io::parse_example(record)) {
    const nb::object name = owned(
        PyUnicode_DecodeUTF8(feature.name.data(), std::ssize(feature.name), "surrogateescape"));
    example[name] = feature_value(feature, strings_as_tensors);
  }
  return example;
}

nb::object read_example(Reader& self, bool strings_as_tensors) {
  const auto turn = take_turn(self.mutex);
  const std::optional<std::string_view> record = self.records.next();
  if (!record) return nb::none();
  try {
    return example_from(*record, strings_as_tensors);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Value) throw;
    fail("{} is not a tf.train.Example: {}", self.records.describe_place(), error.what());
  }
}

// Each value is a tensor or a list of bytes.
nb::bytes serialize_example(const nb::dict& example) {
  std::vector<io::Feature> features;
  for (const auto [name, value] : example) {
    io::Feature& feature = features.emplace_back();
    feature.name = text_of(name);
    if (is_tensor(value)) {
      feature.numbers = unwrap(value);
      continue;
    }
    for (const nb::handle text : nb::cast<nb::list>(value)) {
      feature.strings.push_back(view_of(nb::cast<nb::bytes>(text)));
    }
  }
  return bytes_from(io::serialize_example(features));
}

void bind_reader(nb::module_& module) {
  nb::class_<Reader>(module, "RecordReader")
      .def("__init__",
           [](Reader* self, const SourceObject& from, const std::string& name,
              std::optional<std::string_view> compression, int64_t buffer_size) {
             std::optional<io::Compression> stated;
             if (compression) stated = io::compression_named(*compression);
             new (self) Reader{io::RecordReader(from.source, name, stated, buffer_size), {}};
           })
      .def("read_record",
           [](Reader& self) -> nb::object {
             const auto turn = take_turn(self.mutex);
             const std::optional<std::string_view> record = self.records.next();
             if (!record) return nb::none();
             return bytes_from(*record);
           })
      .def("read_example", read_example, nb::arg("strings_as_tensors") = false)
      .def("skip", [](Reader& self, int64_t count) {
        const auto turn = take_turn(self.mutex);
        int64_t skipped = 0;
        while (skipped < count && self.records.skip()) ++skipped;
        return skipped;
      });
}

void bind_writer(nb::module_& module) {
  nb::class_<Writer>(module, "RecordWriter")
      .def("__init__",
           [](Writer* self, const nb::object& target, std::string_view compression) {
             const io::Compression chosen = io::compression_named(compression);
             new (self) Writer{io::RecordWriter(sink_for(target), chosen), {}};
           })
      .def("write",
           [](Writer& self, const nb::bytes& record) {
             const auto turn = take_turn(self.mutex);
             if (!self.records) fail<ErrorKind::Value>("the writer is closed");
             try {
               self.records->write(view_of(record));
             } catch (...) {
               // Part of a record may have been written, so the file must never be committed.
               self.records.reset();
               throw;
             }
           })
      .def("close", [](Writer& self, bool keep) {
        const auto turn = take_turn(self.mutex);
        std::optional<io::RecordWriter> records = std::exchange(self.records, std::nullopt);
        if (records && keep) records->finish();
      });
}

}  // namespace

void bind_records(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_records");
  bind_reader(module);
  bind_writer(module);
  module.def("parse_example",
             [](const nb::bytes& record) { return example_from(view_of(record), false); });
  module.def("serialize_example", serialize_example);
}

}  // namespace rushlight::python
