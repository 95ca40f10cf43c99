#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_SPMD_RULE_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_SPMD_RULE_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/dist_attr/tensor_dist_attr.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/defs/signature.h"

namespace regatta {

namespace spmd {
struct RuleDef;
}

// A tensor as a rule sees it.
class DistMetaTensor {
 public:
  // Stands for an optional input that is left out.
  DistMetaTensor() = default;
  DistMetaTensor(Shape shape, TensorDistAttr dist_attr)
      : initialized_(true),
        shape_(std::move(shape)),
        dist_attr_(std::move(dist_attr)) {}

  bool initialized() const { return initialized_; }
  const Shape& shape() const { return shape_; }
  const TensorDistAttr& dist_attr() const { return dist_attr_; }

 private:
  bool initialized_ = false;
  Shape shape_;
  TensorDistAttr dist_attr_;
};

struct SpmdInfo {
  // What each input must be brought to. Empty for one that is left out.
  std::vector<TensorDistAttr> inputs;
  // What the op then gives.
  std::vector<TensorDistAttr> outputs;
  std::vector<Shape> output_shapes;
  // The factors from which all this follows.
  ops::Signature signature;

  // For each input, Paddle's name for it and the dtype that the rule assumes.
  struct Slot {
    std::string name;
    DataType dtype = DataType::kFloat32;
  };
  std::vector<Slot> input_slots;
};

// How one op may be split. Inputs are in Paddle's order, with lists flattened.
// Attributes go by Paddle's names, and have Paddle's defaults.
//
// The inputs of NAME_grad are those of NAME and then the gradient of its
// output. Its outputs are the gradients of the inputs that have one.
class SpmdRule {
 public:
  // A Paddle name or a core op. Paddle's meaning comes first, and "core.NAME"
  // is always the core op. NotFound if there is no such rule.
  static absl::StatusOr<SpmdRule> Find(std::string_view name);

  // The Paddle names that have a rule, in order, without the gradients.
  static std::vector<std::string> PaddleNames();

  // The split that keeps the inputs' layouts, or else communicates least.
  absl::StatusOr<SpmdInfo> InferForward(absl::Span<const DistMetaTensor> inputs,
                                        const ir::Attrs& attrs = {}) const;

  // The split that comes nearest to `outputs`, of which the last ones may be
  // left out. Only the inputs' shapes matter.
  absl::StatusOr<SpmdInfo> InferReverse(
      absl::Span<const DistMetaTensor> inputs,
      absl::Span<const DistMetaTensor> outputs,
      const ir::Attrs& attrs = {}) const;

 private:
  SpmdRule(std::string_view name, std::string_view forward_name,
           const spmd::RuleDef* def)
      : name_(name), forward_name_(forward_name), def_(def) {}

  absl::StatusOr<SpmdInfo> Infer(absl::Span<const DistMetaTensor> inputs,
                                 absl::Span<const DistMetaTensor> outputs,
                                 const ir::Attrs& attrs) const;

  std::string name_;
  std::string forward_name_;  // Differs from name_ for a gradient.
  const spmd::RuleDef* def_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_SPMD_RULE_H_
