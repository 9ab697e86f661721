#include "distributed/signature.h"

#include <algorithm>
#include <cstring>

namespace rushlight::distributed {

static_assert(std::has_unique_object_representations_v<Signature>);

Signature::Signature(std::string_view kind) { kind.copy(kind_.data(), kind_.size() - 1); }

Signature& Signature::of(DType dtype, Ints sizes) {
  constexpr uint64_t kPrime = 0x100000001b3;
  dtype_ = dtype;
  extent_ = Shape;
  dim_ = static_cast<int32_t>(sizes.size());
  std::copy_n(sizes.begin(), std::min(dim_, kSizesShown), sizes_.begin());
  uint64_t numel = 1;
  for (const int64_t size : sizes) {
    hash_of_sizes_ = (hash_of_sizes_ ^ size) * kPrime;
    numel *= size;
  }
  numel_ = static_cast<int64_t>(numel);
  return *this;
}

Signature& Signature::of(DType dtype) {
  dtype_ = dtype;
  extent_ = OnlyDType;
  return *this;
}

Signature& Signature::of_parts(DType dtype, Ints lengths) {
  of(dtype, lengths).extent_ = Parts;
  return *this;
}

Signature& Signature::with(ReduceOp op) {
  reduces_ = true;
  op_ = op;
  return *this;
}

Signature& Signature::rooted_at(int process) {
  root_ = process;
  return *this;
}

int Signature::compare(const Signature& other) const {
  return std::memcmp(this, &other, sizeof(Signature));
}

std::string to_text(const Signature& signature) {
  std::string text(signature.kind());
  if (signature.reduces_) text += format_text("({})", name_of(signature.op_));
  if (signature.extent_ != Signature::Nothing) text += format_text(" of {}", signature.dtype_);
  if (signature.extent_ >= Signature::Shape) {
    const Ints shown(signature.sizes_.data(), std::min(signature.dim_, Signature::kSizesShown));
    text += format_text(signature.extent_ == Signature::Parts ? " in parts of {}" : " {}", shown);
    if (signature.dim_ > shown.size()) text.insert(text.size() - 1, ", ...");
  }
  if (signature.root_ >= 0) text += format_text(" with root {}", signature.root_);
  return text;
}

}  // namespace rushlight::distributed
