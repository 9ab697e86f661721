// Writes a model as ONNX's ModelProto. The field numbers are those of onnx.proto.
#include <algorithm>
#include <set>
#include <unordered_map>

#include "export/onnx/export.h"
#include "io/protobuf.h"
#include "ops/ops.h"

namespace rushlight::onnx {
namespace {

using graph::Datum;
using graph::DatumKind;
using graph::Node;
using io::protobuf::Writer;

// A constant of more bytes is an initializer, and an initializer of more may be in the other file.
constexpr int64_t kLargestInlineBytes = 1024;
// So that a runtime can map external weights into memory.
constexpr int64_t kPageBytes = 4096;

enum AttributeType : uint8_t {
  Float = 1,
  Int,
  String,
  TensorValue,
  GraphValue,
  FloatList,
  IntList,
  StringList
};

// Calls use(bytes) with the elements in row-major order.
void with_bytes(const Tensor& tensor, FunctionRef<void(std::string_view)> use) {
  const NoGrad no_grad;
  check(!tensor.is_meta(), "a weight on the meta device has no values to export");
  const Tensor packed = tensor.is_contiguous() ? tensor : contiguous(tensor);
  use(tensor.numel() == 0 ? std::string_view()
                          : std::string_view(packed.bytes(), bytes_in(packed)));
}

// A TensorProto without its elements.
Writer tensor_header(const Tensor& tensor, std::string_view name) {
  Writer proto;
  for (const int64_t size : tensor.sizes()) proto.integer(1, size);
  proto.integer(2, element_type(tensor.dtype()));
  if (!name.empty()) proto.bytes(8, name);
  return proto;
}

Writer entry(std::string_view key, std::string_view value) {
  return Writer().bytes(1, key).bytes(2, value);
}

Writer attribute(std::string_view name, const Datum& value) {
  Writer proto;
  proto.bytes(1, name);
  if (value.is_tensor()) {
    Writer tensor = tensor_header(value.tensor(), {});
    with_bytes(value.tensor(), [&](std::string_view bytes) { tensor.bytes(9, bytes); });
    return proto.message(5, tensor).integer(20, TensorValue);
  }
  const bool is_list = value.is(DatumKind::List) || value.is(DatumKind::Tuple);
  const graph::Data items = is_list ? value.items() : graph::Data{value};
  const DatumKind kind = items.empty() ? DatumKind::Int : items[0].kind();
  for (const Datum& item : items) {
    if (kind == DatumKind::Float) {
      proto.float32(is_list ? 7 : 2, static_cast<float>(item.real()));
    } else if (kind == DatumKind::String) {
      proto.bytes(is_list ? 9 : 4, item.text());
    } else {
      proto.integer(is_list ? 8 : 3, item.integer());
    }
  }
  if (kind == DatumKind::Float) return proto.integer(20, is_list ? FloatList : Float);
  if (kind == DatumKind::String) return proto.integer(20, is_list ? StringList : String);
  return proto.integer(20, is_list ? IntList : Int);
}

// A ValueInfoProto. Without `axes`, the value's type gives the shape.
Writer value_info(const graph::Value& value, std::string_view name, const std::vector<Axis>* axes) {
  Writer tensor;
  if (const std::optional<DType> dtype = known_dtype(value))
    tensor.integer(1, element_type(*dtype));
  Writer proto;
  proto.bytes(1, name);
  if (value.type.is(graph::TypeKind::List)) {
    const Writer sequence = Writer().message(1, Writer().message(1, tensor));
    return proto.message(2, Writer().message(4, sequence));
  }
  const std::optional<Dims>& sizes = value.type.facts().sizes;
  std::vector<Axis> shape = axes ? *axes : std::vector<Axis>();
  for (const int64_t size : !axes && sizes ? *sizes : Dims()) shape.push_back({size, {}});
  Writer dims;
  for (const Axis& axis : shape) {
    Writer dim;
    if (axis.size != graph::kUnknownSize) dim.integer(1, axis.size);
    if (!axis.label.empty()) dim.bytes(2, axis.label);
    dims.message(1, dim);
  }
  if (axes || sizes) tensor.message(2, dims);
  return proto.message(2, Writer().message(1, tensor));
}

class Serializer {
 public:
  Serializer(const Model& model, const ExportOptions& options);

