#ifndef REGATTA_TESTS_SEARCH_RANDOM_CASE_H_
#define REGATTA_TESTS_SEARCH_RANDOM_CASE_H_

#include <cstdint>
#include <vector>

#include "auto_parallel/cost/cluster.h"
#include "ir/core/module.h"
#include "ops/defs/example.h"

namespace regatta {

// Rates that make compute, memory traffic or either link the bottleneck.
Cluster RandomCluster(int64_t devices, ops::ExampleSource& random);

// So many ops that read weights and earlier values, in even and uneven sizes,
// and with `has_loss` a sum of the last. None cuts a dimension into factors.
ir::Module RandomGraph(int steps, bool has_loss, ops::ExampleSource& random);

// Residual blocks of two products, on [rows, 4, width]. Each block has so many
// times the width between its two.
ir::Module ResidualBlocks(const std::vector<int64_t>& widenings, int64_t rows,
                          int64_t width, bool has_loss = true);

// The module that only runs `function`, whose outputs are all results.
ir::Module InferenceOf(const ir::Function& function);

}  // namespace regatta

#endif  // REGATTA_TESTS_SEARCH_RANDOM_CASE_H_
