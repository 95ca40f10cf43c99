// The library headers that most sources include. Parsing them takes longer than
// compiling a typical source, so the build does it once.
#ifndef REGATTA_TOOLS_PRECOMPILED_LIBRARY_H_
#define REGATTA_TOOLS_PRECOMPILED_LIBRARY_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"

#endif  // REGATTA_TOOLS_PRECOMPILED_LIBRARY_H_
