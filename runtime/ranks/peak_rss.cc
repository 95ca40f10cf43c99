#include "runtime/ranks/peak_rss.h"

#include <cstdlib>
#include <string>
#include <string_view>

#include "framework/io/file.h"

namespace regatta {

// Not from getrusage, whose peak survives exec and so may be the parent's.
int64_t PeakRssBytes() {
  constexpr std::string_view kField = "VmHWM:";
  const std::string status = ReadFile("/proc/self/status").value_or("");
  const size_t field = status.find(kField);
  if (field == std::string::npos) return 0;
  return std::strtoll(&status[field + kField.size()], nullptr, 10) * 1024;
}

}  // namespace regatta
