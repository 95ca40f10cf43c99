// A .pdiparams.info.

#include <cstdint>
#include <string>

#include "framework/base/status_macros.h"
#include "framework/io/pickle.h"
#include "tests/fuzz/target.h"

namespace regatta::fuzz {
namespace {

std::string Pickled(std::string_view text) {
  const auto size = static_cast<uint32_t>(text.size());
  return "X" + std::string(reinterpret_cast<const char*>(&size), sizeof(size)) +
         std::string(text);
}

std::string Pickled(const PickledFlags& weights) {
  std::string bytes = "\x80\2}";
  for (const auto& [name, flags] : weights) {
    bytes += Pickled(name) + "}";
    for (const auto& [key, flag] : flags) {
      bytes += Pickled(key) + (flag ? "\x88s" : "\x89s");
    }
    bytes += "s";
  }
  return bytes + ".";
}

absl::StatusOr<Seeds> MakeSeeds(const std::string& /*folder*/) {
  return Seeds{
      Pickled(PickledFlags{
          {"linear_0.w_0", {{"stop_gradient", false}, {"trainable", true}}},
          {"generated_tensor_0", {{"stop_gradient", true}}}}),
      // With marks and the memo, as Python writes it.
      "\x80\4}\x94(\x8c\1w\x94}\x94("
      "\x8c\11trainable\x94\x88\x8c\1nq\4Nu\x8c\1b}h\3K\1su."};
}

absl::Status Run(std::string_view bytes, const std::string& /*folder*/) {
  REGATTA_ASSIGN_OR_RETURN(const PickledFlags flags, ParsePickledFlags(bytes));
  const absl::StatusOr<PickledFlags> again = ParsePickledFlags(Pickled(flags));
  return Expect(again.ok() && *again == flags, "it reads back the same");
}

}  // namespace

Target Pickles() { return {MakeSeeds, Run}; }

}  // namespace regatta::fuzz
