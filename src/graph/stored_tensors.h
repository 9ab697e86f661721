// How an archive holds tensors: an entry for each, and a record for each storage.
#pragma once

#include <map>
#include <unordered_map>

#include "graph/datum.h"
#include "io/limits.h"
#include "io/zip.h"

namespace rushlight::graph {

// Raises unless the entry has that many.
const Data& fields_of(const Datum& entry, size_t count);

class TensorWriter {
 public:
  explicit TensorWriter(io::ZipWriter& zip) : zip_(zip) {}

  // A tuple that starts with the entry's kind. Tensors in it become entries of their own.
  Datum entry_for(const Tensor& tensor);

 private:
  int64_t number_of(const Ref<Storage>& storage);

  io::ZipWriter& zip_;
  std::unordered_map<const Storage*, int64_t> numbers_;
  std::vector<Ref<Storage>> kept_;
};

class TensorReader {
 public:
  TensorReader(const io::ZipReader& zip, std::string folder)
      : zip_(zip), folder_(std::move(folder)) {}

  Tensor tensor_from(const Datum& entry);

 private:
  const io::ZipReader& zip_;
  std::string folder_;
  std::map<int64_t, Ref<Storage>> storages_;
  io::Allowance allowance_;
};

}  // namespace rushlight::graph
