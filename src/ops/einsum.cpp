// Einstein summation: every operand gets one dimension for each label, and pairs are then
// multiplied.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "ops/define.h"

namespace rushlight {
namespace {

// A letter is labelled by its character code. The dimensions under an ellipsis are labelled from
// kLastEllipsisLabel upwards, counting from the last, so that they broadcast from the right.
constexpr int64_t kLastEllipsisLabel = 128;

struct Term {
  Dims letters;
  // Where the ellipsis stands among the letters.
  std::optional<int64_t> ellipsis;

  Dims labels(int64_t hidden) const {
    Dims all = letters;
    for (int64_t i = 0; ellipsis && i < hidden; ++i)
      all.insert_at(*ellipsis, kLastEllipsisLabel + i);
    return all;
  }
};

Term parse_term(std::string_view text) {
  Term term;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '.') {
      check(text.substr(i, 3) == "..." && !term.ellipsis,
            "'{}' has a '.' that is not part of its one ellipsis", text);
      term.ellipsis = term.letters.size();
      i += 2;
    } else if (c != ' ') {
      check((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'),
            "subscripts must be letters from a-z and A-Z, but got '{}'", text);
      term.letters.push_back(c);
    }
  }
  return term;
}

std::string label_name(int64_t label) {
  return label < kLastEllipsisLabel ? std::string(1, static_cast<char>(label)) : "...";
}

struct Equation {
  Equation(std::string_view text, Tensors operands) {
    const size_t arrow = text.find("->");
    std::string_view rest = text.substr(0, arrow);
    const int64_t terms = std::ranges::count(rest, ',') + 1;
    check(terms == operands.size(), "'{}' has subscripts for {} operands, but got {}", text, terms,
          operands.size());
    int64_t most_hidden = 0;
    std::array<int64_t, kLastEllipsisLabel> uses{};
    for (const Tensor& operand : operands) {
      const std::string_view subscripts = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(subscripts.size() + 1, rest.size()));
      const Term term = parse_term(subscripts);
      const int64_t hidden = operand.dim() - term.letters.size();
      check(term.ellipsis ? hidden >= 0 : hidden == 0,
            "the subscripts '{}' do not fit an operand of shape {}", subscripts, operand.sizes());
      most_hidden = std::max(most_hidden, hidden);
      inputs.push_back(term.labels(hidden));
      for (const int64_t letter : term.letters) ++uses[letter];
    }

    Term output{{}, 0};
    if (arrow != std::string_view::npos) output = parse_term(text.substr(arrow + 2));
    for (int64_t letter = 0; arrow == std::string_view::npos && letter < kLastEllipsisLabel;
         ++letter) {
      if (uses[letter] == 1) output.letters.push_back(letter);
    }
    for (const int64_t letter : output.letters) {
      check(uses[letter] > 0 && std::ranges::count(output.letters, letter) == 1,
            "the output subscript {} must appear once in the output, and in some operand",
            static_cast<char>(letter));
    }
    labels = output.labels(most_hidden);
    output_rank = labels.size();
    for (const Dims& input : inputs) {
      for (const int64_t label : input) {
        if (!Ints(labels).contains(label)) labels.push_back(label);
      }
    }
  }

  std::vector<Dims> inputs;
  // Those of the output, and then those that are summed.
  Dims labels;
  int64_t output_rank;
};

// A view with a dimension for each of `all` labels, of size 1 for those that the operand lacks.
Tensor aligned(Tensor operand, Dims labels, Ints all) {
  for (int64_t d = labels.size() - 1; d > 0; --d) {
    const int64_t first = std::ranges::find(labels, labels[d]) - labels.begin();
    if (first == d) continue;
    check(operand.size(first) == operand.size(d),
          "the repeated subscript {} has sizes {} and {} in one operand", label_name(labels[d]),
          operand.size(first), operand.size(d));
    operand = diagonal(operand, 0, first, d);
    labels.push_back(labels[d]);
    labels.erase_at(d);
    labels.erase_at(first);
    d = labels.size();
  }
  Dims order;
  Dims sizes;
  for (const int64_t label : all) {
    const int64_t d = std::ranges::find(labels, label) - labels.begin();
    if (d < labels.size()) order.push_back(d);
    sizes.push_back(d < labels.size() ? operand.size(d) : 1);
  }
  operand = permute(operand, order);
  return operand.dim() == sizes.size() ? operand : view(operand, sizes);
}

void check_sizes_agree(const std::vector<Tensor>& operands, Ints labels) {
  for (int64_t d = 0; d < labels.size(); ++d) {
    int64_t size = 1;
    for (const Tensor& operand : operands) {
      if (operand.size(d) == 1) continue;
      if (size != 1 && size != operand.size(d)) {
        fail("the subscript {} has sizes {} and {}, which do not broadcast", label_name(labels[d]),
             size, operand.size(d));
      }
      size = operand.size(d);
    }
  }
}

