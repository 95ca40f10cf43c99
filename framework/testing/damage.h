#ifndef REGATTA_FRAMEWORK_TESTING_DAMAGE_H_
#define REGATTA_FRAMEWORK_TESTING_DAMAGE_H_

#include <cstddef>
#include <string>

#include "absl/functional/function_ref.h"

namespace regatta {

// Cuts, repeats or overwrites a little of `bytes`, which is not empty.
// `below(count)` draws a number from 0 to `count` - 1.
void Damage(std::string& bytes, absl::FunctionRef<size_t(size_t count)> below);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_TESTING_DAMAGE_H_
