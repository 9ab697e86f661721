// Lowerings of factorisations, triangular systems and Fourier transforms. A factorisation is a loop
// over columns on whole batches, so it needs no library on the device.
#include <cmath>

#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

Array adjoint(Array x) { return conj(transpose(x, -1, -2)); }
Array rows_of(Array x) { return iota_like(x, -2); }
Array columns_of(Array x) { return iota_like(x, -1); }
Dims batch_of(Array x) { return Ints(x.sizes()).drop_last(2); }
Array real_as(Array x, Array model) { return cast(real(x), model.element()); }

// One value for each matrix, or a row of them.
Array per_matrix(Array x, Element element, int64_t count = 1) {
  return x.builder().full(joined(batch_of(x), {1, count}), 0, element);
}

Array identity(Array model, int64_t size) {
  const Array square =
      model.builder().full(joined(batch_of(model), {size, size}), 0, model.element());
  return cast(rows_of(square) == columns_of(square), model.element());
}

Array solve_triangular(Array a, Array b, bool upper, bool left, bool has_unit_diagonal) {
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b));
  a = expand(a, joined(batch, Ints(a.sizes()).last(2)));
  b = expand(b, joined(batch, Ints(b.sizes()).last(2)));
  const auto word = [](bool flag) { return flag ? "true" : "false"; };
  Instruction instruction("triangular_solve",
                          format_text("left_side = {}, lower = {}, unit_diagonal = {}, transpose_a "
                                      "= #stablehlo<transpose NO_TRANSPOSE>",
                                      word(left), word(!upper), word(has_unit_diagonal)));
  return a.builder().add(std::move(instruction), {a, b}, b.shape())[0];
}

// As LAPACK's: the number of the first step that failed, or 0.
Array with_failure(Array info, Array fails, Array step) {
  return where((info == 0) & fails, step + 1, info);
}

Arrays cholesky(const Call& call) {
  const Array a = call.flag(1) ? adjoint(call[0]) : call[0];
  const Arrays done =
      repeat(a.size(-1), {a, per_matrix(a, DType::Int64)}, [&](Array k, const Arrays& in) {
        const Array pivot = real(pick(pick(in[0], -1, k), -2, k));
        const Array column = pick(in[0], -1, k) / real_as(sqrt(pivot), a);
        const Array rest = where(columns_of(a) > k, in[0] - column * adjoint(column), in[0]);
        return Arrays{where(columns_of(a) == k, column, rest),
                      with_failure(in[1], ~(pivot > 0), k)};
      });
  if (call.flag(2))
    call.refuse(done[1] != 0, "the input is not positive-definite", ErrorKind::LinAlg);
  const Array lower = where(rows_of(a) >= columns_of(a), done[0], 0);
  return {call.flag(1) ? adjoint(lower) : lower, done[1]};
}

Array swapped(Array positions, Array first, Array second) {
  return where(positions == first, second, where(positions == second, first, positions));
}

Array permuted_rows(Array x, Array order) {
  return gather(x, Places::elements(-2, expand(order, x.sizes())));
}

Arrays lu_factor(const Call& call) {
  const Array a = call[0];
  const int64_t steps = std::min(a.size(-1), a.size(-2));
  const Arrays start{a, per_matrix(a, DType::Int64, steps), per_matrix(a, DType::Int64)};
  const Arrays done = repeat(steps, start, [&](Array k, const Arrays& in) {
    const Array candidates = pick(in[0], -1, k);
    const Array sizes = abs(real(candidates)) + abs(imag(candidates));
    const Array chosen = extreme(where(rows_of(sizes) >= k, sizes, -1), -2, true)[1];
    const Array x = permuted_rows(in[0], swapped(rows_of(a), k, chosen));
    const Array row = pick(x, -2, k);
    const Array pivot = pick(row, -1, k);
    const Array factors = pick(x, -1, k) / where(pivot == 0, 1, pivot);
    const Array updated = where(columns_of(a) == k, factors, x - factors * row);
    return Arrays{where((rows_of(a) > k) & (columns_of(a) >= k), updated, x),
                  where(columns_of(in[1]) == k, chosen + 1, in[1]),
                  with_failure(in[2], pivot == 0, k)};
  });
  if (call.flag(2)) call.refuse(done[2] != 0, "the matrix is singular", ErrorKind::LinAlg);
  return done;
}

