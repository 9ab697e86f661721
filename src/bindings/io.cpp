// Files, archives and pickles, for rushlight.serialization.
#include "bindings/io.h"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cstring>

#include "bindings/casters.h"
#include "bindings/unpickle.h"
#include "io/zip.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;

// File objects get and give copies, which they may keep. Copies this small stay in the cache.
constexpr int64_t kCopyStep = 1 << 20;

// A seekable file object, from `start` on.
class ObjectSource final : public io::Source {
 public:
  ObjectSource(nb::object file, int64_t start, int64_t size)
      : Source(size), file_(std::move(file)), start_(start) {}

 private:
  void read_unchecked(int64_t offset, int64_t count, char* into) const override {
    file_.attr("seek")(start_ + offset);
    for (int64_t done = 0; done < count;) {
      const int64_t wanted = std::min(kCopyStep, count - done);
      const nb::bytes part(file_.attr("read")(wanted));
      const auto got = static_cast<int64_t>(part.size());
      check(got > 0 && got <= wanted, "the file gave {} bytes at offset {} when asked for {}", got,
            offset + done, wanted);
      std::memcpy(into + done, part.c_str(), got);
      done += got;
    }
  }

  nb::object file_;
  int64_t start_;
};

class ObjectSink final : public io::Sink {
 public:
  explicit ObjectSink(nb::object file) : file_(std::move(file)) {}

  void write(std::string_view bytes) override {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kCopyStep);
      // An unbuffered file may take only some, and a simple one may not say.
      const nb::object answer = file_.attr("write")(bytes_from(part));
      const size_t taken =
          nb::isinstance<nb::int_>(answer) ? nb::cast<size_t>(answer) : part.size();
      check<ErrorKind::OS>(taken > 0, "the file took none of {} bytes", part.size());
      bytes.remove_prefix(std::min(taken, part.size()));
    }
  }

  void commit() override {
    if (nb::hasattr(file_, "flush")) file_.attr("flush")();
  }

 private:
  nb::object file_;
};

// Of a bytes object or an UntypedStorage.
std::string_view contents_of(nb::handle part) {
  if (nb::isinstance<nb::bytes>(part)) return view_of(nb::borrow<nb::bytes>(part));
  const Storage& storage = *nb::cast<const StorageObject&>(part).storage;
  check(storage.data() || storage.nbytes() == 0, "a storage on the {} device has no bytes to save",
        storage.device());
  return {storage.data(), static_cast<size_t>(storage.nbytes())};
}

void write_archive(const nb::object& target, const nb::dict& records, bool with_checksums) {
  const std::unique_ptr<io::Sink> sink = sink_for(target);
  io::ZipWriter writer(*sink, with_checksums);
  for (const auto [name, contents] : records) writer.add(text_of(name), contents_of(contents));
  writer.finish();
  sink->commit();
}

void write_parts(const nb::object& target, const nb::list& parts) {
  const std::unique_ptr<io::Sink> sink = sink_for(target);
  for (const nb::handle part : parts) sink->write(contents_of(part));
  sink->commit();
}

StorageObject read_storage(const io::Source& source, int64_t offset, int64_t count) {
  source.check_range(offset, count);
  StorageObject read{make_ref<Storage>(count, Device())};
  source.read(offset, count, read.storage->data());
  return read;
}

// Unlike Tensor.set_, this never grows the storage.
Tensor tensor_on_stored(const StorageObject& on, DType dtype, const std::vector<int64_t>& sizes,
                        const std::vector<int64_t>& strides, int64_t offset) {
  // Only a storage that is part of another can start anywhere.
  const auto address =
      reinterpret_cast<uintptr_t>(on.storage->resizable() ? nullptr : on.storage->data());
  check(address % size_of(real_dtype(dtype)) == 0, "the storage is not aligned for {}", dtype);
  return tensor_on(on.storage, dtype, sizes, strides, offset);
}

