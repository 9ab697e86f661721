#include "profiler/event_log.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "autograd/watch.h"
#include "profiler/nesting.h"

namespace rushlight::profiler {
namespace {

// A block has at most a site for each event, so site numbers fit in 16 bits with one to spare.
constexpr int kLargestBlockShift = 15;
constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
constexpr uint16_t kMemorySite = UINT16_MAX;

// The distinct calls of one block. Each block has its own, so that a ring forgets them too.
class SiteTable {
 public:
  struct Entry {
    const OpDef* op;
    int64_t first_word;
    int32_t name_length;
    int32_t word_count;
    uint32_t hash;
    Scope scope;
    int64_t outputs = 0;
    int64_t bytes_written = 0;
  };

  // The words are those of the name, and then those of the arguments.
  uint16_t number_of(const Call& call, Ints words) {
    uint64_t mixed = reinterpret_cast<uintptr_t>(call.op) + static_cast<int>(call.scope);
    for (const int64_t word : words) mixed = std::rotl(mixed * kGoldenRatio, 29) ^ word;
    const auto hash = static_cast<uint32_t>(mixed * kGoldenRatio >> 32);
    for (size_t i = hash & (slots_.size() - 1); slots_[i] != 0; i = (i + 1) & (slots_.size() - 1)) {
      const Entry& entry = entries[slots_[i] - 1];
      if (entry.hash == hash && entry.op == call.op && entry.scope == call.scope &&
          entry.name_length == std::ssize(call.name) && words_of(entry) == words) {
        return slots_[i] - 1;
      }
    }
    return add(call, words, hash);
  }

  // For an operator whose arguments are not kept, which is most events.
  uint16_t number_of(const Call& call) {
    const uintptr_t key = reinterpret_cast<uintptr_t>(call.op) + static_cast<int>(call.scope);
    Recent& recent = recent_[key * kGoldenRatio >> 56];
    if (recent.key != key) [[unlikely]] {
      recent = {key, number_of(call, {})};
    }
    return recent.number;
  }

  std::string_view name_of(const Entry& entry) const {
    return {reinterpret_cast<const char*>(words_of(entry).data()),
            static_cast<size_t>(entry.name_length)};
  }
  Ints arguments_of(const Entry& entry) const {
    return words_of(entry).drop_first((entry.name_length + 7) / 8);
  }

  void clear() {
    entries.clear();
    words_.clear();
    recent_ = {};
    std::ranges::fill(slots_, 0);
  }

  std::vector<Entry> entries;

 private:
  struct Recent {
    uintptr_t key = 0;
    uint16_t number = 0;
  };

  Ints words_of(const Entry& entry) const {
    return {words_.data() + entry.first_word, entry.word_count};
  }

  [[gnu::noinline]] uint16_t add(const Call& call, Ints words, uint32_t hash) {
    const int64_t first = std::ssize(words_);
    words_.insert(words_.end(), words.begin(), words.end());
    entries.push_back({call.op, first, static_cast<int32_t>(call.name.size()),
                       static_cast<int32_t>(words.size()), hash, call.scope});
    size_t unplaced = entries.size() - 1;
    if (2 * entries.size() > slots_.size()) {
      slots_.assign(4 * slots_.size(), 0);
      unplaced = 0;
    }
    for (; unplaced < entries.size(); ++unplaced) {
      size_t i = entries[unplaced].hash & (slots_.size() - 1);
      while (slots_[i] != 0) i = (i + 1) & (slots_.size() - 1);
      slots_[i] = static_cast<uint16_t>(unplaced + 1);
    }
    return static_cast<uint16_t>(entries.size() - 1);
  }

