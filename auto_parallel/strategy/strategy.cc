#include "auto_parallel/strategy/strategy.h"

#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

bool Consume(std::string_view& text, std::string_view token) {
  text = absl::StripLeadingAsciiWhitespace(text);
  return absl::ConsumePrefix(&text, token);
}

// Reads a bracketed list whose items `read_item` takes off `text`.
template <typename ReadItem>
bool ReadList(std::string_view& text, ReadItem read_item) {
  const bool round = Consume(text, "(");
  if (!round && !Consume(text, "[")) return false;
  const std::string_view close = round ? ")" : "]";
  while (!Consume(text, close)) {
    if (!read_item()) return false;
    if (!Consume(text, ",")) return Consume(text, close);
  }
  return true;
}

bool ReadNumber(std::string_view& text, int64_t& number) {
  const std::string_view digits = text.substr(0, text.find_first_of(",)]"));
  text.remove_prefix(digits.size());
  return absl::SimpleAtoi(digits, &number);
}

std::string SlicesToString(absl::Span<const int64_t> slices) {
  return absl::StrCat("(", absl::StrJoin(slices, ","), ")");
}

absl::Status CheckSlices(absl::Span<const int64_t> slices, int64_t devices) {
  int64_t left = devices;
  for (int64_t count : slices) {
    if (count < 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("a dimension has at least 1 slice, not ", count));
    }
    if (left < 1 || left % count != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the product of ", SlicesToString(slices),
                       " does not divide the ", devices, " devices"));
    }
    left /= count;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Strategy> ParseStrategy(std::string_view text) {
  Strategy strategy;
  std::string_view rest = text;
  const bool is_list = ReadList(rest, [&] {
    Ints& slices = strategy.emplace_back();
    return ReadList(rest,
                    [&] { return ReadNumber(rest, slices.emplace_back()); });
  });
  if (!is_list || !absl::StripAsciiWhitespace(rest).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text,
                     "' is not a strategy: list each input's slices, as in "
                     "((2,1),(1,4))"));
  }
  return strategy;
}

std::string StrategyToString(const Strategy& strategy) {
  return absl::StrCat("(",
                      absl::StrJoin(strategy, ",",
                                    [](std::string* out, const Ints& slices) {
                                      out->append(SlicesToString(slices));
                                    }),
                      ")");
}

absl::Status CheckStrategy(const Strategy& strategy,
                           absl::Span<const int> input_ranks, int64_t devices) {
  if (strategy.size() != input_ranks.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the strategy's input count is ", strategy.size(),
                     ", but the op's is ", input_ranks.size()));
  }
  for (size_t i = 0; i < strategy.size(); ++i) {
    if (std::ssize(strategy[i]) != input_ranks[i]) {
      return absl::InvalidArgumentError(
          absl::StrCat("input ", i, " has rank ", input_ranks[i],
                       ", but its strategy is ", SlicesToString(strategy[i])));
    }
    REGATTA_RETURN_IF_ERROR(
        Annotate(CheckSlices(strategy[i], devices), absl::StrCat("input ", i)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Strategy> StrategyOf(absl::Span<const Layout> inputs) {
  Strategy strategy;
  for (const Layout& layout : inputs) {
    Ints slices;
    bool expressible = !layout.is_partial();
    for (const DimLayout& dim : layout.dims()) {
      expressible &= dim.size() == 1;
      slices.push_back(DeviceCount(dim[0].axes));
    }
    if (!expressible) {
      return absl::InvalidArgumentError(absl::StrCat(
          "input ", strategy.size(),
          " is partial or split by an inner piece, so it has no strategy"));
    }
    strategy.push_back(std::move(slices));
  }
  return strategy;
}

absl::StatusOr<std::vector<Axes>> AxesForSlices(
    absl::Span<const int64_t> slices, const ProcessMesh& mesh) {
  REGATTA_RETURN_IF_ERROR(CheckSlices(slices, mesh.size()));
  Shape left = mesh.shape();
  std::vector<Axes> result;
  for (int64_t count : slices) {
    Axes& axes = result.emplace_back();
    for (int axis = 0; axis < mesh.ndim(); ++axis) {
      const int64_t taken = std::gcd(count, left[axis]);
      if (taken == 1) continue;
      count /= taken;
      left[axis] /= taken;
      axes.push_back(
          {axis, static_cast<int>(left[axis]), static_cast<int>(taken)});
    }
  }
  return result;
}

absl::StatusOr<Layout> LayoutForSlices(absl::Span<const int64_t> slices,
                                       absl::Span<const int64_t> shape,
                                       const ProcessMesh& mesh) {
  REGATTA_RETURN_IF_ERROR(CheckStrategy({Ints(slices.begin(), slices.end())},
                                        {static_cast<int>(shape.size())},
                                        mesh.size()));
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Axes> axes,
                           AxesForSlices(slices, mesh));
  std::vector<DimLayout> dims(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) dims[i] = {{shape[i], axes[i]}};
  return Layout(std::move(dims));
}

}  // namespace regatta
