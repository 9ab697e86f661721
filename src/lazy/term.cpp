#include "lazy/term.h"

#include <pthread.h>

#include <algorithm>

namespace rushlight::lazy {

// A forked child cannot unlock what its parent's thread has locked, so it takes a new one.
std::recursive_mutex& recording_mutex() {
  static std::recursive_mutex* current = [] {
    pthread_atfork([] { current->lock(); }, [] { current->unlock(); },
                   [] { current = new std::recursive_mutex; });
    return new std::recursive_mutex;
  }();
  return *current;
}

Handle::Handle(Ref<Term> term, int64_t index) : term_(std::move(term)), index_(index) {
  if (term_) ++output().handles;
}

Handle::Handle(const Handle& other) : Handle(other.term_, other.index_) {}

Handle& Handle::operator=(Handle other) noexcept {
  std::swap(term_, other.term_);
  std::swap(index_, other.index_);
  return *this;
}

Handle::~Handle() {
  if (!term_ || --output().handles > 0) return;
  const std::lock_guard lock(recording_mutex());
  output().slot = {};
}

Output& Handle::output() const { return term_->outputs[index_]; }

Term::Term(Kind kind, const OpDef* op, std::vector<Operand> operands, Tensors examples)
    : kind(kind), op(op), operands(std::move(operands)), outputs(examples.size()) {
  static std::atomic<uint64_t> made{0};
  sequence = made++;
  for (int64_t i = 0; i < examples.size(); ++i) outputs[i].example = examples[i];
  const std::lock_guard lock(recording_mutex());
  for (const Operand& operand : this->operands) {
    if (operand.tensor) depth = std::max(depth, operand.tensor.term().depth);
  }
  depth += kind != Scheduled;
}

void Term::mark_scheduled() {
  kind = Scheduled;
  depth = 0;
  operands = std::vector<Operand>();
}

Handle handle_on(Buffer buffer, const Tensor& example) {
  auto term = make_ref<Term>(Term::Scheduled, nullptr, std::vector<Operand>(), example);
  Ref<Slot>& slot = term->outputs[0].slot = make_ref<Slot>();
  slot->buffer = std::move(buffer);
  slot->is_done = true;
  return {std::move(term), 0};
}

std::vector<Ref<Term>> pending_terms(Span<Handle> roots) {
  static uint64_t walks = 0;
  const uint64_t walk = ++walks;
  std::vector<Ref<Term>> terms;
  const auto reach = [&](Term& term) {
    if (std::exchange(term.last_walk, walk) == walk) return;
    for (Output& output : term.outputs) {
      output.inner_uses = 0;
      output.number = -1;
    }
    if (term.kind != Term::Scheduled) terms.emplace_back(&term);
  };
  for (const Handle& root : roots) reach(root.term());
  for (size_t next = 0; next < terms.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    for (const Operand& operand : terms[next]->operands) {
      if (!operand.tensor) continue;
      reach(operand.tensor.term());
      ++operand.tensor.output().inner_uses;
    }
  }
  std::sort(terms.begin(), terms.end(),
            [](const Ref<Term>& a, const Ref<Term>& b) { return a->sequence < b->sequence; });
  return terms;
}

}  // namespace rushlight::lazy
