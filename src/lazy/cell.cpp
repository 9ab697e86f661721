#include "lazy/cell.h"

#include "core/deferred.h"
#include "core/stand_in.h"
#include "lazy/jobs.h"
#include "lazy/metrics.h"
#include "lazy/native.h"

namespace rushlight::lazy {
namespace {

class Cell final : public PendingWork {
 public:
  struct Contents {
    Handle value;
    // A stand-in that says how the value's elements lie in the storage.
    Tensor layout;
  };

  Cell(Storage& storage, Contents contents)
      : contents(std::move(contents)),
        storage_(storage),
        list_(storage.device().type == DeviceType::CPU ? deferred() : on_devices()) {}
  ~Cell() override { unlist(); }

  void finish(Storage& storage) override {
    if (is_deferred()) finish_deferred_work("the tensor's values were read");
    settle(storage);
  }

  // The caller holds the mutex.
  void enlist() {
    if (position_ >= 0) return;
    position_ = std::ssize(list_);
    list_.push_back(this);
    if (is_deferred() && position_ == 0) process_layers |= bit(Layer::Lazy);
  }

  void unlist() {
    const std::lock_guard lock(recording_mutex());
    if (position_ < 0) return;
    list_.back()->position_ = position_;
    list_[position_] = list_.back();
    list_.pop_back();
    position_ = -1;
    if (is_deferred() && list_.empty()) process_layers &= ~bit(Layer::Lazy);
  }

  // Null if it is being destroyed.
  Ref<Storage> storage() const {
    return storage_.retain_if_alive() ? Ref<Storage>::adopt(&storage_) : Ref<Storage>();
  }

  static std::vector<Cell*>& deferred() {
    static auto& cells = *new std::vector<Cell*>;
    return cells;
  }

  static std::vector<Cell*>& on_devices() {
    static auto& cells = *new std::vector<Cell*>;
    return cells;
  }

  Contents contents;

 private:
  bool is_deferred() const { return &list_ == &deferred(); }

