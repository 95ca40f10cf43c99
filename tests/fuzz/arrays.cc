// A .npy or .npz, read whole as `run` does and by rows as `train` does.

#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/npy.h"
#include "framework/io/npz.h"
#include "tests/fuzz/target.h"

namespace regatta::fuzz {
namespace {

absl::StatusOr<Seeds> MakeSeeds(const std::string& folder) {
  const std::string path = folder + "/arrays";
  const std::vector<NamedTensor> arrays = {
      {"x", Tensor::FromInts({DataType::kInt32, {2, 3}}, {1, 2, 3, 4, 5, 6})},
      {"mask", Tensor::Full({DataType::kBool, {3}}, 1)},
      {"scalar", Tensor::Full({DataType::kFloat64, {}}, 0.5)},
      {"empty", Tensor::Full({DataType::kFloat16, {2, 0, 3}}, 0)}};
  Seeds seeds;
  for (const NamedTensor& array : arrays) {
    REGATTA_RETURN_IF_ERROR(WriteNpy(path, array.tensor));
    REGATTA_ASSIGN_OR_RETURN(const std::string npy, ReadFile(path));
    seeds.push_back(npy);
    seeds.push_back(absl::StrReplaceAll(npy, {{"False", "True "}}));
    seeds.push_back(absl::StrReplaceAll(npy, {{"<i", ">u"}, {"<f8", ">c8"}}));
  }
  REGATTA_RETURN_IF_ERROR(WriteNpz(path, arrays));
  REGATTA_ASSIGN_OR_RETURN(seeds.emplace_back(), ReadFile(path));
  // Only NumPy compresses.
  REGATTA_ASSIGN_OR_RETURN(seeds.emplace_back(),
                           ReadFile("framework/io/testdata/deflated.npz"));
  return seeds;
}

absl::Status CheckSame(const Tensor& whole, const ArrayRows& array) {
  constexpr int64_t kMaxRows = 4096;
  REGATTA_RETURN_IF_ERROR(Expect(array.type == whole.type(), "types agree"));
  if (whole.rank() == 0 || whole.shape()[0] > kMaxRows) return absl::OkStatus();
  std::vector<int64_t> rows(whole.shape()[0]);
  std::iota(rows.begin(), rows.end(), 0);
  REGATTA_ASSIGN_OR_RETURN(const Tensor by_rows, array.read(rows));
  return Expect(by_rows == whole, "all the rows are the whole array");
}

absl::Status RunNpy(const std::string& path) {
  const absl::StatusOr<ArrayRows> rows = MapNpy(path);
  REGATTA_ASSIGN_OR_RETURN(const Tensor whole, ReadNpy(path));
  return ExpectOk(rows.ok() ? CheckSame(whole, *rows) : rows.status());
}

absl::Status RunNpz(const std::string& path) {
  const auto rows = OpenNpz(path);
  REGATTA_RETURN_IF_ERROR(rows.status());
  for (const auto& [name, array] : *rows) {
    if (IsFault(array.status())) return array.status();
  }
  REGATTA_ASSIGN_OR_RETURN(const auto arrays, ReadNpz(path));
  for (const auto& [name, whole] : arrays) {
    const absl::StatusOr<ArrayRows>& array = rows->at(name);
    REGATTA_RETURN_IF_ERROR(
        ExpectOk(array.ok() ? CheckSame(whole, *array) : array.status()));
  }
  return absl::OkStatus();
}

absl::Status Run(std::string_view bytes, const std::string& folder) {
  const std::string path = Put(folder + "/arrays", bytes);
  return bytes.starts_with("PK") ? RunNpz(path) : RunNpy(path);
}

}  // namespace

Target Arrays() { return {MakeSeeds, Run}; }

}  // namespace regatta::fuzz
