#include "tests/fuzz/mutate.h"

#include <algorithm>
#include <limits>
#include <random>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/program_desc.h"
#include "framework/program_proto.h"
#include "framework/testing/damage.h"

namespace regatta::fuzz {
namespace {

constexpr int64_t kEdges[] = {64,
                              1000,
                              65'537,
                              int64_t{1} << 24,
                              std::numeric_limits<int32_t>::max(),
                              std::numeric_limits<int32_t>::min(),
                              int64_t{1} << 32,
                              int64_t{1} << 44,
                              int64_t{1} << 62,
                              std::numeric_limits<int64_t>::max(),
                              std::numeric_limits<int64_t>::min()};
constexpr double kReals[] = {0.5, -0.5, 1e-30, 1e30, -1e30};

class Mutator {
 public:
  explicit Mutator(uint32_t seed) : random_(seed) {}

  size_t Below(size_t count) { return random_() % count; }

  void ChangeBytes(std::string& bytes) {
    if (Below(6) > 0) {
      return Damage(bytes, [this](size_t count) { return Below(count); });
    }
    const int64_t number = Integer();
    bytes.replace(Below(bytes.size()), sizeof(number),
                  reinterpret_cast<const char*>(&number), sizeof(number));
  }

  void ChangeText(std::string& text) {
    constexpr std::string_view kDigits = "-0123456789";
    constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_";
    const size_t choice = Below(8);
    const std::string_view alphabet = choice < 6 ? kDigits : kLetters;
    const std::string_view token = Token(text, alphabet);
    std::string changed;
    if (choice < 4) {
      changed = absl::StrCat(Integer());
    } else if (choice == 4) {
      changed = Below(2) == 0 ? absl::StrCat(Real())
                              : absl::StrCat(token, ",", Integer());
    } else {
      changed = Token(text, alphabet);
    }
    text.replace(token.data() - text.data(), token.size(), changed);
  }

  void ChangeProgram(ProgramDesc& program) {
    BlockDesc& block =
        *program.mutable_block(static_cast<int>(Below(program.num_blocks())));
    if (block.ops().empty() || block.vars().empty()) return;
    VarDesc& var = *block.Var(block.vars()[Below(block.vars().size())].name());
    OpDesc& op = *block.mutable_op(Below(block.ops().size()));
    const size_t choice = Below(10);
    if (choice < 3) {
      std::vector<int64_t> shape = var.shape();
      Change(shape);
      var.set_shape(std::move(shape));
    } else if (choice == 3) {
      var.set_dtype(static_cast<PaddleDataType>(Below(7)));
    } else if (choice == 4 && !op.inputs().empty()) {
      const std::string slot = op.inputs()[Below(op.inputs().size())].name;
      op.SetInput(slot, std::vector<std::string>(Below(3), var.name()));
    } else if (!op.attrs().empty()) {
      const OpDesc::NamedAttribute attr = op.attrs()[Below(op.attrs().size())];
      std::visit(
          [&](auto value) {
            Change(value);
            op.SetAttr(attr.name, std::move(value));
          },
          attr.value.value());
    }
  }

 private:
  int64_t Integer() {
    return Below(2) == 0 ? static_cast<int64_t>(Below(12)) - 3
                         : kEdges[Below(std::size(kEdges))];
  }

  double Real() {
    return Below(2) == 0 ? static_cast<double>(Integer())
                         : kReals[Below(std::size(kReals))];
  }

  // A run of characters of `alphabet`, or else the empty end of the text.
  std::string_view Token(std::string_view text, std::string_view alphabet) {
    text.remove_prefix(std::min(
        text.find_first_of(alphabet, Below(text.size())), text.size()));
    return text.substr(0, text.find_first_not_of(alphabet));
  }

  template <typename T>
  void Change(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = !value;
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(Integer());
    } else if constexpr (std::is_floating_point_v<T>) {
      value = static_cast<T>(Real());
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (!value.empty()) ChangeBytes(value);
    }
  }

  template <typename T>
    requires(std::is_arithmetic_v<T> && !std::is_same_v<T, bool>)
  void Change(std::vector<T>& values) {
    if (values.empty() || Below(4) == 0) values.resize(Below(6), 1);
    if (!values.empty()) Change(values[Below(values.size())]);
  }

  std::minstd_rand random_;
};

}  // namespace

std::string Mutate(std::string bytes, uint32_t seed) {
  if (bytes.empty()) return absl::StrCat(seed);
  Mutator mutator(seed);
  if (mutator.Below(4) == 0) {
    mutator.ChangeBytes(bytes);
  } else if (absl::StatusOr<ProgramDesc> program = ParseProgram(bytes);
             program.ok()) {
    mutator.ChangeProgram(*program);
    return SerializeProgram(*program).value_or(bytes);
  } else if (bytes.find_first_of("0123456789") != std::string::npos &&
             (bytes.find('\0') == std::string::npos || mutator.Below(2) == 0)) {
    mutator.ChangeText(bytes);
  } else {
    mutator.ChangeBytes(bytes);
  }
  return bytes;
}

}  // namespace regatta::fuzz
