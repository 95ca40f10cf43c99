#include "cli/output.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/flags.h"
#include "nlohmann/json.hpp"

namespace regatta::cli {
namespace {

void Write(std::string_view text, std::FILE* stream) {
  std::string safe;
  for (char c : text) {
    if (absl::ascii_iscntrl(c) && c != '\n') {
      absl::StrAppendFormat(&safe, "\\x%02x", c);
    } else {
      safe += c;
    }
  }
  std::fputs(safe.c_str(), stream);
  std::fflush(stream);
}

}  // namespace

void Print(std::string_view text) { Write(text, FLAGS_json ? stderr : stdout); }

void PrintProblem(std::string_view message) {
  Write(absl::StrCat("regatta: ", message, "\n"), stderr);
}

void PrintJson(const Json& object) {
  if (!FLAGS_json) return;
  std::puts(object.dump(2, ' ', true, Json::error_handler_t::replace).c_str());
  std::fflush(stdout);
}

std::string FormatTable(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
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
  return absl::StrFormat("%.*f ms", seconds < 0.01 ? 3 : 1, seconds * 1e3);
}

std::string Count(int64_t n, std::string_view noun) {
  return absl::StrCat(n, " ", noun, n == 1 ? "" : "s");
}

}  // namespace regatta::cli
