#include "runtime/session/same_model.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"

namespace regatta {
namespace {

absl::StatusOr<std::vector<uint64_t>> GatherFromAll(uint64_t own,
                                                    Communicator& world) {
  std::vector<uint64_t> all(world.size());
  const std::vector<int64_t> bytes(all.size(), sizeof(own));
  REGATTA_RETURN_IF_ERROR(world.AllGather(&own, all.data(), bytes).Wait());
  return all;
}

// Sums the checksums of every `shares`th chunk, so that the sum over all shares
// does not depend on how many there are.
uint64_t SumOfShare(const MappedWeights& weights, int64_t share,
                    int64_t shares) {
  constexpr size_t kChunkBytes = size_t{4} << 20;
  uint64_t sum = 0;
  int64_t index = 0;
  for (const auto& [name, tensor] : weights.tensors) {
    const std::string_view bytes(tensor.data<char>(), tensor.byte_size());
    for (size_t start = 0; start < bytes.size(); start += kChunkBytes) {
      if (index++ % shares != share) continue;
      const std::string_view chunk = bytes.substr(start, kChunkBytes);
      sum += std::hash<std::string>()(
          absl::StrCat(index, " ", absl::ComputeCrc32c(chunk)));
      MappedFile::Evict(chunk);
    }
  }
  return sum;
}

// The ranks that have the same files share the reading of them.
absl::Status CompareWeights(const LoadedModel& loaded, Communicator& world) {
  const MappedWeights& weights = loaded.weights();
  const uint64_t own = std::hash<std::string>()(weights.Identity());
  REGATTA_ASSIGN_OR_RETURN(const std::vector<uint64_t> files,
                           GatherFromAll(own, world));
  const int64_t shares = std::ranges::count(files, own);
  if (shares == world.size()) return absl::OkStatus();
  const int64_t share =
      std::count(files.begin(), files.begin() + world.rank(), own);
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<uint64_t> sums,
      GatherFromAll(SumOfShare(weights, share, shares), world));
  uint64_t sum = 0;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (files[rank] == own) sum += sums[rank];
  }
  return Annotate(RequireSameOnAllRanks(world, "weights", absl::StrCat(sum)),
                  loaded.model().weights_path);
}

}  // namespace

absl::StatusOr<LoadedModel> OpenOnRanks(const std::string& path,
                                        const std::string& planned,
                                        Communicator& world) {
  REGATTA_ASSIGN_OR_RETURN(LoadedModel loaded, LoadedModel::Open(path));
  if (world.rank() == 0 && loaded.FingerprintWithFiles() != planned) {
    return absl::FailedPreconditionError(absl::StrCat(
        path, ": the model was saved again after the run had opened it"));
  }
  REGATTA_RETURN_IF_ERROR(Annotate(
      RequireSameOnAllRanks(world, "model", loaded.fingerprint()), path));
  REGATTA_RETURN_IF_ERROR(CompareWeights(loaded, world));
  return loaded;
}

}  // namespace regatta