// A column whose element i is the row of A that became row i of LU.
Array row_order(const Call& call, Array pivots, int64_t rows) {
  pivots = unsqueeze(call.checked_index(pivots - 1, rows, false, ErrorKind::Runtime), -1);
  const Array positions = pivots.builder().iota(joined(batch_of(pivots), {rows, 1}), -2);
  return repeat(pivots.size(-2), {positions}, [&](Array k, const Arrays& in) {
    return Arrays{permuted_rows(in[0], swapped(positions, k, pick(pivots, -2, k)))};
  })[0];
}

Array lu_solve(const Call& call) {
  const bool left = call.flag(3);
  const Array factors = call[0];
  const Array order = row_order(call, call[1], factors.size(-1));
  Array x = left ? call[2] : adjoint(call[2]);
  x = expand(x, joined(broadcast_sizes(batch_of(factors), batch_of(x)), Ints(x.sizes()).last(2)));
  if (call.flag(4) != left) {
    x = solve_triangular(factors, permuted_rows(x, order), false, true, true);
    x = solve_triangular(factors, x, true, true, false);
  } else {
    x = solve_triangular(adjoint(factors), x, false, true, false);
    x = solve_triangular(adjoint(factors), x, true, true, true);
    x = permuted_rows(x, sorted(order, -2)[1]);
  }
  return left ? x : adjoint(x);
}

// The vector of reflector k, which lies below the diagonal and starts with 1.
Array reflector(Array packed, Array k) {
  const Array column = pick(packed, -1, k);
  return where(rows_of(column) > k, column, cast(rows_of(column) == k, column.element()));
}

Array reflected(Array x, Array vector, Array tau) {
  return x - tau * vector * sum(conj(vector) * x, -2);
}

// The packed reflectors and their scales, with LAPACK's signs.
Arrays householder(Array a) {
  const int64_t steps = std::min(a.size(-1), a.size(-2));
  return repeat(steps, {a, per_matrix(a, a.element(), steps)}, [&](Array k, const Arrays& in) {
    const Array column = pick(in[0], -1, k);
    const Array head = pick(column, -2, k);
    const Array is_below = rows_of(column) > k;
    const Array tail = vector_norm(where(is_below, column, 0), 2, -2);
    const Array is_done = (tail == 0) & (imag(head) == 0);
    const Array length = real_as(-copysign(abs(complex(abs(head), tail)), real(head)), a);
    const Array tau = where(is_done, 0, (length - head) / length);
    const Array stored =
        where(is_below, column / (head - length), where(rows_of(column) == k, length, column));
    const Array packed = where((columns_of(a) == k) & ~is_done, stored, in[0]);
    return Arrays{
        where(columns_of(a) > k, reflected(packed, reflector(packed, k), conj(tau)), packed),
        where(columns_of(in[1]) == k, tau, in[1])};
  });
}

// The first `columns` columns of Q, and as many rows of R.
Arrays qr(Array a, int64_t columns) {
  const Arrays factors = householder(a);
  const int64_t steps = factors[1].size(-1);
  const Array start = narrow(identity(a, a.size(-2)), -1, 0, columns);
  const Array q = repeat(steps, {start}, [&](Array round, const Arrays& in) {
    const Array k = like(round, steps - 1) - round;
    return Arrays{reflected(in[0], reflector(factors[0], k), pick(factors[1], -1, k))};
  })[0];
  return {q, narrow(where(rows_of(a) <= columns_of(a), factors[0], 0), -2, 0, columns)};
}

