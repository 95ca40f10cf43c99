#ifndef REGATTA_AUTO_PARALLEL_SEARCH_COEFFICIENTS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_COEFFICIENTS_H_

#include "auto_parallel/cost/cost.h"
#include "auto_parallel/search/choice_problem.h"

namespace regatta::search {

// What a term adds to the time of a step, and to the memory of a device. With
// a pipeline, these are means over the stages.
struct Coefficients {
  Score Of(const Cost& cost) const {
    return {microbatch * cost.MicrobatchSeconds(gamma) +
                once * cost.OnceSeconds(gamma),
            state * cost.StateBytes() + saved * cost.saved_bytes};
  }

  double gamma = 1;
  double microbatch = 1;
  double once = 1;
  double state = 1;
  double saved = 1;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_COEFFICIENTS_H_
