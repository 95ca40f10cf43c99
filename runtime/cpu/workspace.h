#ifndef REGATTA_RUNTIME_CPU_WORKSPACE_H_
#define REGATTA_RUNTIME_CPU_WORKSPACE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"

namespace regatta {

// How a weight is computed. Equal recipes give equal contents.
struct Recipe {
  std::string type;
  ir::Attrs attrs;
  std::vector<int64_t> operands;  // The ids of other weights.
  int result = 0;                 // Which of the op's results this is.

  bool operator==(const Recipe&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Recipe& recipe) {
    return H::combine(std::move(hash), recipe.type, recipe.attrs.Hash(),
                      recipe.operands, recipe.result);
  }
};

struct SharedWeight {
  int64_t id = 0;                  // Never used again for another recipe.
  std::weak_ptr<Tensor> contents;  // Kept alive by the schedules that read it.
};

// See runtime/cpu/executable.h.
class Workspace {
 public:
  // The one SharedWeight for `recipe`, for as long as anyone holds it.
  std::shared_ptr<SharedWeight> Intern(Recipe recipe);
  void ForgetUnusedWeights();

  // Replaces the arena if it has fewer than `bytes`.
  absl::Status ReserveArena(int64_t bytes);
  const std::shared_ptr<Tensor>& arena() const { return arena_; }

 private:
  absl::flat_hash_map<Recipe, std::weak_ptr<SharedWeight>> weights_;
  int64_t next_id_ = 0;
  std::shared_ptr<Tensor> arena_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_WORKSPACE_H_