// Jacobi's one-sided method: rotates pairs of columns until all are orthogonal. Gives them, longest
// first, with their lengths and the rotation. The columns meet as in a round-robin tournament.
Arrays orthogonalized(Array a) {
  constexpr double kMostSweeps = 60;
  const int64_t rows = a.size(-2);
  const int64_t count = a.size(-1);
  const int64_t half = (count + 1) / 2;
  const double precision = real_dtype(a.dtype()) == DType::Float64 ? 1e-15 : 4e-7;
  const auto rotate = [&](Array /*round*/, const Arrays& in) {
    const Array p = narrow(in[0], -1, 0, half);
    const Array q = narrow(in[0], -1, half, half);
    const auto inner = [&](Array x, Array y) { return sum(narrow(conj(x) * y, -2, 0, rows), -2); };
    const Array pp = real(inner(p, p));
    const Array qq = real(inner(q, q));
    const Array pq = inner(p, q);
    const Array turns = abs(pq) > precision * sqrt(pp) * sqrt(qq);
    const Array zeta = (qq - pp) / (2 * abs(pq));
    const Array tangent = where(turns, copysign(1 / (abs(zeta) + abs(complex(1, zeta))), zeta), 0);
    const Array cosine = real_as(1 / sqrt(1 + tangent * tangent), a);
    const Array sine = cosine * real_as(tangent, a) * where(turns, pq / real_as(abs(pq), a), 0);
    const Array first = cosine * p - conj(sine) * q;
    const Array second = sine * p + cosine * q;
    const Array moved = half == 1
                            ? cat({first, second}, -1)
                            : cat({narrow(first, -1, 0, 1), narrow(second, -1, 0, 1),
                                   narrow(first, -1, 1, half - 2), narrow(second, -1, 1, half - 1),
                                   narrow(first, -1, half - 1, 1)},
                                  -1);
    return Arrays{moved, in[1] | any(turns)};
  };
  Builder& builder = a.builder();
  // After a whole sweep each column is back in its place.
  const Arrays swept = loop(
      {pad_along(cat({a, identity(a, count)}, -2), -1, 0, count % 2),
       builder.scalar(true, DType::Bool), builder.scalar(0, DType::Int64)},
      [](const Arrays& in) { return Arrays{in[1] & (in[2] < kMostSweeps)}; },
      [&](const Arrays& in) {
        Arrays next = repeat(2 * half - 1, {in[0], like(in[1], false)}, rotate);
        next.push_back(in[2] + 1);
        return next;
      });
  Array both = narrow(swept[0], -1, 0, count);
  const Arrays lengths = sorted(vector_norm(narrow(both, -2, 0, rows), 2, -2), -1, true);
  both = gather(both, Places::elements(-1, expand(lengths[1], both.sizes())));
  return {narrow(both, -2, 0, rows), lengths[0], narrow(both, -2, rows, count)};
}

// Scaled to about 1, so that squares stay in range.
Array scale_of(Array a) {
  const Array largest = amax(abs(a), {-2, -1});
  return where(largest == 0, 1, largest);
}

// QR completes U, also where singular values vanish.
Arrays svd(const Call& call) {
  const bool is_wide = call[0].size(-1) > call[0].size(-2);
  const Array a = is_wide ? adjoint(call[0]) : call[0];
  const int64_t count = a.size(-1);
  const int64_t columns = call.flag(1) ? a.size(-2) : count;
  Arrays parts{identity(a, a.size(-2)), a, a};
  if (count > 0) {
    call.refuse(~(abs(a) < kInfinity), "the input holds values that are not finite",
                ErrorKind::LinAlg);
    parts = orthogonalized(a / real_as(scale_of(a), a));
    const Arrays factors = qr(parts[0], columns);
    const Array diagonal =
        sum(where(rows_of(factors[1]) == columns_of(factors[1]), factors[1], 0), -2);
    parts[0] =
        where(pad_along(real(diagonal) < 0, -1, 0, columns - count), -factors[0], factors[0]);
    parts[1] = parts[1] * scale_of(a);
  }
  return {parts[is_wide ? 2 : 0], parts[1], adjoint(parts[is_wide ? 0 : 2])};
}

