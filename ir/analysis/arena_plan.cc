#include "ir/analysis/arena_plan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

namespace regatta::ir {
namespace {

// Far beyond any machine, and far below where sums of sizes would overflow.
constexpr int64_t kMaxArenaBytes = int64_t{1} << 60;

int64_t Aligned(int64_t bytes) {
  return (bytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

class BestFitAllocator {
 public:
  int64_t end() const { return end_; }

  int64_t Allocate(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0});
        fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      RemoveGap(offset, size);
      if (size > bytes) AddGap(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = AbsorbGapEndingAt(end_);
    end_ = offset + bytes;
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    int64_t gap_end = offset + bytes;
    if (const auto next = by_offset_.find(gap_end); next != by_offset_.end()) {
      gap_end += next->second;
      RemoveGap(next->first, next->second);
    }
    const int64_t gap_begin = AbsorbGapEndingAt(offset);
    AddGap(gap_begin, gap_end - gap_begin);
  }

 private:
  void AddGap(int64_t offset, int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  void RemoveGap(int64_t offset, int64_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  // Where that gap began, or `position` if there is none.
  int64_t AbsorbGapEndingAt(int64_t position) {
    const auto next = by_offset_.lower_bound(position);
    if (next == by_offset_.begin()) return position;
    const auto [offset, size] = *std::prev(next);
    if (offset + size != position) return position;
    RemoveGap(offset, size);
    return offset;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

}  // namespace

absl::StatusOr<ArenaPlan> PlanArena(absl::Span<const Buffer> buffers) {
  std::vector<size_t> births(buffers.size());
  std::iota(births.begin(), births.end(), 0);
  std::erase_if(births, [&](size_t i) { return buffers[i].bytes == 0; });
  std::vector<size_t> deaths = births;
  // Of those born together the longest-lived goes lowest, to keep gaps whole.
  std::ranges::sort(births, {}, [&](size_t i) {
    return std::tuple(buffers[i].range.first, -buffers[i].range.last, i);
  });
  std::ranges::sort(deaths, {},
                    [&](size_t i) { return buffers[i].range.last; });

  ArenaPlan plan{.offsets = std::vector<int64_t>(buffers.size())};
  BestFitAllocator allocator;
  auto dying = deaths.begin();
  for (const size_t born : births) {
    for (; buffers[*dying].range.last < buffers[born].range.first; ++dying) {
      allocator.Free(plan.offsets[*dying], Aligned(buffers[*dying].bytes));
    }
    plan.offsets[born] = allocator.Allocate(Aligned(buffers[born].bytes));
    if (allocator.end() > kMaxArenaBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the arena needs more than ", kMaxArenaBytes, " bytes"));
    }
  }
  plan.bytes = allocator.end();
  return plan;
}

}  // namespace regatta::ir