void bind_source(nb::module_& module) {
  using Self = const SourceObject&;
  nb::class_<SourceObject>(module, "Source")
      .def_static("from_descriptor",
                  [](int descriptor) { return SourceObject{io::open_descriptor(descriptor)}; })
      .def_static(
          "from_object",
          [](nb::object file, int64_t start, int64_t size) {
            return SourceObject{std::make_shared<ObjectSource>(std::move(file), start, size)};
          })
      .def_prop_ro("size", [](Self self) { return self.source->size(); })
      .def("is_zip", [](Self self) { return io::starts_as_zip(*self.source); })
      .def("describe", [](Self self) { return io::describe_contents(*self.source); })
      .def("read", [](Self self, int64_t offset,
                      int64_t count) { return bytes_from(self.source->read(offset, count)); })
      .def("read_storage", [](Self self, int64_t offset,
                              int64_t count) { return read_storage(*self.source, offset, count); })
      .def("map",
           [](Self self, int64_t count, bool shared) {
             self.source->check_range(0, count);
             const std::shared_ptr<char> mapped = self.source->map(shared);
             check<ErrorKind::Value>(mapped != nullptr,
                                     "only a regular file can be mapped into memory");
             return StorageObject{make_ref<Storage>(mapped.get(), count, mapped)};
           })
      .def("unpickle", [](Self self, int64_t offset, nb::handle policy) {
        return unpickle(*self.source, offset, policy);
      });
}

void bind_archive(nb::module_& module) {
  using Self = const io::ZipReader&;
  nb::class_<io::ZipReader>(module, "ZipReader")
      .def("__init__", [](io::ZipReader* self,
                          const SourceObject& from) { new (self) io::ZipReader(from.source); })
      .def("names",
           [](Self self) {
             nb::list names;
             for (const auto& entry : self.records()) names.append(bytes_from(entry.first));
             return names;
           })
      .def("size_of",
           [](Self self, const nb::bytes& name) { return self.record(view_of(name)).size; })
      .def("read",
           [](Self self, const nb::bytes& name) { return bytes_from(self.read(view_of(name))); })
      .def("read_storage",
           [](Self self, const nb::bytes& name) {
             return StorageObject{self.read_storage(view_of(name))};
           })
      .def("map_records", &io::ZipReader::map_records, "shared"_a);
  module.def("write_archive", write_archive);
}

}  // namespace

std::unique_ptr<io::Sink> sink_for(const nb::object& target) {
  if (nb::isinstance<nb::bytes>(target))
    return io::replace_file(std::string(view_of(nb::bytes(target))));
  return std::make_unique<ObjectSink>(target);
}

void bind_io(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_io");
  bind_source(module);
  bind_archive(module);
  nb::class_<io::Allowance>(module, "Allowance")
      .def(nb::init<>())
      .def("earn", &io::Allowance::earn)
      .def("spend", &io::Allowance::spend)
      .def("spend_on", spend_on, "value"_a.none());
  module.def("check_stored_rank", io::check_stored_rank);
  module.def("write_parts", write_parts);
  module.def("unpickle", [](const nb::bytes& pickle, nb::handle policy) {
    return unpickle(*io::open_memory(view_of(pickle)), 0, policy).first;
  });
  module.def("rename_modules", [](const nb::bytes& pickle, const nb::callable& module_for) {
    return bytes_from(
        io::rename_modules(view_of(pickle), [&](std::string_view old, std::string_view name) {
          return nb::cast<std::string>(module_for(old, name));
        }));
  });
  module.def("storage_to_bytes",
             [](nb::handle storage) { return bytes_from(contents_of(storage)); });
  module.def("storage_from_bytes", [](const nb::bytes& bytes) {
    return read_storage(*io::open_memory(view_of(bytes)), 0, static_cast<int64_t>(bytes.size()));
  });
  module.def("tensor_on", tensor_on_stored);
}

}  // namespace rushlight::python
