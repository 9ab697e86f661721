// The pickle machine: a stack, marks on it, and a memo. Nothing here recurses.
#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "core/threads.h"
#include "io/pickle.h"
#include "io/pickle_codes.h"

namespace rushlight::io {
namespace {

using Value = PickleBuilder::Value;
using Text = PickleBuilder::Text;
using Container = PickleBuilder::Container;

constexpr int kNewestProtocol = 5;
constexpr int64_t kStepsPerPoll = 1 << 16;
// No name of a module or a class is longer, so longer strings need not be remembered.
constexpr size_t kLongestName = 255;

struct Item {
  Value value = 0;
  int32_t depth = 0;
  // An index into the remembered strings, or -1.
  int64_t name = -1;
  int64_t expansion = 1;
};

class Unpickler {
 public:
  Unpickler(const Source& source, int64_t offset, PickleBuilder& builder)
      : code_(source, offset), builder_(builder) {}

  Unpickled run() {
    for (int64_t steps = 1;; ++steps) {
      const Code code = code_.next();
      if (code == Code::Stop) return {top().value, code_.end()};
      code_.expect(
          move_items(code) || push_constant(code) || build_container(code) || build_object(code),
          "the opcode {} is not one of protocols 2 to 5 that a checkpoint may use",
          static_cast<int>(code));
      if (steps % kStepsPerPoll == 0) poll_interrupt();
    }
  }

 private:
  int64_t number() const { return static_cast<int64_t>(little_endian(code_.argument())); }
  int64_t above_mark() const { return std::ssize(stack_) - (marks_.empty() ? 0 : marks_.back()); }

  Item& top() {
    code_.expect(above_mark() > 0, "it is corrupt, since the stack is empty");
    return stack_.back();
  }

  // Removes the latest mark, and tells how many items lie above it.
  int64_t close_mark() {
    code_.expect(!marks_.empty(), "it is corrupt, since a mark is missing");
    const int64_t count = above_mark();
    marks_.pop_back();
    return count;
  }

  // Moves items to `taken_`, and describes a value that would hold them.
  Item take(int64_t count) {
    code_.expect(count <= above_mark(), "it is corrupt, since the stack lacks {} items", count);
    Item holder;
    taken_.clear();
    for (const Item& item : Span<Item>(stack_).last(count)) {
      taken_.push_back(item.value);
      holder.depth = std::max(holder.depth, item.depth + 1);
      holder.expansion += item.expansion;
    }
    code_.expect(holder.depth <= kMaxPickleDepth, "values nest more than {} deep", kMaxPickleDepth);
    stack_.resize(stack_.size() - count);
    return holder;
  }

  bool push(Value value, int32_t depth = 0) {
    stack_.push_back({value, depth});
    return true;
  }

  // Each of the next four returns whether the instruction was of its kind.
  bool move_items(Code code) {
    switch (code) {
      case Code::Protocol:
        code_.expect(number() <= kNewestProtocol, "protocol {} is unknown", number());
        return true;
      case Code::Frame:
        return true;
      case Code::Mark:
        marks_.push_back(std::ssize(stack_));
        return true;
      case Code::Pop:
        take(above_mark() > 0 ? 1 : close_mark());
        return true;
      case Code::PopMark:
        take(close_mark());
        return true;
      case Code::Duplicate:
        stack_.push_back(top());
        return true;
      case Code::Put1:
      case Code::Put4:
        memo_.insert_or_assign(memo_.end(), number(), top());
        return true;
      case Code::Memoize:
        memo_.insert_or_assign(memo_.end(), std::ssize(memo_), top());
        return true;
      case Code::Get1:
      case Code::Get4:
        code_.expect(memo_.contains(number()), "it is corrupt, since the memo lacks {}", number());
        stack_.push_back(memo_[number()]);
        return true;
      default:
        return false;
    }
  }

  bool push_constant(Code code) {
    switch (code) {
      case Code::None:
        return push(builder_.none());
      case Code::True:
      case Code::False:
        return push(builder_.boolean(code == Code::True));
      case Code::Unsigned1:
      case Code::Unsigned2:
        return push(builder_.integer(number()));
      case Code::Signed4:
        return push(builder_.integer(static_cast<int32_t>(number())));
      case Code::Long1:
      case Code::Long4:
        return push(long_integer());
      case Code::Float:
        return push(builder_.real(std::bit_cast<double>(__builtin_bswap64(number()))));
      case Code::Utf8Of1:
      case Code::Utf8Of4:
      case Code::Utf8Of8:
        return push_string();
      case Code::Bytes1:
      case Code::Bytes4:
      case Code::Bytes8:
        return push(builder_.text(Text::Bytes, code_.argument()));
      case Code::ByteArray8:
        return push(builder_.text(Text::ByteArray, code_.argument()));
      case Code::OldString1:
      case Code::OldString4:
        return push(builder_.text(Text::OldString, code_.argument()));
      default:
        return false;
    }
  }