  int64_t size() const;
  // With `data`, the larger initializers go there, under the name `location`.
  void write(io::Sink& sink, io::Sink* data, std::string_view location) const;

 private:
  std::string unique(const std::string& wanted);
  const std::string& name_of(const graph::Value* value) const { return names_.at(value); }
  void add_nodes(const graph::Block& block, Writer& graph);
  Writer node_proto(const Node& node);
  Writer subgraph(const graph::Block& block, const std::string& name);

  std::unordered_map<const graph::Value*, std::string> names_;
  // For each name that is taken, the last number that was put after it.
  std::unordered_map<std::string, int64_t> taken_;
  std::vector<std::pair<std::string, Tensor>> initializers_;
  std::unordered_map<const TensorImpl*, std::string> large_constants_;
  std::set<std::string> domains_;
  // All of the GraphProto but its initializers, and all of the ModelProto but its graph.
  Writer graph_;
  Writer model_;
};

Serializer::Serializer(const Model& model, const ExportOptions& options) {
  const graph::Graph& graph = *model.graph;
  for (const Port& port : model.inputs) taken_[port.name];
  for (const Port& port : model.outputs) taken_[port.name];
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const graph::Value* input = graph.inputs()[i];
    if (i < model.inputs.size()) {
      names_[input] = model.inputs[i].name;
      graph_.message(11, value_info(*input, name_of(input), &model.inputs[i].axes));
    } else if (input->is_used()) {
      names_[input] = unique(input->name);
      if (options.stores_weights)
        initializers_.emplace_back(name_of(input), model.weights.at(input->name));
      if (!options.stores_weights || options.weights_are_inputs) {
        graph_.message(11, value_info(*input, name_of(input), nullptr));
      }
    }
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const graph::Value* output = graph.outputs()[i];
    if (!output->node()->is("onnx::Constant")) names_.emplace(output, model.outputs[i].name);
  }
  add_nodes(graph.block(), graph_);
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const graph::Value* output = graph.outputs()[i];
    const Port& port = model.outputs[i];
    if (name_of(output) != port.name) {
      graph_.message(1,
                     Writer().bytes(1, name_of(output)).bytes(2, port.name).bytes(4, "Identity"));
    }
    graph_.message(12, value_info(*output, port.name, &port.axes));
  }
  graph_.bytes(2, "main_graph");

  // The oldest version of the format that has the opset, so that older runtimes can load it.
  model_.integer(1, options.opset <= 14 ? 7 : options.opset <= 18 ? 8 : 9).bytes(2, "rushlight");
  model_.message(8, Writer().bytes(1, "").integer(2, options.opset));
  for (const std::string& domain : domains_) {
    const auto found = options.custom_opsets.find(domain);
    model_.message(8, Writer().bytes(1, domain).integer(
                          2, found == options.custom_opsets.end() ? 1 : found->second));
  }
}

std::string Serializer::unique(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.emplace(name, 0).second) name = format_text("{}_{}", wanted, ++taken_[wanted]);
  return name;
}

void Serializer::add_nodes(const graph::Block& block, Writer& graph) {
  for (const Node* node : block.nodes()) {
    const Tensor* constant =
        node->is("onnx::Constant") ? Wire(node->output(), 0).constant() : nullptr;
    if (node->is("prim::Constant") && node->output()->constant()->is_none()) {
      names_[node->output()] = "";
    } else if (constant && bytes_in(*constant) > kLargestInlineBytes) {
      std::string& name = large_constants_[constant->impl()];
      if (name.empty()) initializers_.emplace_back(name = unique("constant"), *constant);
      names_[node->output()] = name;
    } else {
      graph.message(1, node_proto(*node));
    }
  }
}

