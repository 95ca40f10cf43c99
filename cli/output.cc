#include "cli/output.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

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

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2],
                       values[values.size() / 2]);
}

}  // namespace regatta::cli
