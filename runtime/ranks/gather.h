#ifndef REGATTA_RUNTIME_RANKS_GATHER_H_
#define REGATTA_RUNTIME_RANKS_GATHER_H_

#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"
#include "runtime/ranks/codec.h"

namespace regatta {

// A collective that gives every rank each rank's value. `T` holds no tensor.
template <typename T>
absl::StatusOr<std::vector<T>> GatherFromRanks(const T& own,
                                               Communicator& world) {
  const std::string bytes = Encode(own);
  const int64_t size = std::ssize(bytes);
  std::vector<int64_t> sizes(world.size());
  const std::vector<int64_t> size_bytes(world.size(), sizeof(size));
  REGATTA_RETURN_IF_ERROR(
      world.AllGather(&size, sizes.data(), size_bytes).Wait());
  std::string all(std::reduce(sizes.begin(), sizes.end()), '\0');
  REGATTA_RETURN_IF_ERROR(
      world.AllGather(bytes.data(), all.data(), sizes).Wait());
  std::vector<T> values;
  std::string_view rest = all;
  for (const int64_t part : sizes) {
    REGATTA_ASSIGN_OR_RETURN(values.emplace_back(),
                             Decode<T>(rest.substr(0, part)));
    rest.remove_prefix(part);
  }
  return values;
}

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_GATHER_H_
