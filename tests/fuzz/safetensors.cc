// A safetensors file. So that mutations of its header get past the length, an
// input that starts with '{' is a header, a line break and the data. One that
// starts with a space is an index.

#include "framework/io/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "tests/fuzz/target.h"

namespace regatta::fuzz {
namespace {

constexpr std::string_view kShard =
    R"({"__metadata__":{"format":"pt","note":"made in 2024, at step 100"},)"
    R"("a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},)"
    R"("b":{"dtype":"F64","shape":[],"data_offsets":[12,20]},)"
    R"("c":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[20,24]},)"
    R"("d":{"dtype":"F32","shape":[0,2],"data_offsets":[24,24]}})"
    "\nabcdefghijklmnopqrstuvwx";

std::string WithLength(std::string_view text) {
  const std::string_view header = text.substr(0, text.find('\n'));
  const uint64_t length = header.size();
  return absl::StrCat(
      std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)),
      header, text.substr(std::min(text.size(), header.size() + 1)));
}

absl::StatusOr<Seeds> MakeSeeds(const std::string& /*folder*/) {
  return Seeds{std::string(kShard), WithLength(kShard),
               R"( {"metadata":{"total_size":24},)"
               R"("weight_map":{"a":"shard","b":"shard","c":"shard"}})"};
}

absl::Status Run(std::string_view bytes, const std::string& folder) {
  const bool is_index = bytes.starts_with(' ');
  const std::string_view given = is_index ? kShard : bytes;
  const std::string shard =
      given.starts_with('{') ? WithLength(given) : std::string(given);
  std::string path = Put(folder + "/shard", shard);
  if (is_index) path = Put(folder + "/index.json", bytes);
  REGATTA_ASSIGN_OR_RETURN(const Safetensors stored, Safetensors::Open(path));
  for (const auto& [name, tensor] : stored.tensors) {
    const std::string_view file = stored.FileOf(tensor).mapping->bytes();
    REGATTA_RETURN_IF_ERROR(
        Expect(tensor.bytes.data() > file.data() &&
                   tensor.bytes.data() + tensor.bytes.size() <=
                       file.data() + file.size(),
               "each tensor is a part of the file"));
    REGATTA_ASSIGN_OR_RETURN(const Tensor mapped, tensor.Map());
    const int64_t widening = tensor.dtype.starts_with("F8") ? 2 : 1;
    REGATTA_RETURN_IF_ERROR(Expect(
        mapped.Clone().byte_size() == widening * std::ssize(tensor.bytes),
        "its type accounts for its bytes"));
  }
  return absl::OkStatus();
}

}  // namespace

Target SafetensorsFiles() { return {MakeSeeds, Run}; }

}  // namespace regatta::fuzz
