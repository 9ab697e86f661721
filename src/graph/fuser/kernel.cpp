#include "graph/fuser/kernel.h"

#include <algorithm>
#include <cmath>

#include "core/threads.h"
#include "core/watch.h"
#include "graph/codes.h"
#include "graph/fuser/fuser.h"
#include "kernels/fold.h"
#include "ops/pointwise_types.h"
#include "profiler/observer.h"

namespace rushlight::graph::fuser {
namespace {

using kernels::Fold;
using kernels::Plane;
using Instruction = Kernel::Instruction;

constexpr int64_t kTileBytes = 4096;
// Shorter rows are gathered into one run rather than visited one by one.
constexpr int64_t kLeastDirectRow = 32;
// Tensors smaller than this are likely to be in a cache already.
constexpr int64_t kLeastPrefetched = 1 << 20;

struct alignas(Complex128) Element {
  std::array<char, sizeof(Complex128)> bytes;
};

// One run of a kernel, as all threads see it.
struct Launch {
  struct Axis {
    int64_t size = 1;
    // In bytes, for each tensor that is read and then each that is written.
    SmallVector<int64_t, 8> steps;
  };

  // Columns, rows, and then the rest from the inside out.
  SmallVector<Axis, 4> axes;
  SmallVector<Plane, 8> origins;
  SmallVector<Element, 16> numbers;
  int64_t width = 0;
  int64_t height = 0;
  bool prefetches = false;

  int64_t tiles_across() const { return ceil_div(axes[0].size, width); }
  int64_t tiles_down() const { return ceil_div(axes[1].size, height); }
};

class TileRunner {
 public:
  TileRunner(const Kernel& kernel, const Launch& launch)
      : kernel_(kernel),
        launch_(launch),
        buffer_bytes_(round_up(launch.width * launch.height * kernel.widest_element, kAlignment)),
        memory_(buffer_bytes_ * kernel.buffer_count),
        registers_(kernel.first_result() + std::ssize(kernel.instructions)),
        places_(launch.origins),
        stages_(kernel.buffer_count) {
    for (int64_t i = 0; i < launch.numbers.size(); ++i) {
      const DType dtype = kernel.instructions[kernel.numbers[i].instruction].types.compute;
      registers_[kernel.first_number() + i] = {const_cast<char*>(launch.numbers[i].bytes.data()),
                                               dtype, 0, 0};
    }
  }

  void run(int64_t tile) {
    locate(tile);
    std::copy_n(places_.begin(), kernel_.first_number(), registers_.begin());
    for (int64_t i = 0; i < std::ssize(kernel_.instructions); ++i) {
      if (launch_.prefetches) prefetch_share(i);
      registers_[kernel_.first_result() + i] = execute(kernel_.instructions[i]);
    }
  }

 private:
  // What a buffer has gathered, so that a broadcast input is not gathered again.
  struct Stage {
    const char* source = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
  };

  char* buffer(int number) const { return memory_.data() + number * buffer_bytes_; }

  void locate(int64_t tile) {
    const auto& axes = launch_.axes;
    const int64_t column = tile % launch_.tiles_across() * launch_.width;
    tile /= launch_.tiles_across();
    const int64_t row = tile % launch_.tiles_down() * launch_.height;
    tile /= launch_.tiles_down();
    columns_ = std::min(launch_.width, axes[0].size - column);
    rows_ = std::min(launch_.height, axes[1].size - row);
    for (int64_t t = 0; t < places_.size(); ++t) {
      places_[t].data =
          launch_.origins[t].data + column * axes[0].steps[t] + row * axes[1].steps[t];
    }
    for (int64_t a = 2; a < axes.size(); tile /= axes[a++].size) {
      const int64_t position = tile % axes[a].size;
      for (int64_t t = 0; t < places_.size(); ++t) places_[t].data += position * axes[a].steps[t];
    }
  }

  // Most instructions work in the cache, which leaves the memory idle. Each therefore asks for its
  // share of the next tile.
  void prefetch_share(int64_t instruction) const {
    for (const Plane& place : places_) {
      const int64_t bytes = rows_ * columns_ * place.column_step;
      const bool streams = place.row_step == launch_.axes[0].size * place.column_step;
      if (place.column_step != size_of(place.dtype) || (!streams && launch_.axes[1].size > 1)) {
        continue;
      }
      const int64_t share = ceil_div(bytes, std::ssize(kernel_.instructions) * kLine) * kLine;
      const int64_t end = std::min(bytes, (instruction + 1) * share);
      for (int64_t at = instruction * share; at < end; at += kLine) {
        __builtin_prefetch(place.data + bytes + at, 0, 2);
      }
    }
  }