// The product, summed over `summed`, which stay as dimensions of size 1.
Tensor multiply_and_sum(Tensor left, Tensor right, Ints summed) {
  Dims shared;
  Dims rows;
  Dims columns;
  Dims depth;
  for (int64_t d = 0; d < left.dim(); ++d) {
    const bool in_left = left.size(d) != 1;
    const bool in_right = right.size(d) != 1;
    if (in_left && in_right) {
      (summed.contains(d) ? depth : shared).push_back(d);
      continue;
    }
    if (summed.contains(d) && (in_left || in_right)) {
      Tensor& holder = in_left ? left : right;
      holder = sum(holder, d, true, holder.dtype());
    }
    (in_left ? rows : columns).push_back(d);
  }
  if (depth.empty()) return left * right;

  const auto count = [](const Tensor& tensor, Ints dims) {
    int64_t total = 1;
    for (const int64_t d : dims) total *= tensor.size(d);
    return total;
  };
  const auto as_batch = [&](const Tensor& tensor, Ints first, Ints second, Ints absent) {
    return reshape(permute(tensor, joined(joined(shared, first), joined(second, absent))),
                   {count(tensor, shared), count(tensor, first), count(tensor, second)});
  };
  const Tensor result =
      bmm(as_batch(left, rows, depth, columns), as_batch(right, depth, columns, rows));
  const Dims order = joined(joined(shared, rows), joined(depth, columns));
  Dims sizes;
  Dims inverse(order.size());
  for (const int64_t d : order) {
    inverse[d] = sizes.size();
    sizes.push_back(Ints(depth).contains(d) ? 1 : (Ints(rows).contains(d) ? left : right).size(d));
  }
  return permute(view(result, sizes), inverse);
}

// The dimensions past the output's that no operand but these two still needs.
Dims finished_dims(const std::vector<Tensor>& operands, size_t i, size_t j, int64_t output_rank) {
  Dims finished;
  for (int64_t d = output_rank; d < operands[i].dim(); ++d) {
    bool needed = false;
    for (size_t k = 0; k < operands.size(); ++k) {
      needed |= k != i && k != j && operands[k].sizes()[d] != 1;
    }
    if (!needed) finished.push_back(d);
  }
  return finished;
}

// Greedy: the pair whose product frees the most memory, or takes the least.
std::pair<size_t, size_t> next_pair(const std::vector<Tensor>& operands, int64_t output_rank) {
  constexpr size_t kMostSearched = 16;
  std::pair<size_t, size_t> best{0, 1};
  double least = INFINITY;
  for (size_t j = 1; operands.size() > 2 && j < std::min(operands.size(), kMostSearched); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const Dims finished = finished_dims(operands, i, j, output_rank);
      double growth = 1;
      for (int64_t d = 0; d < operands[i].dim(); ++d) {
        if (Ints(finished).contains(d)) continue;
        growth *= static_cast<double>(std::max(operands[i].size(d), operands[j].size(d)));
      }
      growth -= static_cast<double>(operands[i].numel()) + static_cast<double>(operands[j].numel());
      if (growth >= least) continue;
      least = growth;
      best = {i, j};
    }
  }
  return best;
}

Tensor einstein_sum(std::string_view text, Tensors tensors, OptionalInts path) {
  check(!tensors.empty(), "expected at least one operand");
  check(!path || path->size() == 2 * (tensors.size() - 1),
        "a path for {} operands needs {} positions, but got {}", tensors.size(),
        2 * (tensors.size() - 1), path->size());
  const Equation equation(text, tensors);
  std::vector<Tensor> operands;
  for (const Dims& labels : equation.inputs) {
    operands.push_back(aligned(tensors[std::ssize(operands)], labels, equation.labels));
  }
  check_sizes_agree(operands, equation.labels);
  const Dims summed = Ints(all_dims(equation.labels.size())).drop_first(equation.output_rank);
  if (operands.size() == 1) return summed.empty() ? operands[0] : sum(operands[0], summed);

  for (Ints steps = *path; operands.size() > 1; steps = steps.drop_first(path ? 2 : 0)) {
    const std::pair<size_t, size_t> pair =
        path ? std::pair<size_t, size_t>(std::minmax(steps[0], steps[1]))
             : next_pair(operands, equation.output_rank);
    const auto [i, j] = pair;
    check(i < j && j < operands.size(), "the path {} names an operand that is not there", *path);
    Tensor joint = multiply_and_sum(operands[i], operands[j],
                                    finished_dims(operands, i, j, equation.output_rank));
    operands.erase(operands.begin() + static_cast<int64_t>(j));
    operands.erase(operands.begin() + static_cast<int64_t>(i));
    operands.insert(path ? operands.end() : operands.begin(), std::move(joint));
  }
  return summed.empty() ? operands[0] : squeeze(operands[0], summed);
}

}  // namespace

// The result may be a view of a lone operand.
const Op einsum_op =
    composite("einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einstein_sum)
        .internal();

}  // namespace rushlight
