// Lowerings of the operators on sequences: attention and recurrent layers.
#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

using graph::Datum;

// Each head of the keys or values, once for each head of the query that shares it.
Wire for_each_head(const Site& s, std::string_view name) {
  const Wire shared = s.operand(name);
  const Wire heads = s.wire("query").size(-3);
  return shared.gather(-3, counting(heads) / (heads / shared.size(-3)));
}

Wire attention(Site& s) {
  const Wire query = s.operand("query");
  const bool is_grouped = s.flag("enable_gqa");
  const Wire key = is_grouped ? for_each_head(s, "key") : s.operand("key");
  const Wire value = is_grouped ? for_each_head(s, "value") : s.operand("value");
  const Wire scale =
      s.has("scale") ? s.operand("scale") : op("Reciprocal", {op("Sqrt", {count_of(query, -1)})});
  const int64_t rank = s.rank("key");
  Wire scores =
      op("MatMul", {query * scale, key.transpose(order_moving(rank - 1, rank - 2, rank))});
  if (s.flag("is_causal")) {
    scores = choose(lower_triangle(query.size(-2), s.wire("key").size(-2), 0), scores, -kInfinity);
  }
  const Wire mask = s.wire("attn_mask");
  if (mask) {
    scores = scores + (mask.dtype() == DType::Bool ? choose(mask, query.like(0), -kInfinity)
                                                   : mask.cast(s.dtype()));
  }
  Wire weights = op("Softmax", {scores}, {{"axis", -1}});
  // A row that may see nothing gives zeros.
  if (mask) weights = choose(equals(scores, -kInfinity), 0, weights);
  return op("MatMul", {dropped_out(weights, s.real("dropout_p")), value});
}

// ONNX stacks the gates of a weight in another order.
Wire with_gates_ordered(const Symbol& weight, Ints gates, const Builder& builder) {
  const int64_t size = weight.example.tensor().size(0) / gates.size();
  Dims rows;
  for (const int64_t gate : gates) rows.append(dims_from(gate * size, (gate + 1) * size));
  const Wire wire = wire_of(weight, builder);
  return (gates.size() == 1 ? wire : wire.gather(0, int64s(rows))).unsqueeze(0);
}

Wires recurrent(Site& s) {
  const std::string& name = s.op().schema.name;
  const bool is_lstm = name == "lstm";
  const int64_t directions = s.flag("bidirectional") ? 2 : 1;
  const int64_t layers = s.integer("num_layers");
  const int64_t per_cell = s.flag("has_biases") ? 4 : 2;
  const Symbols& parameters = s.symbol("params").items;
  if (std::ssize(parameters) != layers * directions * per_cell)
    refuse("ONNX's LSTM has no projection");

  for (const SymbolPtr& parameter : parameters) {
    if (s.differs(*parameter, 0)) refuse("ONNX needs the hidden size to be fixed");
  }

  const Dims gates = is_lstm ? Dims{0, 3, 1, 2} : name == "gru" ? Dims{1, 0, 2} : Dims{0};
  Attributes attributes{{"hidden_size", parameters[1]->example.tensor().size(1)},
                        {"direction", directions == 2 ? "bidirectional" : "forward"}};
  if (name == "gru") attributes.push_back({"linear_before_reset", 1});
  if (name == "rnn_relu")
    attributes.push_back({"activations", Datum::list(graph::Data(directions, "Relu"))});
  Wires states;
  for (const SymbolPtr& state : s.symbol("hx").items)
    states.push_back(wire_of(*state, s.builder()));
  if (!is_lstm) states = {s.wire("hx")};

  const bool is_batch_first = s.flag("batch_first");
  Wire x = is_batch_first ? s.wire().transpose({1, 0, 2}) : s.wire();
  std::vector<Terms> last_states(states.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto stacked = [&](int64_t which) {
      Terms parts;
      for (int64_t cell = layer * directions; cell < (layer + 1) * directions; ++cell) {
        parts.emplace_back(
            with_gates_ordered(*parameters[cell * per_cell + which], gates, s.builder()));
      }
      return join(parts);
    };
    if (layer > 0 && s.flag("train")) x = dropped_out(x, s.real("dropout"));
    Terms inputs{x, stacked(0), stacked(1),
                 per_cell == 4 ? join({stacked(2), stacked(3)}, 1) : Wire(), Wire()};
    for (const Wire& state : states) {
      inputs.emplace_back(state.slice(0, layer * directions, (layer + 1) * directions));
    }
    const Wires outputs = ops(is_lstm         ? "LSTM"
                              : name == "gru" ? "GRU"
                                              : "RNN",
                              inputs, std::vector<DType>(states.size() + 1, s.dtype()), attributes);
    x = directions == 1 ? outputs[0].squeeze(1)
                        : op("Reshape", {outputs[0].transpose({0, 2, 1, 3}), int64s({0, 0, -1})});
    for (size_t i = 0; i < states.size(); ++i) last_states[i].emplace_back(outputs[i + 1]);
  }
  Wires results{is_batch_first ? x.transpose({1, 0, 2}) : x};
  for (const Terms& parts : last_states) results.push_back(join(parts));
  return results;
}

}  // namespace

Span<Lowering> attention_lowerings() {
  static const std::vector<Lowering> table{
      {"scaled_dot_product_attention", attention},
      {"lstm.input gru.input rnn_tanh.input rnn_relu.input", recurrent},
  };
  return table;
}

}  // namespace rushlight::onnx
