#include "cli/output.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "framework/base/escape.h"
#include "nlohmann/json.hpp"

namespace regatta::cli {
namespace {

bool prints_json = false;
int output_error = 0;

void Put(const std::string& text, std::FILE* stream) {
  if (std::fputs(text.c_str(), stream) >= 0 && std::fflush(stream) == 0) return;
  if (output_error == 0 && (stream == stdout || errno == EPIPE)) {
    output_error = errno;
  }
}

void Write(std::string_view text, std::FILE* stream) {
  Put(EscapeLines(text), stream);
}

}  // namespace

void SetJsonOutput(bool json) { prints_json = json; }

void Print(std::string_view text) {
  Write(text, prints_json ? stderr : stdout);
}

void PrintProblem(std::string_view message) {
  Write(absl::StrCat("regatta: ", EscapeControls(message), "\n"), stderr);
}

void PrintJson(const Json& object) {
  if (!prints_json) return;
  Put(object.dump(2, ' ', true, Json::error_handler_t::replace) + "\n", stdout);
}

int OutputError() { return output_error; }

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2],
                       values[values.size() / 2]);
}

}  // namespace regatta::cli
