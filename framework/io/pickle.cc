#include "framework/io/pickle.h"

#include <cstddef>
#include <cstring>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

constexpr size_t kMaxOpcodes = size_t{1} << 21;
// This bounds nesting too. Python writes 1,000 pairs of a dict at a time.
constexpr size_t kMaxStack = 4096;
constexpr size_t kMaxStringBytes = 1024;
// A dict may be referred to many times, so the result could outgrow the file.
constexpr size_t kMaxResultBytes = size_t{64} << 20;

// As Python's pickletools names them.
enum class Opcode : uint8_t {
  kMark = '(',
  kStop = '.',
  kBinInt1 = 'K',
  kNone = 'N',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kShortBinUnicode = 0x8c,
  kMemoize = 0x94,
  kFrame = 0x95,
};

struct Mark {};
struct DictIndex {
  size_t index;
};
using Object =
    std::variant<std::monostate, Mark, bool, std::string_view, DictIndex>;
using Dict = absl::flat_hash_map<std::string_view, Object>;

absl::Status Malformed() {
  return absl::InvalidArgumentError("it is truncated or malformed");
}

absl::Status PastLimit(size_t limit, std::string_view of) {
  return absl::InvalidArgumentError(
      absl::StrCat("it is past the limit of ", limit, " ", of));
}

class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : rest_(bytes) {}

  absl::StatusOr<PickledFlags> Read() {
    for (size_t count = 0; count < kMaxOpcodes; ++count) {
      REGATTA_ASSIGN_OR_RETURN(const uint64_t opcode, Number(1));
      if (static_cast<Opcode>(opcode) == Opcode::kStop) return Result();
      REGATTA_RETURN_IF_ERROR(Step(static_cast<Opcode>(opcode)));
    }
    return PastLimit(kMaxOpcodes, "opcodes");
  }

 private:
  absl::Status Step(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto:
        return Number(1).status();
      case Opcode::kFrame:
        return Number(8).status();
      case Opcode::kMark:
        return Push(Mark());
      case Opcode::kNone:
        return Push(std::monostate());
      case Opcode::kNewTrue:
      case Opcode::kNewFalse:
        return Push(opcode == Opcode::kNewTrue);
      case Opcode::kBinInt1: {
        REGATTA_ASSIGN_OR_RETURN(const uint64_t number, Number(1));
        return Push(number != 0);
      }
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode:
        return PushString(1);
      case Opcode::kBinString:
      case Opcode::kBinUnicode:
        return PushString(4);
      case Opcode::kEmptyDict:
        dicts_.emplace_back();
        return Push(DictIndex{dicts_.size() - 1});
      case Opcode::kSetItem:
        return stack_.size() < 2 ? Malformed() : SetItems(stack_.size() - 2);
      case Opcode::kSetItems:
        return SetMarkedItems();
      case Opcode::kMemoize:
        return Remember(memo_.size());
      case Opcode::kBinPut:
      case Opcode::kLongBinPut:
        return Remember(Number(opcode == Opcode::kBinPut ? 1 : 4));
      case Opcode::kBinGet:
      case Opcode::kLongBinGet:
        return Recall(Number(opcode == Opcode::kBinGet ? 1 : 4));
      default:
        return absl::InvalidArgumentError(absl::StrCat(
            "it is not a pickle of plain data (opcode 0x",
            absl::Hex(static_cast<uint8_t>(opcode), absl::kZeroPad2), ")"));
    }
  }

  absl::StatusOr<std::string_view> Take(size_t count) {
    if (count > rest_.size()) return Malformed();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  absl::StatusOr<uint64_t> Number(size_t width) {
    REGATTA_ASSIGN_OR_RETURN(const std::string_view bytes, Take(width));
    uint64_t number = 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  absl::Status Push(const Object& object) {
    if (stack_.size() == kMaxStack) {
      return PastLimit(kMaxStack, "nested or pending objects");
    }
    stack_.push_back(object);
    return absl::OkStatus();
  }

  absl::Status PushString(size_t width) {
    REGATTA_ASSIGN_OR_RETURN(const uint64_t size, Number(width));
    REGATTA_ASSIGN_OR_RETURN(const std::string_view text, Take(size));
    if (size > kMaxStringBytes) {
      return PastLimit(kMaxStringBytes, "bytes in a string");
    }
    return Push(text);
  }

  absl::Status Remember(const absl::StatusOr<uint64_t>& slot) {
    if (!slot.ok() || stack_.empty()) return Malformed();
    memo_[*slot] = stack_.back();
    return absl::OkStatus();
  }

  absl::Status Recall(const absl::StatusOr<uint64_t>& slot) {
    const auto found = slot.ok() ? memo_.find(*slot) : memo_.end();
    return found == memo_.end() ? Malformed() : Push(found->second);
  }

  Dict* AsDict(const Object& object) {
    const auto* dict = std::get_if<DictIndex>(&object);
    return dict == nullptr ? nullptr : &dicts_[dict->index];
  }

  // Moves the keys and values from `first` on into the dict below them.
  absl::Status SetItems(size_t first) {
    Dict* dict = first == 0 ? nullptr : AsDict(stack_[first - 1]);
    if (dict == nullptr || (stack_.size() - first) % 2 != 0) return Malformed();
    for (size_t i = first; i < stack_.size(); i += 2) {
      const auto* key = std::get_if<std::string_view>(&stack_[i]);
      if (key == nullptr) return Malformed();
      (*dict)[*key] = stack_[i + 1];
    }
    stack_.resize(first);
    return absl::OkStatus();
  }

  absl::Status SetMarkedItems() {
    for (size_t at = stack_.size(); at-- > 0;) {
      if (!std::holds_alternative<Mark>(stack_[at])) continue;
      stack_.erase(stack_.begin() + static_cast<ptrdiff_t>(at));
      return SetItems(at);
    }
    return Malformed();
  }

  absl::StatusOr<PickledFlags> Result() {
    absl::Status other_data =
        absl::InvalidArgumentError("it is not a dict of dicts");
    const Dict* outer = stack_.size() == 1 ? AsDict(stack_[0]) : nullptr;
    if (outer == nullptr) return other_data;
    constexpr size_t kEntryBytes = 64;
    size_t bytes = 0;
    PickledFlags result;
    for (const auto& [name, object] : *outer) {
      const Dict* inner = AsDict(object);
      if (inner == nullptr) return other_data;
      auto& flags = result[std::string(name)];
      for (const auto& [key, value] : *inner) {
        bytes += kEntryBytes + key.size();
        if (bytes > kMaxResultBytes) {
          return PastLimit(kMaxResultBytes, "bytes, once unpacked");
        }
        if (const bool* flag = std::get_if<bool>(&value)) {
          flags.emplace(key, *flag);
        }
      }
    }
    return result;
  }

  std::string_view rest_;
  std::vector<Object> stack_;
  std::vector<Dict> dicts_;
  absl::flat_hash_map<uint64_t, Object> memo_;
};

}  // namespace

absl::StatusOr<PickledFlags> ParsePickledFlags(std::string_view bytes) {
  return Unpickler(bytes).Read();
}

}  // namespace regatta
