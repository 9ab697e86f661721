// What the linear algebra operators share: checks, and batches of matrices as LAPACK wants them.
#pragma once

#include <algorithm>
#include <string_view>
#include <tuple>

#include "core/function_ref.h"
#include "ops/define.h"
#include "ops/linalg/lapack.h"
#include "ops/tracking.h"

namespace rushlight::linalg {

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;
using Quadruple = std::tuple<Tensor, Tensor, Tensor, Tensor>;

void check_matrix(const Tensor& a, std::string_view name = "A");
void check_square(const Tensor& a, std::string_view name = "A");
// Raises unless it has one of the four dtypes that LAPACK knows.
void check_precision(const Tensor& a);
void check_same_dtype(const Tensor& a, const Tensor& b);
// For A X = B, or else X A = B, with a square A.
void check_system(const Tensor& a, const Tensor& b, bool left);
// Whether B, beside a batch of matrices A, stands for vectors.
bool holds_vectors(const Tensor& a, const Tensor& b);

inline Ints batch_of(const Tensor& a) { return a.sizes().drop_last(2); }
inline int64_t shorter_side(const Tensor& a) { return std::min(a.size(-2), a.size(-1)); }
double epsilon_of(DType dtype);

// Uninitialised, with each matrix laid out by columns.
Tensor allocate_columns(Ints batch, int64_t rows, int64_t columns, const Options& options);
// A copy laid out by columns, broadcast to `batch` if one is given.
Tensor copy_to_columns(const Tensor& a, OptionalInts batch = {});
// The same without a copy where none is needed, and so only for reading.
Tensor as_columns(const Tensor& a);
// One int32 zero for each matrix, for LAPACK's status.
Tensor blank_info(const Tensor& a);

// The items of a gapless batch: matrices by columns, vectors or numbers.
class Stack {
 public:
  // An item has the last `item_rank` dimensions. Items are numbered as if broadcast to `batch`.
  explicit Stack(const Tensor& tensor, int64_t item_rank = 2, OptionalInts batch = {});

  char* operator[](int64_t index) const;
  int32_t* integers(int64_t index) const { return reinterpret_cast<int32_t*>((*this)[index]); }
  // The distance between a matrix's columns, which LAPACK wants positive.
  int64_t lead() const { return lead_; }
  char* at(int64_t index, int64_t row, int64_t column) const {
    return (*this)[index] + (column * lead_ + row) * itemsize_;
  }

 private:
  char* data_;
  int64_t itemsize_;
  int64_t lead_;
  Dims batch_;
  Dims steps_;
};

// Calls body(i) for each matrix of `a`, on several threads, unless `a` has no data.
void for_each_matrix(const Tensor& a, FunctionRef<void(int64_t)> body);
// Calls body(i, first, count) for runs of the columns of each matrix, or else of its rows. They are
// cut by shape alone.
void for_each_strip(const Tensor& b, bool of_columns,
                    FunctionRef<void(int64_t, int64_t, int64_t)> body);

// " (batch element 3)", or nothing for a single matrix.
std::string which_matrix(int64_t batch_rank, int64_t index);
// LAPACK's iterations may never end on NaN or infinity, so those raise LinAlgError first.
void check_finite(const Tensor& a);
// Raises LinAlgError unless every status is zero.
void check_converged(const Tensor& info);

Tensor identity_like(const Tensor& a);
inline Tensor main_diagonal(const Tensor& a) { return diagonal(a, 0, -2, -1); }
// The gradient for A, from that for its pseudoinverse.
Tensor pseudoinverse_gradient(const Tensor& grad, const Tensor& a, const Tensor& pseudoinverse);

}  // namespace rushlight::linalg
