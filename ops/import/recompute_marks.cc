#include "ops/import/recompute_marks.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "ops/defs/queries.h"

namespace regatta::ops::lowering {

std::optional<int64_t> RecomputeCallOf(const OpDesc& op) {
  constexpr char kMark[] = "fwd_recompute_id";
  if (!op.HasAttr(kMark)) return std::nullopt;
  return op.Attr<int64_t>(kMark).value_or(0);
}

void MarkRecomputed(absl::Span<const std::optional<int64_t>> calls,
                    absl::Span<const ir::ValueId> results,
                    ir::Function& function) {
  if (std::ranges::count(calls, std::optional<int64_t>()) ==
      std::ssize(calls)) {
    return;
  }
  const std::vector<int> producers = function.Producers();
  std::vector<bool> leaves(function.values.size());
  for (const ir::ValueId result : results) leaves[result] = true;
  std::set<const ir::Origin*> kept;
  for (size_t index = calls.size(); index-- > 0;) {
    const ir::Op& op = function.ops[index];
    const bool gives_result = std::ranges::any_of(
        op.outputs, [&](ir::ValueId output) { return leaves[output]; });
    if (gives_result) kept.insert(op.origin.get());
    // What is stored of a view is the tensor behind it.
    const bool is_view =
        KindOf(op) == OpKind::kAlias || KindOf(op) == OpKind::kView;
    for (const ir::ValueId input : op.inputs) {
      if (producers[input] < 0) continue;
      if (calls[producers[input]] != calls[index] ||
          (gives_result && is_view)) {
        leaves[input] = true;
      }
    }
  }

  // The core ops of one Paddle op go on sharing their origin.
  std::map<std::shared_ptr<const ir::Origin>, std::shared_ptr<ir::Origin>>
      marked;
  for (size_t index = 0; index < calls.size(); ++index) {
    std::shared_ptr<const ir::Origin>& origin = function.ops[index].origin;
    if (!calls[index] || !origin || kept.contains(origin.get())) continue;
    std::shared_ptr<ir::Origin>& copy = marked[origin];
    if (copy == nullptr) copy = std::make_shared<ir::Origin>(*origin);
    copy->is_recompute = true;
    origin = copy;
  }
}

}  // namespace regatta::ops::lowering
