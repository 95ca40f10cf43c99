#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_NAME_RANGES_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_NAME_RANGES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

// Repeated layers number their ops at even steps, so a list of them is written
// as in a shell: "add_{1..9..4}.out" is add_1.out, add_5.out and add_9.out. A
// backslash in front makes the rest a plain name.

namespace regatta {

// The same set of names, in fewer words.
std::vector<std::string> FoldNames(const std::vector<std::string>& names);

// Takes the memory that the names need from `bytes_left`, or fails.
absl::StatusOr<std::vector<std::string>> ExpandNames(
    const std::vector<std::string>& words, int64_t& bytes_left);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_NAME_RANGES_H_