// A shift makes the matrix positive, and its singular vectors are then its eigenvectors.
Arrays eigh(const Call& call) {
  const bool is_lower = call.text(1) == "L" || call.text(1) == "l";
  const Array given = is_lower ? call[0] : adjoint(call[0]);
  const Array a = where(rows_of(given) == columns_of(given), real_as(given, given),
                        where(rows_of(given) > columns_of(given), given, adjoint(given)));
  const Array scaled = a / real_as(scale_of(a), a);
  const Array shift = real_as(2 * amax(sum(abs(scaled), -1), -2), a);
  const Array vectors = flip(orthogonalized(scaled + shift * identity(a, a.size(-1)))[2], -1);
  return {sorted(real(sum(conj(vectors) * matmul(a, vectors), -2)), -1)[0], vectors};
}

// XLA transforms the last dimension, and divides an inverse transform by its length.
Array fourier(Array x, int64_t dim, std::string_view kind, int64_t length, int64_t normalization) {
  x = transpose(x, dim, -1);
  Shape shape{x.sizes(), kind == "IRFFT" ? real_dtype(x.dtype()) : complex_dtype(x.dtype())};
  shape.sizes.back() = kind == "RFFT" ? length / 2 + 1 : length;
  Instruction instruction(
      "fft",
      format_text("fft_type = #stablehlo<fft_type {}>, fft_length = array<i64: {}>", kind, length));
  x = x.builder().add(std::move(instruction), x, shape)[0];
  const double power = (kind.starts_with('I') ? 1 : 0) - static_cast<double>(normalization) / 2;
  return transpose(power == 0 ? x : x * std::pow(static_cast<double>(length), power), dim, -1);
}

Array complex_transform(const Call& call, Array x, Ints dims, bool forward) {
  for (const int64_t d : dims)
    x = fourier(x, d, forward ? "FFT" : "IFFT", x.size(d), call.integer(2));
  return x;
}

Array from_real(const Call& call) {
  const Ints dims = call.ints(1);
  if (!call.flag(3)) return complex_transform(call, call.as_result(0), dims, true);
  const Array x = fourier(call[0], dims.back(), "RFFT", call[0].size(dims.back()), call.integer(2));
  return complex_transform(call, x, dims.drop_last(), true);
}

// The constant and the highest frequency have no imaginary part to contribute.
Array to_real(const Call& call) {
  const Ints dims = call.ints(1);
  Array x = complex_transform(call, call[0], dims.drop_last(), false);
  const Array frequency = iota_like(x, dims.back());
  x = where((frequency == 0) | (2 * frequency == like(frequency, call.integer(3))), real_as(x, x),
            x);
  return fourier(x, dims.back(), "IRFFT", call.integer(3), call.integer(2));
}

}  // namespace

Lowerings linalg_lowerings() {
  using C = const Call&;
  return {
      {"linalg_solve_triangular",
       [](C c) { return solve_triangular(c[0], c[1], c.flag(2), c.flag(3), c.flag(4)); }},
      {"linalg_cholesky_ex", cholesky},
      {"linalg_lu_factor_ex", lu_factor},
      {"_lu_row_order", [](C c) { return row_order(c, c[0], c.integer(1)); }},
      {"linalg_lu_solve", lu_solve},
      {"geqrf", [](C c) { return householder(c[0]); }},
      {"linalg_qr", [](C c) { return qr(c[0], c.results[1].sizes[c[0].dim() - 2]); }},
      {"linalg_svd", svd},
      {"linalg_eigh", eigh},
      {"_fft_c2c", [](C c) { return complex_transform(c, c[0], c.ints(1), c.flag(3)); }},
      {"_fft_r2c", from_real},
      {"_fft_c2r", to_real},
  };
}

}  // namespace rushlight::stablehlo
