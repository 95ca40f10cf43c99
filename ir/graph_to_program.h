#ifndef REGATTA_IR_GRAPH_TO_PROGRAM_H_
#define REGATTA_IR_GRAPH_TO_PROGRAM_H_

#include "absl/status/statusor.h"
#include "framework/program_desc.h"
#include "ir/graph.h"

namespace regatta::ir {

// The program of a main graph as it is now. Each converted block gets its
// graph's ops in topological order, and the desc of each var's last version.
// Fails if an edit left an op reading a version that has been overwritten.
absl::StatusOr<ProgramDesc> GraphToProgram(const Graph& graph);

}  // namespace regatta::ir

#endif  // REGATTA_IR_GRAPH_TO_PROGRAM_H_