Writer Serializer::node_proto(const Node& node) {
  const size_t colons = node.kind().find("::");
  const std::string domain = node.kind().substr(0, colons);
  const std::string kind = node.kind().substr(colons + 2);
  check(domain != "prim" && domain != "aten", "{} is not an ONNX operator", node.kind());
  const std::string name =
      unique(node.scope.empty() ? "/" + kind : format_text("/{}/{}", node.scope, kind));
  Writer proto;
  graph::Values inputs = node.inputs();
  while (!inputs.empty() && name_of(inputs.back()).empty()) inputs = inputs.drop_last();
  for (const graph::Value* input : inputs) proto.bytes(1, name_of(input));
  for (const graph::Value* output : node.outputs()) {
    if (!names_.contains(output)) names_[output] = unique(name + "_output");
    proto.bytes(2, name_of(output));
  }
  proto.bytes(3, name).bytes(4, kind);
  for (const Node::Attribute& each : node.attributes())
    proto.message(5, attribute(each.name, each.value));
  for (size_t i = 0; i < node.blocks().size(); ++i) {
    const char* role = kind != "If" ? "body" : i == 0 ? "then_branch" : "else_branch";
    const Writer body = subgraph(*node.blocks()[i], name + "/" + role);
    proto.message(5, Writer().bytes(1, role).message(6, body).integer(20, GraphValue));
  }
  if (domain != "onnx") proto.bytes(7, *domains_.insert(domain).first);
  return proto;
}

Writer Serializer::subgraph(const graph::Block& block, const std::string& name) {
  Writer graph;
  for (const graph::Value* input : block.inputs()) {
    names_[input] = unique(name + "_input");
    graph.message(11, value_info(*input, name_of(input), nullptr));
  }
  add_nodes(block, graph);
  for (const graph::Value* output : block.outputs()) {
    graph.message(12, value_info(*output, name_of(output), nullptr));
  }
  return graph.bytes(2, name);
}

int64_t Serializer::size() const {
  constexpr int64_t kFraming = 32;
  int64_t total = std::ssize(model_.data()) + std::ssize(graph_.data()) + kFraming;
  for (const auto& [name, tensor] : initializers_) {
    total += std::ssize(tensor_header(tensor, name).data()) + bytes_in(tensor) + kFraming;
  }
  return total;
}

// The elements go straight from the tensors to the sink.
void Serializer::write(io::Sink& sink, io::Sink* data, std::string_view location) const {
  const auto copy_to = [](io::Sink& to, const Tensor& tensor) {
    with_bytes(tensor, [&](std::string_view bytes) { to.write(bytes); });
  };
  const auto is_inside = [&](const Tensor& tensor) {
    return !data || bytes_in(tensor) <= kLargestInlineBytes;
  };
  std::vector<std::string> headers;
  int64_t graph_size = std::ssize(graph_.data());
  int64_t offset = 0;
  for (const auto& [name, tensor] : initializers_) {
    Writer proto = tensor_header(tensor, name);
    if (is_inside(tensor)) {
      proto.header(9, bytes_in(tensor));
    } else {
      const int64_t gap = -offset & (kPageBytes - 1);
      data->write(std::string(gap, '\0'));
      copy_to(*data, tensor);
      proto.message(13, entry("location", location))
          .message(13, entry("offset", to_text(offset + gap)));
      proto.message(13, entry("length", to_text(bytes_in(tensor)))).integer(14, 1);
      offset += gap + bytes_in(tensor);
    }
    const int64_t following = is_inside(tensor) ? bytes_in(tensor) : 0;
    headers.push_back(Writer().header(5, proto.data().size() + following).data() + proto.data());
    graph_size += std::ssize(headers.back()) + following;
  }
  sink.write(Writer(model_).header(7, graph_size).data());
  sink.write(graph_.data());
  for (size_t i = 0; i < headers.size(); ++i) {
    sink.write(headers[i]);
    if (is_inside(initializers_[i].second)) copy_to(sink, initializers_[i].second);
  }
  if (data) data->commit();
  sink.commit();
}

}  // namespace

void write(const Model& model, const ExportOptions& options, io::Sink& sink) {
  const Serializer serializer(model, options);
  check(serializer.size() <= kLargestMessage,
        "the model takes {} bytes, and one ONNX file holds at most 2 GiB: export it to a path, so "
        "that its weights can go in a second file",
        serializer.size());
  serializer.write(sink, nullptr, {});
}

void save(const Model& model, const ExportOptions& options, const std::string& path,
          int64_t limit) {
  const Serializer serializer(model, options);
  const std::unique_ptr<io::Sink> sink = io::replace_file(path);
  if (serializer.size() <= std::min(limit, kLargestMessage))
    return serializer.write(*sink, nullptr, {});
  const std::string location = path.substr(path.rfind('/') + 1) + ".data";
  serializer.write(*sink, io::replace_file(path + ".data").get(), location);
}

}  // namespace rushlight::onnx
