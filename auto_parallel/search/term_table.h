#ifndef REGATTA_AUTO_PARALLEL_SEARCH_TERM_TABLE_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_TERM_TABLE_H_

#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/candidates.h"

namespace regatta::search {

// An OperandUse, by number.
struct Use {
  LayoutId layout = kNoLayout;
  LayoutId gradient = kNoLayout;
  bool in_backward = false;
};

// For each layer, its terms, and what a chunk that ends with it sends.
struct LayerCosts {
  std::vector<Cost> own;
  std::vector<Cost> send;
};

// The cost model's terms for some candidates, each worked out once.
class TermTable {
 public:
  TermTable(Candidates& candidates, CostTerms terms, Budget& budget);

  Candidates& candidates() const { return candidates_; }
  const CostTerms& terms() const { return terms_; }

  const Cost& Op(int op_node, int split) {
    return OfSplit(op_node, split).cost;
  }
  const Use& UseOf(const Folding::Reader& reader, int split) {
    return OfSplit(reader.node, split).uses[reader.operand];
  }

  // These three stay valid until the next call.
  const Cost& Hold(ir::ValueId value, LayoutId produced, LayoutId held);
  const Cost& Fetch(ir::ValueId value, LayoutId held, const Use& use);
  const Cost& Return(ir::ValueId value, LayoutId held, const Use& use);

  LayerCosts OfLayers(const FoldedPlan& folded);

 private:
  struct SplitTerms {
    Cost cost;
    absl::InlinedVector<Use, 3> uses;
  };
  struct GroupCost {
    Cost hold;
    Cost reads;  // With saving the value for its readers.
  };
  enum class Kind : uint8_t { kHold, kFetch, kFetchTwice, kReturn };

  const SplitTerms& OfSplit(int op_node, int split);
  const Cost& OfValue(Kind kind, ir::ValueId value, LayoutId held,
                      LayoutId other);
  GroupCost OfGroup(const Folding::ValueGroup& group, const FoldedPlan& folded);

  Candidates& candidates_;
  const CostTerms terms_;
  Budget& budget_;
  absl::node_hash_map<std::pair<int, int>, SplitTerms> splits_;
  absl::flat_hash_map<std::tuple<int, LayoutId, LayoutId>, int> value_terms_;
  std::vector<Cost> value_costs_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_TERM_TABLE_H_
