#ifndef REGATTA_RUNTIME_SESSION_PADDING_H_
#define REGATTA_RUNTIME_SESSION_PADDING_H_

// Whether a saved model's samples may be padded at their ends, with labels that
// do not count, and keep their loss.

#include <string_view>

#include "auto_parallel/planner/plan_options.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/io/model.h"

namespace regatta {

// Whether the loss is the cross-entropy of logits for each token with labels of
// their own, and the model takes nothing but those tokens and labels.
bool HasTokenLoss(const Model& model, std::string_view loss);

// For such a loss, and the step that is `planned` for it: whether each token's
// logits are proved not to depend on the tokens after it. It imports the model.
bool IsCausal(const Model& model, const PlanOptions& options,
              const StepPlan& planned);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_PADDING_H_
