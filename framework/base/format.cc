#include "framework/base/format.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "framework/base/escape.h"

namespace regatta {

std::string FormatTable(const Table& rows) {
  Table escaped = rows;
  std::vector<size_t> widths;
  for (auto& row : escaped) {
    for (std::string& cell : row) cell = EscapeControls(cell);
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const auto& row : escaped) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "  %-*s", static_cast<int>(widths[i]),
                            row[i]);
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    prefixes.remove_prefix(1);
  }
  return absl::StrFormat("%.*f %ciB", size < 10 ? 2 : 1, size, prefixes[0]);
}

std::string FormatSeconds(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  if (seconds > 0 && seconds < 1e-4) {
    return absl::StrFormat("%.3g us", seconds * 1e6);
  }
  return absl::StrFormat("%.*f ms", seconds < 0.01 ? 3 : 1, seconds * 1e3);
}

std::string Count(int64_t n, std::string_view noun) {
  return absl::StrCat(n, " ", noun, n == 1 ? "" : "s");
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view rest = absl::StripAsciiWhitespace(lower);
  const bool ends_in_b = absl::ConsumeSuffix(&rest, "b");
  const double base =
      absl::ConsumeSuffix(&rest, "i") || !ends_in_b ? 1024 : 1000;
  const size_t prefix =
      std::string_view("kmgtp").find(rest.empty() ? ' ' : rest.back());
  double unit = 1;
  if (prefix != std::string_view::npos) {
    rest.remove_suffix(1);
    unit = std::pow(base, prefix + 1);
  }
  double number = 0;
  if (absl::SimpleAtod(rest, &number) && number * unit >= 1 &&
      number * unit <= 0x1p60) {
    return static_cast<int64_t>(number * unit);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "'", text, "' is not a size in bytes, such as 16GiB or 500MB"));
}

}  // namespace regatta
