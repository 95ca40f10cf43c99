#include "runtime/session/batches.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/fit_array.h"

namespace regatta {
namespace {

// One step of SplitMix64.
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A Feistel network, which permutes the numbers of 2 * `half_bits` bits.
uint64_t Permute(uint64_t index, int half_bits, uint64_t key) {
  constexpr int kRounds = 8;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t left = index >> half_bits;
  uint64_t right = index & mask;
  for (int round = 0; round < kRounds; ++round) {
    key = Mix(key);
    left = std::exchange(right, left ^ (Mix(key ^ right) & mask));
  }
  return left << half_bits | right;
}

}  // namespace

int64_t RowAfter(int64_t taken, int64_t rows, const RowOrder& order) {
  uint64_t index = taken % rows;
  if (!order.shuffle) return static_cast<int64_t>(index);
  const auto count = static_cast<uint64_t>(rows);
  // Too few bits would leave some orders of a tiny data set out.
  const int half_bits = std::max<int>(2, (std::bit_width(count - 1) + 1) / 2);
  const uint64_t key = Mix(Mix(order.seed) + taken / rows);
  // Following a cycle until it comes back into range is a permutation too.
  do {
    index = Permute(index, half_bits, key);
  } while (index >= count);
  return static_cast<int64_t>(index);
}

absl::StatusOr<Batches> Batches::Create(const Dataset& data,
                                        absl::Span<const ModelTensor> inputs,
                                        const RowOrder& order) {
  if (inputs.empty()) {
    return absl::InvalidArgumentError("the model has no inputs to train on");
  }
  Batches batches;
  batches.name_ = data.name;
  batches.order_ = order;
  for (const ModelTensor& input : inputs) {
    REGATTA_ASSIGN_OR_RETURN(const ArrayRows* array,
                             FindArray(data, input.name));
    TensorType all_rows = input.type;
    all_rows.shape.resize(std::max(all_rows.rank(), 1));
    all_rows.shape[0] = kUnknownSize;
    absl::StatusOr<ArrayRows> fitted = FitArray(*array, all_rows);
    const std::string subject = absl::StrCat(data.name, ": '", input.name, "'");
    REGATTA_RETURN_IF_ERROR(Annotate(fitted.status(), subject));
    if (input.type.rank() == 0 ||
        (!batches.columns_.empty() && input.type.shape[0] != batches.batch())) {
      return absl::InvalidArgumentError(absl::StrCat(
          subject, " has a row for each sample, but the model takes ",
          input.type.ToString()));
    }
    batches.columns_.push_back({input, *std::move(fitted)});
    if (array->type.shape[0] != batches.rows()) {
      return absl::InvalidArgumentError(
          absl::StrCat(subject, " has ", array->type.shape[0], " rows, but '",
                       inputs[0].name, "' has ", batches.rows()));
    }
  }
  return batches;
}

absl::StatusOr<Tensor> Batches::Read(const Column& column,
                                     absl::Span<const int64_t> rows) const {
  absl::StatusOr<Tensor> tensor = column.array.read(rows);
  if (tensor.ok()) return tensor;
  return Annotate(tensor.status(),
                  absl::StrCat(name_, ": '", column.input.name, "'"));
}

absl::StatusOr<std::vector<Tensor>> Batches::After(int64_t taken) const {
  std::vector<int64_t> chosen(batch());
  for (int64_t& row : chosen) row = RowAfter(taken++, rows(), order_);
  std::vector<Tensor> tensors;
  for (const Column& column : columns_) {
    REGATTA_ASSIGN_OR_RETURN(tensors.emplace_back(), Read(column, chosen));
  }
  return tensors;
}

absl::StatusOr<std::string> Batches::Fingerprint() const {
  constexpr int64_t kChunkBytes = int64_t{1} << 20;
  absl::crc32c_t crc{0};
  for (const Column& column : columns_) {
    const TensorType type{column.input.type.dtype, column.array.type.shape};
    crc = absl::ExtendCrc32c(crc,
                             absl::StrCat(column.input.name, type.ToString()));
    if (type.byte_size() == 0) continue;
    const int64_t chunk = kChunkBytes / (type.byte_size() / rows()) + 1;
    for (int64_t first = 0; first < rows(); first += chunk) {
      std::vector<int64_t> chosen(std::min(chunk, rows() - first));
      std::iota(chosen.begin(), chosen.end(), first);
      REGATTA_ASSIGN_OR_RETURN(const Tensor part, Read(column, chosen));
      crc = absl::ExtendCrc32c(
          crc, std::string_view(part.data<char>(), part.byte_size()));
    }
  }
  return absl::StrCat(rows(), " rows, checksum ", crc);
}

}  // namespace regatta
