// Ties recorded values to storages, which is all that views and changes in place need.
//
// A tensor that is being computed has its true sizes and strides, on a storage with no memory. The
// storage's cell says which value fills it. A view reads a window on that value, and a change gives
// the cell a new one. Any access to the bytes runs the work and ends the cell; a device's storage
// gets a new one, from its bytes, when an operator next uses it.
#pragma once

#include <vector>

#include "lazy/term.h"

namespace rushlight::lazy {

// The stand-in `layout` has no gaps.
Tensor tensor_holding(Handle value, const Tensor& layout, Device device);

// Whether its elements are all of its storage.
bool fills_storage(const Tensor& tensor);

// For a tensor on a device, or one on the CPU whose storage is pending.
Handle value_of(const Tensor& tensor);
// The value has the tensor's sizes and dtype.
void assign(const Tensor& tensor, Handle value);
// The value of a CPU tensor that is all of a pending storage, as that storage's first tensor was.
Handle whole_value_of(const Tensor& tensor);

// The values that fill the storages, where those are pending.
std::vector<Handle> values_in(Span<Ref<Storage>> storages);
// The storages with a cell. Those on the CPU are the deferred work.
std::vector<Ref<Storage>> deferred_storages();
std::vector<Tensor> device_tensors();
// Gives a CPU storage its bytes once its value has been scheduled. If that work failed, it raises,
// and so does each later access to the bytes.
void settle(Storage& storage);

// A copy of a CPU tensor's elements.
Handle upload(const Tensor& values, Device device);
// A device's tensor on the CPU, only for reading. The device keeps its value.
Tensor download(const Tensor& tensor);

}  // namespace rushlight::lazy
