#include "runtime/session/bad_rows.h"

#include <algorithm>
#include <cstddef>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/selection.h"
#include "runtime/checkpoint/writer.h"

namespace regatta {
namespace {

// The array's `rows` over and over, or zeros if there are none.
Tensor Repeated(const Tensor& array, Interval rows) {
  Tensor result(array.type());
  const int64_t count = array.shape()[0];
  const int64_t bytes = array.byte_size() / count;
  if (rows.size() == 0) {
    std::fill_n(result.bytes(), result.byte_size(), std::byte{0});
    return result;
  }
  for (int64_t row = 0; row < count; ++row) {
    std::copy_n(array.bytes() + (rows.begin + row % rows.size()) * bytes, bytes,
                result.bytes() + row * bytes);
  }
  return result;
}

Batch Repeated(Batch batch, Interval rows) {
  for (NamedTensor& array : batch.arrays) {
    array.tensor = Repeated(array.tensor, rows);
  }
  return batch;
}

bool IsFinite(Tensor array, int64_t row) {
  const int64_t size = array.num_elements() / array.shape()[0];
  const Tensor own({array.dtype(), {size}},
                   array.bytes() + row * size * SizeOf(array.dtype()));
  return CheckFinite(own, "").ok();
}

}  // namespace

std::string DescribeRowsNotFinite(const Batch& batch) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> parts;
  for (const auto& [name, array] : batch.arrays) {
    std::set<int64_t> found;
    for (int64_t row = 0; row < std::ssize(batch.rows); ++row) {
      if (!IsFinite(array, row)) found.insert(batch.rows[row]);
    }
    if (found.empty()) continue;
    std::vector<int64_t> listed(found.begin(), found.end());
    listed.resize(std::min(found.size(), kMostListed));
    parts.push_back(absl::StrCat(
        batch.file.empty() ? "row" : "line", found.size() == 1 ? " " : "s ",
        absl::StrJoin(listed, ", "),
        found.size() > kMostListed ? " and more" : "", " of '", name, "'"));
  }
  return absl::StrJoin(parts, " and ");
}

std::string DescribeFailingRow(const Batch& batch,
                               absl::FunctionRef<bool(const Batch&)> fails) {
  if (batch.rows.empty()) return "";
  Interval bad{0, std::ssize(batch.rows)};
  Interval good;
  while (bad.size() > 1) {
    const Interval half{bad.begin, bad.begin + bad.size() / 2};
    if (fails(Repeated(batch, half))) {
      bad = half;
    } else {
      good = half;
      bad.begin = half.end;
    }
  }
  const Batch failing = Repeated(batch, bad);
  if (!fails(failing)) return "";
  if (const Interval next{bad.end, bad.end + 1};
      good.size() == 0 && bad.end < std::ssize(batch.rows) &&
      !fails(Repeated(batch, next))) {
    good = next;
  }

  // An array is to blame if it fails beside harmless rows of the others.
  const Batch harmless = Repeated(batch, good);
  std::vector<std::string> all;
  std::vector<std::string> blamed;
  for (size_t i = 0; i < failing.arrays.size(); ++i) {
    all.push_back(absl::StrCat("'", batch.arrays[i].name, "'"));
    Batch mixed = harmless;
    mixed.arrays[i] = failing.arrays[i];
    if (fails(mixed)) blamed.push_back(all.back());
  }
  const int64_t row = batch.rows[bad.begin];
  const std::string arrays =
      absl::StrJoin(blamed.empty() ? all : blamed, " or ");
  return batch.file.empty()
             ? absl::StrCat("row ", row, " of ", arrays)
             : absl::StrCat(batch.file, ": line ", row, ": ", arrays);
}

}  // namespace regatta