  bool build_container(Code code) {
    switch (code) {
      case Code::Tuple:
        return collect(Container::Tuple, close_mark());
      case Code::Tuple0:
        return collect(Container::Tuple, 0);
      case Code::Tuple1:
        return collect(Container::Tuple, 1);
      case Code::Tuple2:
        return collect(Container::Tuple, 2);
      case Code::Tuple3:
        return collect(Container::Tuple, 3);
      case Code::FrozenSet:
        return collect(Container::FrozenSet, close_mark());
      case Code::EmptyList:
        return collect(Container::List, 0);
      case Code::EmptyDict:
        return collect(Container::Dict, 0);
      case Code::EmptySet:
        return collect(Container::Set, 0);
      case Code::Append:
        return extend(Container::List, 1);
      case Code::Appends:
        return extend(Container::List, close_mark());
      case Code::SetItem:
        return extend(Container::Dict, 2);
      case Code::SetItems:
        return extend(Container::Dict, close_mark());
      case Code::AddItems:
        return extend(Container::Set, close_mark());
      default:
        return false;
    }
  }

  bool build_object(Code code) {
    int32_t depth = 0;
    switch (code) {
      case Code::Global:
        return push(builder_.global(code_.module(), code_.name()));
      case Code::StackGlobal: {
        const std::string_view name = pop_name();
        return push(builder_.global(pop_name(), name));
      }
      case Code::Reduce:
        depth = take(2).depth;
        return push(builder_.call(taken_[0], taken_[1]), depth);
      case Code::NewObject:
        depth = take(2).depth;
        return push(builder_.create(taken_[0], taken_[1], std::nullopt), depth);
      case Code::NewObjectWithKeywords:
        depth = take(3).depth;
        return push(builder_.create(taken_[0], taken_[1], taken_[2]), depth);
      case Code::PersistentId:
        depth = take(1).depth;
        return push(builder_.persistent(taken_[0]), depth);
      case Code::Build: {
        const Value target = deepen_top(take(1));
        builder_.set_state(target, taken_[0]);
        return true;
      }
      default:
        return false;
    }
  }

  Value long_integer() {
    const std::string_view bytes = code_.argument();
    if (bytes.size() > sizeof(int64_t)) return builder_.text(Text::LargeInteger, bytes);
    const size_t unused_bits = bytes.empty() ? 0 : 64 - 8 * bytes.size();
    return builder_.integer(number() << unused_bits >> unused_bits);
  }

  bool push_string() {
    push(builder_.text(Text::Utf8, code_.argument()));
    if (code_.argument().size() <= kLongestName) {
      stack_.back().name = std::ssize(names_);
      names_.emplace_back(code_.argument());
    }
    return true;
  }

  std::string_view pop_name() {
    const int64_t index = top().name;
    code_.expect(index >= 0, "it is corrupt, since a global's name is not a short string");
    stack_.pop_back();
    return names_[index];
  }

  bool collect(Container kind, int64_t count) {
    Item item = take(count);
    code_.expect(item.expansion <= kMaxTupleExpansion, "a tuple expands to more than {} items",
                 kMaxTupleExpansion);
    item.value = builder_.container(kind, taken_);
    stack_.push_back(item);
    return true;
  }

  Value deepen_top(const Item& holder) {
    Item& target = top();
    target.depth = std::max(target.depth, holder.depth);
    return target.value;
  }

  bool extend(Container kind, int64_t count) {
    code_.expect(kind != Container::Dict || count % 2 == 0,
                 "it is corrupt, since a key has no value");
    const Value target = deepen_top(take(count));
    builder_.extend(kind, target, taken_);
    return true;
  }

  Instructions code_;
  PickleBuilder& builder_;
  std::vector<Item> stack_;
  std::vector<int64_t> marks_;
  // Not hashed, since the file chooses the keys and could make them collide.
  std::map<int64_t, Item> memo_;
  std::vector<std::string> names_;
  std::vector<Value> taken_;
};

}  // namespace

Unpickled unpickle(const Source& source, int64_t offset, PickleBuilder& builder) {
  return Unpickler(source, offset, builder).run();
}

}  // namespace rushlight::io
