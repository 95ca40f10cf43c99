#include "ops/rewrite/rewrite.h"

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "framework/base/status_macros.h"
#include "ir/core/function.h"
#include "ops/rewrite/attention.h"
#include "ops/rewrite/backward.h"
#include "ops/rewrite/batch_norm.h"
#include "ops/rewrite/channels_last.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/epilogue.h"
#include "ops/rewrite/reductions.h"
#include "ops/rewrite/trace.h"

namespace regatta {

absl::Status RewriteForCpu(ir::Function& function, std::vector<bool> is_weight,
                           KernelSet backend) {
  if (backend == KernelSet::kPlain) return absl::OkStatus();
  function.activations.clear();
  const std::function<void(rewrite::Editor&)> passes[] = {
      rewrite::ExpandBatchNorms,
      rewrite::ExpandGradients,
      rewrite::FuseRowSums,
      [](rewrite::Editor& editor) { MoveChannelsLast(editor, true); },
      rewrite::CancelTransposes,
      rewrite::FuseAttention,
      rewrite::FuseEpilogues,
      rewrite::SplitLargeSums};
  for (const auto& pass : passes) {
    rewrite::Editor editor(function, is_weight);
    pass(editor);
    REGATTA_RETURN_IF_ERROR(editor.Commit());
  }
  return absl::OkStatus();
}

}  // namespace regatta