  // A value for each row is handled as one row of them.
  struct Extent {
    int64_t rows;
    int64_t columns;
    bool is_per_row;

    Plane view(Plane plane) const {
      if (is_per_row) plane.column_step = plane.row_step;
      return plane;
    }
    Plane packed(char* data, DType dtype) const {
      return {data, dtype, size_of(dtype), columns * size_of(dtype)};
    }
    bool is_packed(const Plane& plane, DType dtype) const {
      return plane.dtype == dtype && (columns == 1 || plane.column_step == size_of(dtype)) &&
             (rows == 1 || plane.row_step == columns * size_of(dtype));
    }
  };

  Extent extent_of(bool is_per_row) const {
    return is_per_row ? Extent{1, rows_, true} : Extent{rows_, columns_, false};
  }

  const char* gather(Kernel::Operand operand, DType dtype, const Extent& extent) {
    const Plane plane = extent.view(registers_[operand.source]);
    if (extent.is_packed(plane, dtype)) return plane.data;
    Stage& stage = stages_[operand.stage];
    const bool covers = extent.rows == 1
                            ? stage.columns >= extent.columns
                            : stage.columns == extent.columns && stage.rows >= extent.rows;
    if (operand.source >= kernel_.first_result() || stage.source != plane.data || !covers) {
      const bool is_uniform = plane.column_step == 0 && plane.row_step == 0;
      const Extent filled = is_uniform ? Extent{1, extent.rows * extent.columns, false} : extent;
      kernels::cast_plane(filled.packed(buffer(operand.stage), dtype), plane, filled.rows,
                          filled.columns);
      stage = {plane.data, extent.rows, extent.columns};
    }
    return buffer(operand.stage);
  }

  // Returns where the result lies.
  Plane execute(const Instruction& step) {
    const Extent extent = extent_of(step.is_per_row);
    const DType dtype = step.types.result;
    const Plane* output =
        step.output < 0 ? nullptr : &places_[kernel_.first_number() + step.output];
    const bool in_place = output && extent.is_packed(extent.view(*output), dtype);
    const Plane result = extent.packed(in_place ? output->data : buffer(step.buffer), dtype);

    Plane computed;
    if (step.role == Role::Convert) {
      computed = extent.view(registers_[step.operands[0].source]);
    } else {
      const DType made = step.types.loop.out;
      computed = extent.packed(made == dtype ? result.data : buffer(kResultBuffer), made);
      if (step.role != Role::Pointwise) {
        reduce(step, computed.data);
      } else if (!step.arithmetic || !try_arithmetic(step, extent, computed.data)) {
        std::array<const void*, kMaxOperands> operands;
        for (int64_t i = 0; i < step.operands.size(); ++i) {
          operands[i] = gather(step.operands[i], step.types.compute, extent);
        }
        step.types.loop.run(computed.data, operands.data(), extent.rows * extent.columns);
      }
    }
    if (computed.data != result.data) {
      kernels::cast_plane(result, computed, extent.rows, extent.columns);
    }
    if (output && !in_place) {
      kernels::cast_plane(extent.view(*output), result, extent.rows, extent.columns);
    }
    return step.is_per_row ? Plane{result.data, dtype, 0, size_of(dtype)} : result;
  }

  // Reads numbers, values for each row and repeated rows as they lie.
  bool try_arithmetic(const Instruction& step, const Extent& extent, char* out) const {
    const Plane a = extent.view(registers_[step.operands[0].source]);
    const Plane b = extent.view(registers_[step.operands[1].source]);
    bool is_one_run = true;
    for (const Plane* plane : {&a, &b}) {
      const bool is_direct = plane->column_step == 0 || plane->column_step == sizeof(float);
      if (plane->dtype != DType::Float32 || !is_direct) return false;
      is_one_run &= extent.rows == 1 || plane->row_step == extent.columns * plane->column_step;
    }
    if (a.column_step == 0 && b.column_step == 0) return false;
    if (!is_one_run && extent.columns < kLeastDirectRow) return false;
    const float alpha = step.operands.size() < 3
                            ? 1
                            : *reinterpret_cast<float*>(registers_[step.operands[2].source].data);
    kernels::arithmetic(*step.arithmetic, reinterpret_cast<float*>(out), a, b, alpha,
                        is_one_run ? 1 : extent.rows,
                        is_one_run ? extent.rows * extent.columns : extent.columns);
    return true;
  }

