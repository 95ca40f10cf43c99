#include "auto_parallel/plan_file/name_ranges.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace regatta {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr int64_t kMinRange = 4;  // Fewer names read better written out.
constexpr size_t kMaxNamesPerLayer = 32;  // That differ only in their number.

// Names that differ only in one number, or else one name without `numbers`.
struct Family {
  std::string before;
  std::string after;
  std::vector<int64_t> numbers;
};

struct Range {
  int64_t first = 0;
  int64_t last = 0;
  int64_t step = 1;
};

std::vector<Range> RangesWithStep(const std::vector<int64_t>& sorted,
                                  int64_t step) {
  std::vector<Range> ranges;
  for (const int64_t first : sorted) {
    if (std::ranges::binary_search(sorted, first - step)) continue;
    int64_t last = first;
    while (std::ranges::binary_search(sorted, last + step)) last += step;
    if (last - first >= (kMinRange - 1) * step) {
      ranges.push_back({first, last, step});
      continue;
    }
    for (int64_t i = first; i <= last; i += step) ranges.push_back({i, i});
  }
  std::ranges::sort(ranges, {}, &Range::first);
  return ranges;
}

// The step from a layer to the next is among the distances from the middle.
std::vector<Range> FewestRanges(const std::vector<int64_t>& sorted) {
  std::vector<Range> best = RangesWithStep(sorted, 1);
  const size_t middle = sorted.size() / 2;
  const size_t end = std::min(sorted.size(), middle + 1 + kMaxNamesPerLayer);
  for (size_t i = middle + 1; i < end && best.size() > 1; ++i) {
    std::vector<Range> ranges =
        RangesWithStep(sorted, sorted[i] - sorted[middle]);
    if (ranges.size() < best.size()) best = std::move(ranges);
  }
  return best;
}

// Where the number starts that counts repeats, or else the name's size. It is
// the Paddle op's, unless that is unrolled into hundreds of ops, as an RNN is.
size_t FindNumber(std::string_view name) {
  constexpr size_t kUnrolledDigits = 3;
  const size_t own = name.rfind('/') + 1;  // After the loops around the op.
  const size_t hash = name.find('#', own);
  const bool is_unrolled =
      hash != std::string_view::npos && name.size() - hash > kUnrolledDigits;
  return std::min(name.find_first_of(kDigits, is_unrolled ? hash : own),
                  name.size());
}

// Reads "1..9" or "1..9..4".
bool ParseRange(std::string_view text, Range& range) {
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits("..", 2));
  int32_t first = 0, last = 0, step = 1;
  if (parts.size() < 2 || !absl::SimpleAtoi(parts[0], &first) ||
      !absl::SimpleAtoi(parts[1], &last) ||
      (parts.size() > 2 && !absl::SimpleAtoi(parts[2], &step))) {
    return false;
  }
  range = {first, last, step};
  return first >= 0 && first <= last && step > 0;
}

}  // namespace

std::vector<std::string> FoldNames(const std::vector<std::string>& names) {
  std::vector<Family> families;
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, size_t>
      indices;
  for (const std::string_view name : names) {
    if (name.find_first_of("{\\") != std::string_view::npos) {
      families.push_back({absl::StrCat("\\", name)});
      continue;
    }
    const size_t begin = FindNumber(name);
    const size_t end =
        std::min(name.find_first_not_of(kDigits, begin), name.size());
    const std::string_view digits = name.substr(begin, end - begin);
    int32_t number = 0;
    if (!absl::SimpleAtoi(digits, &number) || absl::StrCat(number) != digits) {
      families.push_back({std::string(name)});
      continue;
    }
    const auto [entry, is_new] = indices.try_emplace(
        {name.substr(0, begin), name.substr(end)}, families.size());
    const auto& [before, after] = entry->first;
    if (is_new) families.push_back({std::string(before), std::string(after)});
    families[entry->second].numbers.push_back(number);
  }

  std::vector<std::string> words;
  for (auto& [before, after, numbers] : families) {
    if (numbers.empty()) words.push_back(before);
    std::ranges::sort(numbers);
    numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
    for (const auto& [first, last, step] : FewestRanges(numbers)) {
      const std::string by = step == 1 ? "" : absl::StrCat("..", step);
      words.push_back(first == last ? absl::StrCat(before, first, after)
                                    : absl::StrCat(before, "{", first, "..",
                                                   last, by, "}", after));
    }
  }
  return words;
}

absl::StatusOr<std::vector<std::string>> ExpandNames(
    const std::vector<std::string>& words, int64_t& bytes_left) {
  constexpr int64_t kBytesPerName = 64;  // Besides its text.
  std::vector<std::string> names;
  for (const std::string_view word : words) {
    const size_t open = word.find('{');
    const size_t close = word.find('}', open);
    Range range;
    if (word.starts_with('\\') || close == std::string_view::npos ||
        !ParseRange(word.substr(open + 1, close - open - 1), range)) {
      names.emplace_back(word.substr(word.starts_with('\\') ? 1 : 0));
      continue;
    }
    bytes_left -= ((range.last - range.first) / range.step + 1) *
                  (std::ssize(word) + kBytesPerName);
    if (bytes_left < 0) {
      return absl::InvalidArgumentError(
          "the plan's ranges of names have more items than the limit");
    }
    for (int64_t i = range.first; i <= range.last; i += range.step) {
      names.push_back(
          absl::StrCat(word.substr(0, open), i, word.substr(close + 1)));
    }
  }
  return names;
}

}  // namespace regatta
