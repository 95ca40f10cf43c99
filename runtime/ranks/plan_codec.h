#ifndef REGATTA_RUNTIME_RANKS_PLAN_CODEC_H_
#define REGATTA_RUNTIME_RANKS_PLAN_CODEC_H_

#include "auto_parallel/step/step_plan.h"
#include "runtime/ranks/codec.h"

namespace regatta {

// A plan with its module. What is read owns its constants.
template <>
struct Codec<StepPlan> {
  static void Write(Encoder& out, const StepPlan& plan);
  static StepPlan Read(Decoder& in);
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_PLAN_CODEC_H_
