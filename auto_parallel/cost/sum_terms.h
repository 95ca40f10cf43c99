#ifndef REGATTA_AUTO_PARALLEL_COST_SUM_TERMS_H_
#define REGATTA_AUTO_PARALLEL_COST_SUM_TERMS_H_

#include "auto_parallel/cost/arena.h"
#include "auto_parallel/cost/placed_terms.h"
#include "auto_parallel/cost/price.h"

namespace regatta::cost {

// The last step of PricePlan, for those who want its parts too.
PlanPrice SumTerms(const CostTerms& terms, const PlacedTerms& placed,
                   const ArenaProfile& arena, const Pipelining& pipelining);

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_SUM_TERMS_H_
