#ifndef REGATTA_IR_BLOCK_TO_GRAPH_H_
#define REGATTA_IR_BLOCK_TO_GRAPH_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "framework/program_desc.h"
#include "ir/graph.h"

namespace regatta::ir {

// The vars of enclosing blocks that a block, or any within it, uses.
struct OuterVars {
  std::vector<std::string> reads;
  std::vector<std::string> writes;
};

// By block index.
std::vector<OuterVars> FindOuterVars(const ProgramDesc& program);

// Adds the nodes of the graph's block to `graph`, which is empty.
void BlockToGraph(absl::Span<const OuterVars> outer_vars, Graph& graph);

}  // namespace regatta::ir

#endif  // REGATTA_IR_BLOCK_TO_GRAPH_H_