  void reduce(const Instruction& step, char* out) {
    const char* rows = gather(step.operands[0], step.types.compute, extent_of(false));
    const auto fold = [&](Fold how, void* results, const void* centers = nullptr) {
      kernels::fold_loops(how, step.types.compute)
          .rows({results, rows, rows_, columns_, columns_, centers, 1});
    };
    const auto divide = [&]<class T>(T* values, double count) {
      for (int64_t r = 0; r < rows_; ++r) values[r] /= static_cast<T>(count);
    };
    const auto length = static_cast<double>(columns_);
    if (step.role == Role::Max || step.role == Role::Min) {
      fold(step.role == Role::Max ? Fold::Max : Fold::Min, out);
    } else if (step.role == Role::Sum) {
      fold(Fold::Sum, out);
    } else if (step.role == Role::Mean) {
      fold(Fold::Sum, out);
      visit<float, double>(step.types.loop.out,
                           [&]<class T>() { divide(reinterpret_cast<T*>(out), length); });
    } else {
      // A reduction has one operand, which leaves the second operand's buffer free.
      auto* means = reinterpret_cast<double*>(buffer(1));
      auto* squares = reinterpret_cast<double*>(out);
      fold(Fold::WideSum, means);
      divide(means, length);
      fold(Fold::WideSquares, squares, means);
      divide(squares, length - step.correction);
      if (step.role == Role::Deviation) {
        std::transform(squares, squares + rows_, squares, [](double x) { return std::sqrt(x); });
      }
    }
  }

  static constexpr int64_t kLine = kAlignment;

  const Kernel& kernel_;
  const Launch& launch_;
  int64_t buffer_bytes_;
  Scratch<char> memory_;
  SmallVector<Plane, 48> registers_;
  // The tile in each tensor.
  SmallVector<Plane, 8> places_;
  SmallVector<Stage, 32> stages_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

void load_numbers(const Kernel& kernel, const Call& call, Launch& launch) {
  launch.numbers.resize(std::ssize(kernel.numbers));
  for (int64_t i = 0; i < launch.numbers.size(); ++i) {
    const Kernel::Number& number = kernel.numbers[i];
    Scalar value = number.constant;
    if (number.input >= 0) {
      const Datum& given = call[number.input];
      value = given.is_tensor() ? Scalar::load(given.tensor().bytes(), given.tensor().dtype())
                                : given.scalar();
    }
    store_operand(kernel.instructions[number.instruction].types, value,
                  launch.numbers[i].bytes.data());
  }
}

void check_numbers(const Kernel& kernel, const Call& call) {
  // An instruction's numbers are adjacent.
  for (auto number = kernel.numbers.begin(); number != kernel.numbers.end();) {
    const int instruction = number->instruction;
    const Instruction& step = kernel.instructions[instruction];
    if (step.checked.empty()) {
      ++number;
      continue;
    }
    ArgList args;
    for (const rushlight::Value& value : step.checked) args.push_back(value.arg());
    SmallVector<rushlight::Value, kMaxOperands> given;
    for (; number != kernel.numbers.end() && number->instruction == instruction; ++number) {
      if (number->input < 0) continue;
      const Parameter& parameter = step.op->schema.arguments[number->argument];
      args[number->argument] =
          given.emplace_back(argument_from(call[number->input], parameter)).arg();
    }
    step.op->pointwise->check(step.types.common, args);
  }
}

// A tensor that is read or written, and whether the domain's last dimension is missing from it.
struct Walked {
  const Tensor* tensor;
  bool lacks_last;