  Storage& storage_;
  std::vector<Cell*>& list_;
  int64_t position_ = -1;
};

using Contents = Cell::Contents;

Cell* cell_of(const Storage& storage) { return static_cast<Cell*>(storage.pending.get()); }

Contents contents_of(const Storage& storage) {
  const std::lock_guard lock(recording_mutex());
  return storage.pending ? cell_of(storage)->contents : Contents();
}

// Memory that the storage had stays with it, unused, until its bytes are asked for.
void fill(Storage& storage, Contents contents) {
  const std::lock_guard lock(recording_mutex());
  if (storage.pending) {
    std::swap(cell_of(storage)->contents, contents);
  } else {
    storage.pending = make_ref<Cell>(storage, std::move(contents));
  }
  cell_of(storage)->enlist();
}

Handle send(Tensor values, Device device) {
  const Timed timed("TransferToDeviceTime");
  add_sample("OutboundData", static_cast<double>(values.numel() * values.itemsize()));
  const Tensor example = stand_in_for(values);
  return handle_on(backend().upload(std::move(values), device.index), example);
}

// Moves the storage's bytes to the device if they are not there.
Contents contents_for(const Tensor& tensor) {
  Storage& storage = *tensor.storage();
  if (Contents contents = contents_of(storage); contents.value) return contents;
  const UnseenCalls unseen;
  const int64_t nbytes = storage.nbytes();
  const auto memory = make_ref<Storage>(nbytes, DeviceType::CPU, Ref<PendingWork>());
  const DType unit = nbytes % tensor.itemsize() == 0 ? tensor.dtype() : DType::UInt8;
  Tensor values = fills_storage(tensor)
                      ? tensor_on(memory, tensor.dtype(), tensor.sizes(), tensor.strides(), 0)
                      : tensor_on(memory, unit, nbytes / size_of(unit), 1, 0);
  const Tensor layout = stand_in_for(values);
  if (storage.resizable()) {
    memory->swap_bytes(storage);
  } else {
    values = copy_as(
        tensor_on(tensor.storage(), values.dtype(), values.sizes(), values.strides(), 0), layout);
  }
  Contents contents{send(std::move(values), storage.device()), layout};
  fill(storage, contents);
  return contents;
}

Handle view_term(Term::Kind kind, Contents base, const Tensor& view, Handle value = {}) {
  const Tensor geometry = stand_in_for(view);
  std::vector<Operand> operands(kind == Term::Put ? 4 : 3);
  operands[0].tensor = std::move(base.value);
  operands[1].value = base.layout;
  operands[2].value = geometry;
  if (kind == Term::Put) operands[3].tensor = std::move(value);
  return {make_ref<Term>(kind, nullptr, std::move(operands),
                         kind == Term::Put ? base.layout : geometry),
          0};
}

Ref<Slot> slot_of(const Handle& value) {
  const std::lock_guard lock(recording_mutex());
  return value.output().slot;
}

// Waits for it.
Tensor fetch(const Contents& contents, Device device) {
  const bool is_on_device = device.type != DeviceType::CPU;
  if (is_on_device) start({contents.value}, device.index, false);
  const Ref<Slot> slot = slot_of(contents.value);
  wait_for(*slot);
  if (is_on_device) raise_unseen_error();
  if (slot->error) raise_late(*slot->error);
  const Tensor& layout = contents.layout;
  if (!is_on_device) return native_backend().download(slot->buffer, layout.sizes(), layout.dtype());
  const Timed timed("TransferFromDeviceTime");
  add_sample("InboundData", static_cast<double>(layout.numel() * layout.itemsize()));
  const UnseenCalls unseen;
  return backend().download(slot->buffer, layout.sizes(), layout.dtype());
}

// Whether only the cell, and the caller's copy of its contents, can reach the fetched memory.
bool can_take(const Tensor& values, const Contents& contents) {
  const std::lock_guard lock(recording_mutex());
  const Output& output = contents.value.output();
  const Buffer& kept = output.slot->buffer;
  const bool is_kept = kept.is_tensor() && kept.tensor().is_same(values);
  const Storage& memory = *values.storage();
  return (!is_kept || (output.handles == 2 && output.slot->use_count() == 1)) &&
         values.impl()->use_count() == 1 + is_kept && memory.use_count() == 1 &&
         memory.resizable() && fills_storage(values) && is_laid_out_as(values, contents.layout);
}

}  // namespace

Tensor tensor_holding(Handle value, const Tensor& layout, Device device) {
  auto storage = make_ref<Storage>(layout.numel() * layout.itemsize(), device, Ref<PendingWork>());
  fill(*storage, {std::move(value), layout});
  auto impl = make_ref<TensorImpl>(std::move(storage), layout.dtype(), device);
  impl->set_geometry(layout.sizes(), layout.strides(), 0);
  return Tensor(std::move(impl));
}

bool fills_storage(const Tensor& tensor) {
  return tensor.offset() == 0 && tensor.is_dense() &&
         tensor.numel() * tensor.itemsize() == tensor.storage()->nbytes();
}

Handle value_of(const Tensor& tensor) {
  Contents contents = contents_for(tensor);
  if (is_laid_out_as(tensor, contents.layout)) return contents.value;
  return view_term(Term::Window, std::move(contents), tensor);
}

void assign(const Tensor& tensor, Handle value) {
  if (tensor.numel() == 0) return;
  if (fills_storage(tensor))
    return fill(*tensor.storage(), {std::move(value), stand_in_for(tensor)});
  const Contents old = contents_for(tensor);
  fill(*tensor.storage(), {view_term(Term::Put, old, tensor, std::move(value)), old.layout});
}

Handle whole_value_of(const Tensor& tensor) {
  const Contents contents = contents_of(*tensor.storage());
  return contents.value && is_laid_out_as(tensor, contents.layout) ? contents.value : Handle();
}

std::vector<Handle> values_in(Span<Ref<Storage>> storages) {
  std::vector<Handle> values;
  for (const Ref<Storage>& storage : storages) {
    if (Handle value = contents_of(*storage).value) values.push_back(std::move(value));
  }
  return values;
}

std::vector<Ref<Storage>> deferred_storages() {
  std::vector<Ref<Storage>> storages;
  const std::lock_guard lock(recording_mutex());
  for (const Cell* cell : Cell::deferred()) {
    if (Ref<Storage> storage = cell->storage()) storages.push_back(std::move(storage));
  }
  return storages;
}

std::vector<Tensor> device_tensors() {
  std::vector<Tensor> tensors;
  const std::lock_guard lock(recording_mutex());
  for (const Cell* cell : Cell::on_devices()) {
    Ref<Storage> storage = cell->storage();
    if (!storage) continue;
    const Tensor& layout = cell->contents.layout;
    tensors.push_back(
        tensor_on(std::move(storage), layout.dtype(), layout.sizes(), layout.strides(), 0));
  }
  return tensors;
}

void settle(Storage& storage) {
  // Another thread may give the cell a new value, or end it, meanwhile.
  for (Contents contents = contents_of(storage); contents.value; contents = contents_of(storage)) {
    if (storage.device().type == DeviceType::CPU) {
      const Ref<Slot> slot = slot_of(contents.value);
      if (!slot) return finish_deferred_work("the tensor's values were read");
      wait_for(*slot);
      const std::lock_guard lock(recording_mutex());
      if (slot->error && storage.pending) cell_of(storage)->unlist();
    }
    Tensor values = fetch(contents, storage.device());
    if (!can_take(values, contents)) values = copy_as(values, contents.layout);
    const std::lock_guard lock(recording_mutex());
    if (!storage.pending || cell_of(storage)->contents.value != contents.value) continue;
    storage.swap_bytes(*values.storage());
    cell_of(storage)->unlist();
    storage.pending = {};
  }
}

Handle upload(const Tensor& values, Device device) {
  const UnseenCalls unseen;
  const Tensor layout = allocate_strided(values.sizes(), dense_strides_like(values),
                                         {values.dtype(), DeviceType::Meta});
  return send(copy_as(values, layout), device);
}

Tensor download(const Tensor& tensor) {
  const Contents contents = contents_for(tensor);
  const Tensor base = fetch(contents, tensor.device());
  return window_of(base, contents.layout, tensor);
}

}  // namespace rushlight::lazy
