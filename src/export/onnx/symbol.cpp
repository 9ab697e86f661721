#include "export/onnx/symbol.h"

#include <algorithm>

#include "export/onnx/quantized.h"
#include "graph/containers.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;

Datum assembled(const Content& container, FunctionRef<Datum(const Content&)> item_value) {
  if (container.example.is(DatumKind::Object)) return container.example;
  Data items;
  for (const SymbolPtr& item : container.items) items.push_back(item_value(*item));
  if (container.example.is(DatumKind::List)) return Datum::list(std::move(items));
  if (container.example.is(DatumKind::Tuple)) return Datum::tuple(std::move(items));
  auto dict = make_ref<graph::Dict>();
  for (size_t i = 0; i < items.size(); ++i) dict->set(container.keys[i], items[i]);
  return dict;
}

}  // namespace

Datum example_of(const Content& content) {
  if (!content.is_container) return content.example;
  return assembled(content, [](const Content& item) { return example_of(item); });
}

bool is_all_constant(const Content& content) {
  if (!content.is_container || content.example.is(DatumKind::Object)) return content.is_constant;
  return std::all_of(content.items.begin(), content.items.end(),
                     [](const SymbolPtr& item) { return is_all_constant(*item); });
}

Varies variation_of(const Content& content) {
  Varies varies = content.varies;
  for (const SymbolPtr& item : content.items) varies = std::max(varies, variation_of(*item));
  return varies;
}

Datum on_meta(const Datum& datum) {
  if (datum.is(DatumKind::List)) {
    Data items;
    for (const Datum& item : datum.items()) items.push_back(on_meta(item));
    return Datum::list(std::move(items));
  }
  if (!datum.is_tensor() || datum.tensor().is_meta()) return datum;
  const Tensor& tensor = datum.tensor();
  const Options options(wire_dtype(tensor), DeviceType::Meta);
  if (tensor.is_sparse()) return allocate(tensor.sizes(), options);
  return allocate_strided(tensor.sizes(), tensor.strides(), options);
}

Datum probe_of(const Content& content, int probe) {
  if (content.is_container) {
    return assembled(content, [&](const Content& item) { return probe_of(item, probe); });
  }
  if (probe >= 0 && !content.probes[probe].is_none()) return content.probes[probe];
  if (content.is_constant && content.example.is_tensor()) {
    const Tensor& tensor = content.example.tensor();
    if (!tensor.is_quantized() && (tensor.dim() == 0 || !is_inexact(tensor.dtype()))) return tensor;
  }
  return on_meta(content.example);
}

void check_representable(const Content& content) {
  if (!content.example.is_tensor()) return;
  const Tensor& tensor = content.example.tensor();
  if (is_complex(tensor.dtype())) refuse("ONNX's operators take no complex numbers");
  if (tensor.is_sparse()) refuse("ONNX's operators take no sparse tensors");
}

Wire wire_of(const Content& content, const Builder& builder) {
  if (content.wire) return content.wire;
  const Datum& example = content.example;
  if (content.is_container && !content.items.empty()) {
    Terms items;
    for (const SymbolPtr& item : content.items) {
      const Wire wire = wire_of(*item, builder);
      if (!item->example.is_tensor() || (!items.empty() && wire.dtype() != items[0].wire.dtype())) {
        refuse("a list whose length varies must hold tensors of one dtype");
      }
      items.emplace_back(wire);
    }
    return op("SequenceConstruct", items);
  }
  if (example.is_number()) {
    return builder.constant(scalar_of(example.scalar(), example.scalar().exact_dtype()));
  }
  if (!example.is_tensor()) {
    refuse("ONNX has no value of the type {}", graph::annotation_of(graph::type_of(example)));
  }
  check_representable(content);
  if (example.tensor().is_quantized()) return quantized_constant(example.tensor(), builder);
  return builder.constant(example.tensor());
}

Wire vector_of(const Content& content, const Builder& builder) {
  if (is_all_constant(content)) {
    const Datum value = example_of(content);
    return builder.constant(value.is_number() ? int64s(value.integer()) : int64s(value.ints()));
  }
  if (!content.is_container) return content.wire.cast(DType::Int64).unsqueeze(0);
  Terms parts;
  for (const SymbolPtr& item : content.items) parts.emplace_back(vector_of(*item, builder));
  return join(parts);
}

graph::Type wire_type(const Content& content) {
  const Datum& example = content.example;
  if (example.is_number()) return tensor_type(example.scalar().exact_dtype(), Dims());
  if (example.is(DatumKind::List) && !example.items().empty() && example.items()[0].is_tensor()) {
    return graph::Type::list(tensor_type(example.items()[0].tensor().dtype()));
  }
  if (!example.is_tensor()) return {};
  const Tensor& tensor = example.tensor();
  return tensor_type(wire_dtype(tensor), content.varies == Varies::Never
                                             ? Dims(tensor.sizes())
                                             : Dims(tensor.dim(), graph::kUnknownSize));
}

}  // namespace rushlight::onnx