  int64_t step_along(int64_t dim, int64_t rank) const {
    const int64_t own = dim - (rank - tensor->dim() - lacks_last);
    if (own < 0 || own >= tensor->dim() || tensor->sizes()[own] == 1) return 0;
    return tensor->strides()[own] * tensor->itemsize();
  }
};

void lay_out(const Kernel& kernel, Ints domain, Span<Walked> walked, Launch& launch) {
  auto& axes = launch.axes;
  for (const int64_t dim : kernel.order) {
    Launch::Axis axis;
    axis.size = domain[dim];
    bool continues = axes.size() > (kernel.reduces ? 1 : 0);
    for (int64_t t = 0; t < walked.size(); ++t) {
      axis.steps.push_back(walked[t].step_along(dim, domain.size()));
      continues = continues && axis.steps[t] == axes.back().size * axes.back().steps[t];
    }
    if (continues) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(std::move(axis));
    }
  }
  while (axes.size() < 2) axes.emplace_back().steps.resize(walked.size(), 0);
  for (int64_t t = 0; t < walked.size(); ++t) {
    const Tensor& tensor = *walked[t].tensor;
    launch.origins.push_back({tensor.bytes(), tensor.dtype(), axes[0].steps[t], axes[1].steps[t]});
  }
  const int64_t capacity = kTileBytes / std::max<int64_t>(kernel.widest_element, sizeof(float));
  launch.width = kernel.reduces ? axes[0].size : std::min(axes[0].size, capacity);
  launch.height = std::clamp<int64_t>(capacity / launch.width, 1, axes[1].size);
  launch.prefetches = product(domain) * kernel.widest_element >= kLeastPrefetched;
}

std::string name_of_register(const Kernel& kernel, int source) {
  if (source >= kernel.first_result()) return format_text("r{}", source - kernel.first_result());
  if (source < kernel.first_number()) return format_text("in{}", kernel.tensors[source].input);
  const Kernel::Number& number = kernel.numbers[source - kernel.first_number()];
  return number.input < 0 ? to_text(number.constant) : format_text("in{}", number.input);
}

}  // namespace

void run_kernel(const Kernel& kernel, Call& call) {
  std::optional<profiler::Range> range;
  if (is_watched() && !is_excluded(Layer::Observers)) range.emplace("prim::FusedKernel");
  check_numbers(kernel, call);
  Launch launch;
  load_numbers(kernel, call, launch);

  Dims domain;
  SmallVector<Walked, 8> walked;
  for (const Kernel::TensorInput& input : kernel.tensors) {
    const Tensor& tensor = call[input.input].tensor();
    walked.push_back({&tensor, input.lacks_last});
    if (!input.lacks_last && tensor.sizes() != domain) {
      domain = broadcast_sizes(domain, tensor.sizes());
    }
  }
  SmallVector<Tensor, 4> results;
  for (const Kernel::Output& output : kernel.outputs) {
    const Instruction& step = kernel.instructions[output.instruction];
    Dims sizes(domain);
    if (step.is_per_row) sizes.back() = 1;
    if (output.lacks_last) sizes.pop_back();
    results.push_back(allocate_strided(sizes, strides_in_order(sizes, output.order),
                                       {step.types.result, DeviceType::CPU}));
  }
  for (int64_t i = 0; i < results.size(); ++i) {
    walked.push_back({&results[i], kernel.outputs[i].lacks_last});
  }
  lay_out(kernel, domain, walked, launch);

  int64_t tiles = launch.tiles_across() * launch.tiles_down();
  for (int64_t a = 2; a < launch.axes.size(); ++a) tiles *= launch.axes[a].size;
  const int64_t grain = grain_for(launch.width * launch.height * ceil_div(kernel.cost, 2));
  parallel_for(tiles, grain, [&](int64_t begin, int64_t end) {
    TileRunner runner(kernel, launch);
    for (int64_t tile = begin; tile < end; ++tile) runner.run(tile);
  });
  for (int64_t i = 0; i < results.size(); ++i) call.give(std::move(results[i]), i);
}

std::string listing_of(const Kernel& kernel) {
  std::string text = kernel.reduces ? "kernel over rows:\n" : "kernel over elements:\n";
  for (const Kernel::TensorInput& input : kernel.tensors) {
    text += format_text("  in{} : {}\n", input.input, input.dtype);
  }
  for (size_t i = 0; i < kernel.instructions.size(); ++i) {
    const Instruction& step = kernel.instructions[i];
    std::string operands;
    for (const Kernel::Operand& operand : step.operands) {
      operands += (operands.empty() ? "" : ", ") + name_of_register(kernel, operand.source);
    }
    text += format_text("  r{} : {}{} = {}({}){}\n", i, step.types.result,
                        step.is_per_row ? " per row" : "", step.op->schema.name, operands,
                        step.output < 0 ? "" : format_text(" -> out{}", step.output));
  }
  return text;
}

}  // namespace rushlight::graph::fuser

namespace rushlight::graph {

Operation prepare_fused_kernel(const Node& node) {
  auto* kernel = dynamic_cast<fuser::Kernel*>(&node.get("kernel").opaque());
  check(kernel != nullptr, "prim::FusedKernel has no kernel");
  return [kept = Ref<fuser::Kernel>(kernel)](Call& call) { fuser::run_kernel(*kept, call); };
}

}  // namespace rushlight::graph
