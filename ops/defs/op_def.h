#ifndef REGATTA_OPS_DEFS_OP_DEF_H_
#define REGATTA_OPS_DEFS_OP_DEF_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ops/defs/properties.h"
#include "ops/defs/signature.h"

namespace regatta::ops {

using Types = absl::Span<const TensorType>;

// One use of an op, whose types `infer` has accepted.
struct OpView {
  Types inputs;
  Types outputs;
  const ir::Attrs& attrs;
};

// One rank's share of an op. At least one of its outputs has elements.
struct ShardView {
  Types inputs;  // With their halos.
  Types outputs;
  absl::Span<const int64_t> factor_sizes;

  // For each tensor and dimension, the global index of the first element.
  absl::Span<const Ints> input_offsets;
  absl::Span<const Ints> output_offsets;
};

// A valid use of an op, with data.
struct OpExample {
  std::vector<Tensor> inputs;
  ir::Attrs attrs;
};

class ExampleSource;
class GradientContext;

// All that Regatta knows about a core op.
struct OpDef {
  std::string type;
  std::string summary;  // One line, for the table of ops.

  // Checks operands and attributes, and gives the results' types.
  std::function<absl::StatusOr<std::vector<TensorType>>(Types,
                                                        const ir::Attrs&)>
      infer;

  // Without a signature, the op runs replicated.
  std::function<Signature(const OpView&)> signature;

  // Rewrites the attributes that hold sizes or offsets for one shard. Optional.
  std::function<void(const OpView& whole, const ShardView&, ir::Attrs&)>
      localize;

  // Two for each multiply-add. Set by matmul-like ops only.
  std::function<int64_t(const OpView&)> flops;

  // The op's meaning in plain loops, writing every element of the allocated
  // `outputs`. It folds constants, is the oracle for fast kernels, and runs
  // where there is none.
  std::function<absl::Status(const ir::Attrs&, absl::Span<const Tensor> inputs,
                             absl::Span<Tensor> outputs)>
      evaluate;

  // Draws a small random use. The property tests cover every op through this.
  std::function<OpExample(ExampleSource&)> example;

  // Random ops are never folded or merged.
  bool is_random = false;

  // Emits the gradients of the float operands from those of the results.
  // Without it, a model that trains through the op is refused.
  std::function<void(GradientContext&)> gradient;

  // How it fuses, what precision it needs, what it costs, and its algebra.
  OpProperties properties;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_OP_DEF_H_
