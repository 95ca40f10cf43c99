#include "auto_parallel/search/bound/forest.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "ops/defs/flops.h"

namespace regatta::search {
namespace {

// How much a reader's layouts matter: whether it leads to a matmul or a
// convolution within the layer, and the elements of the smallest tensor on the
// way.
using Priority = std::pair<bool, int64_t>;

void MarkTokenDims(const Workload& workload, Forest& forest) {
  const ir::Function& function = workload.function();
  for (const ir::Binding& input : function.inputs) {
    forest.token_dims[input.value] = ~uint32_t{0};
  }
  std::vector<bool> is_token;
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Op& op = function.ops[index];
    const ops::Signature& signature = workload.graph.SignatureOf(index);
    is_token.assign(signature.factors.size(), false);
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      for (int dim = 0; dim < std::ssize(signature.operands[i]); ++dim) {
        if (!forest.IsTokenDim(op.inputs[i], dim)) continue;
        for (const int factor : signature.operands[i][dim])
          is_token[factor] = true;
      }
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const ops::TensorFactors& dims = signature.results[i];
      for (size_t dim = 0;
           dim < std::min<size_t>(dims.size(), Forest::kMaxDims); ++dim) {
        if (std::ranges::any_of(dims[dim],
                                [&](int f) { return is_token[f]; })) {
          forest.token_dims[op.outputs[i]] |= uint32_t{1} << dim;
        }
      }
    }
  }
}

// The readers with the highest priority share a value equally.
void ShareValues(const Workload& workload, int layer_index, Forest& forest) {
  const ir::Function& function = workload.function();
  const Folding& folding = workload.folding;
  const Folding::Layer& layer = folding.layers[layer_index];
  const ir::ValueId entry =
      layer_index == 0 ? ir::kNoValue : folding.layers[layer_index - 1].exit;
  struct TopReaders {
    Priority priority{false, -1};
    std::vector<float*> shares;
  };
  absl::flat_hash_map<ir::ValueId, TopReaders> top_readers;
  for (size_t index = layer.end; index-- > layer.begin;) {
    const ir::Op& op = function.ops[index];
    auto& shares = forest.shares[folding.op_nodes[index]];
    shares.assign(op.inputs.size(), 0);
    if (!op.regions.empty()) continue;
    Priority priority{false, 0};
    for (const ir::ValueId output : op.outputs) {
      const auto top = top_readers.find(output);
      const int64_t elements = function.TypeOf(output).num_elements();
      priority = std::max(
          priority,
          top == top_readers.end()
              ? Priority(false, elements)
              : Priority(top->second.priority.first,
                         std::min(top->second.priority.second, elements)));
    }
    if (ops::FlopsOf(function, op) > 0) {
      priority = {true, std::numeric_limits<int64_t>::max()};
    }
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const ir::ValueId value = op.inputs[i];
      if (value == layer.exit ||
          (value != entry && folding.value_layers[value] != layer_index)) {
        continue;
      }
      const Priority own{
          priority.first,
          std::min(priority.second, function.TypeOf(value).num_elements())};
      TopReaders& top = top_readers[value];
      if (own > top.priority) top = {own};
      if (own == top.priority) top.shares.push_back(&shares[i]);
    }
  }
  for (const auto& [value, top] : top_readers) {
    for (float* share : top.shares) {
      *share = 1 / static_cast<float>(top.shares.size());
    }
  }
}

}  // namespace

Forest::Forest(const Workload& workload, bool has_tokens)
    : shares(workload.folding.first_ops.size()),
      token_dims(workload.function().values.size()) {
  if (has_tokens) MarkTokenDims(workload, *this);
  for (int layer = 0; layer < std::ssize(workload.folding.layers); ++layer) {
    if (workload.folding.layers[layer].like == layer) {
      ShareValues(workload, layer, *this);
    }
  }
}

}  // namespace regatta::search
