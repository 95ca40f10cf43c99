#include "runtime/cpu/workspace.h"

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "runtime/lower/allocate.h"

namespace regatta {

std::shared_ptr<SharedWeight> Workspace::Intern(Recipe recipe) {
  std::weak_ptr<SharedWeight>& entry = weights_[std::move(recipe)];
  std::shared_ptr<SharedWeight> weight = entry.lock();
  if (weight == nullptr) {
    weight = std::make_shared<SharedWeight>(SharedWeight{.id = next_id_++});
    entry = weight;
  }
  return weight;
}

void Workspace::ForgetUnusedWeights() {
  absl::erase_if(weights_,
                 [](const auto& entry) { return entry.second.expired(); });
}

absl::Status Workspace::ReserveArena(int64_t bytes) {
  if (arena_ != nullptr && arena_->byte_size() >= bytes) {
    return absl::OkStatus();
  }
  REGATTA_ASSIGN_OR_RETURN(
      Tensor arena, Allocate(BytesType(bytes), "the values of one step"));
  arena_ = std::make_shared<Tensor>(std::move(arena));
  return absl::OkStatus();
}

}  // namespace regatta