  std::array<Recent, 256> recent_;
  std::vector<int64_t> words_;
  // An entry's number plus one, or zero.
  std::vector<uint16_t> slots_ = std::vector<uint16_t>(64);
};

void note_results(SiteTable::Entry& site, const Call& call, const Result& result) {
  if (result.tensors.empty() || !result.tensors[0].defined()) {
    // A gradient that nobody asked for may come first.
    site.outputs = 1;
  } else {
    site.outputs = result.tensors[0].numel();
  }
  const Tensors first = call.args.empty() ? Tensors() : call.args[0].tensors();
  const bool may_view = !call.op->returns_written && !first.empty() && first[0].defined();
  uint64_t bytes = 0;
  for (const Tensor& tensor : result.tensors) {
    if (!tensor.defined() || tensor.is_sparse()) continue;
    if (may_view && tensor.storage() == first[0].storage()) continue;
    bytes += static_cast<uint64_t>(tensor.numel()) * tensor.itemsize();
  }
  site.bytes_written = static_cast<int64_t>(bytes);
}

void copy_sites(const SiteTable& table, Reading& reading) {
  Trace& trace = reading.trace;
  for (const SiteTable::Entry& entry : table.entries) {
    const auto [named, is_new] = reading.name_numbers.try_emplace(
        display_name({entry.scope, entry.op, table.name_of(entry)}), trace.names.size());
    if (is_new) trace.names.push_back(named->first);
    const Ints arguments = table.arguments_of(entry);
    trace.sites.push_back({entry.op, std::ssize(trace.words),
                           static_cast<int32_t>(arguments.size()), named->second, entry.outputs,
                           entry.bytes_written, entry.scope});
    trace.words.insert(trace.words.end(), arguments.begin(), arguments.end());
  }
}

// A ring holds four blocks or so, and one more that is being overwritten.
int block_shift_for(const LogSettings& settings) {
  const int wanted = static_cast<int>(std::bit_width(static_cast<uint64_t>(settings.capacity)));
  return std::clamp(wanted - 3, 6, kLargestBlockShift);
}

}  // namespace

struct EventLog::Record {
  int64_t start;
  // Zero while it is open. For memory, the address.
  int64_t end;
  // For a function, the nodes that its thread had made before; for a backward event, the sequence
  // number; for a range, the thread that ended it; for memory, the bytes.
  int64_t value;
  int32_t frame;
  uint16_t site;
  uint16_t nodes_made;
};

struct EventLog::Block {
  uint64_t first = 0;
  std::unique_ptr<Record[]> records;
  std::vector<int64_t> counts;
  SiteTable sites;
};

EventLog::EventLog(const LogSettings& settings, const Clock& clock)
    : settings_(settings),
      clock_(clock),
      counters_(settings.metrics),
      counts_per_event_(settings.metrics_per_event ? counters_.size() : 0),
      thread_(thread_number()),
      block_shift_(block_shift_for(settings)) {}

EventLog::~EventLog() = default;

[[gnu::noinline]] void EventLog::add_block() {
  const int64_t size = int64_t{1} << block_shift_;
  std::unique_ptr<Block> block;
  if (settings_.ring && (std::ssize(blocks_) - 1) * size >= settings_.capacity) {
    block = std::move(blocks_.front());
    blocks_.pop_front();
    block->sites.clear();
  } else {
    block = std::make_unique<Block>();
    block->records = std::make_unique_for_overwrite<Record[]>(size);
    block->counts.resize(size * counts_per_event_);
  }
  block->first = next_;
  newest_ = blocks_.emplace_back(std::move(block)).get();
}

inline EventLog::Record* EventLog::add_record() {
  if (closed_ || (!settings_.ring && static_cast<int64_t>(next_) >= settings_.capacity)) {
    ++refused_;
    return nullptr;
  }
  const uint64_t size = uint64_t{1} << block_shift_;
  if ((next_ & (size - 1)) == 0) add_block();
  return &newest_->records[next_++ & (size - 1)];
}

inline EventLog::Block* EventLog::block_at(uint64_t position) const {
  if (closed_ || position == kDropped) return nullptr;
  if (position >= newest_->first) return newest_;
  const uint64_t oldest = blocks_.front()->first;
  return position < oldest ? nullptr : blocks_[(position - oldest) >> block_shift_].get();
}

uint64_t EventLog::begin(const Call& call, int32_t frame) {
  Words words;
  if (!call.name.empty()) {
    words.resize((std::ssize(call.name) + 7) / 8);
    words.back() = 0;
    std::memcpy(words.data(), call.name.data(), call.name.size());
  }
  if (settings_.shapes) pack(call.args, words);

  const BiasedLock::Guard guard(lock_, true);
  Record* record = add_record();
  if (!record) return kDropped;
  // Until it has a site it stands for no memory, in case adding the site fails.
  *record = {0, 0, 0, frame, kMemorySite, 0};
  SiteTable& sites = newest_->sites;
  record->site = call.op && words.empty() ? sites.number_of(call) : sites.number_of(call, words);
  record->value =
      call.scope == Scope::Function ? static_cast<int64_t>(autograd::nodes_made) : call.sequence;
  const uint64_t position = next_ - 1;
  for (int64_t m = 0; m < counts_per_event_; ++m) {
    newest_->counts[(position - newest_->first) * counts_per_event_ + m] = counters_.read(m);
  }
  record->start = clock_.ticks();
  return position;
}

void EventLog::end(uint64_t position, const Call* call, const Result* result) {
  const int64_t now = clock_.ticks();
  const BiasedLock::Guard guard(lock_, call != nullptr || thread_number() == thread_);
  Block* block = block_at(position);
  if (!block) return;
  Record& record = block->records[position - block->first];
  record.end = now;
  for (int64_t m = 0; m < counts_per_event_; ++m) {
    int64_t& count = block->counts[(position - block->first) * counts_per_event_ + m];
    count = counters_.read(m) - count;
  }
  SiteTable::Entry& site = block->sites.entries[record.site];
  if (call || site.scope == Scope::Function) {
    record.nodes_made = std::min<uint64_t>(autograd::nodes_made - record.value, UINT16_MAX);
    if (result && settings_.shapes) note_results(site, *call, *result);
  } else if (site.scope == Scope::User) {
    record.value = thread_number();
  }
}

void EventLog::add_memory(const void* address, int64_t bytes) {
  const BiasedLock::Guard guard(lock_, true);
  if (Record* record = add_record()) {
    *record = {clock_.ticks(), reinterpret_cast<intptr_t>(address), bytes, -1, kMemorySite, 0};
  }
}

void EventLog::read(Reading& reading, bool closes) {
  const BiasedLock::Guard guard(lock_, thread_number() == thread_);
  Trace& trace = reading.trace;
  const int64_t now = clock_.ticks();
  const uint64_t first = next_ - std::min<uint64_t>(next_, settings_.capacity);
  trace.dropped += refused_ + static_cast<int64_t>(first);
  for (int64_t m = 0; m < counters_.size(); ++m) trace.metric_totals[m] += counters_.read(m);
  const size_t needed = trace.events.size() + next_ - first;
  if (needed > trace.events.capacity()) {
    trace.events.reserve(std::max(needed, 2 * trace.events.size()));
  }
  closed_ |= closes;

  Nesting nesting(trace);
  for (std::unique_ptr<Block>& block : blocks_) {
    const auto first_site = static_cast<int32_t>(trace.sites.size());
    copy_sites(block->sites, reading);
    const uint64_t last = std::min(next_, block->first + (uint64_t{1} << block_shift_));
    for (uint64_t position = std::max(first, block->first); position < last; ++position) {
      const Record& record = block->records[position - block->first];
      const int64_t start = reading.clock.nanoseconds(record.start);
      if (record.site == kMemorySite) {
        nesting.add(Allocation{start, record.value, static_cast<uint64_t>(record.end), thread_});
        continue;
      }
      const bool ended = record.end != 0;
      const int64_t end = reading.clock.nanoseconds(ended ? record.end : now);
      Event event{.start = start,
                  .duration = std::max<int64_t>(0, end - start),
                  .site = first_site + record.site,
                  .thread = thread_,
                  .end_thread = thread_,
                  .frame = record.frame,
                  .nodes_made = record.nodes_made};
      const Scope scope = trace.sites[event.site].scope;
      if (scope == Scope::User && ended) event.end_thread = static_cast<int32_t>(record.value);
      if (scope == Scope::Backward || scope == Scope::BackwardTask) event.sequence = record.value;
      if (record.nodes_made > 0) {
        event.sequence = static_cast<int64_t>(autograd::sequence_of(thread_, record.value));
      }
      nesting.add(event);
      for (int64_t m = 0; m < counts_per_event_; ++m) {
        const int64_t count = block->counts[(position - block->first) * counts_per_event_ + m];
        trace.event_counts.push_back(ended ? count : counters_.read(m) - count);
      }
    }
    if (closes) block.reset();
  }
  if (closes) blocks_.clear();
}

}  // namespace rushlight::profiler
