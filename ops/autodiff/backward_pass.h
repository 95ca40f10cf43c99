#ifndef REGATTA_OPS_AUTODIFF_BACKWARD_PASS_H_
#define REGATTA_OPS_AUTODIFF_BACKWARD_PASS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/autodiff/reach.h"
#include "ops/defs/gradient.h"
#include "ops/passes/builder.h"

namespace regatta::ops {

// Appends to a function the ops that take gradients from `targets` back to
// `sources`. Some of them may be dead.
class BackwardPass final : public GradientContext {
 public:
  // `forward` and `function`, which starts as a copy of it, outlive this.
  BackwardPass(const ir::Function& forward, ir::Function& function,
               absl::Span<const ir::ValueId> sources,
               absl::Span<const ir::ValueId> targets);

  // Gives a target its gradient, before `Run`.
  void Seed(ir::ValueId target, Term term, Reach reach = kAlwaysReached);

  // Before `Run`: the forward values, each the result of a pure op, that rules
  // are to get computed again.
  void Repeat(std::vector<bool> values) { is_repeated_ = std::move(values); }

  // Afterwards each source has a gradient, if only zeros.
  absl::Status Run();

  // See GradientGraph.
  const std::vector<int>& forward_ops() const { return forward_ops_; }
  const std::vector<ir::ValueId>& primals() const { return primals_; }
  const std::vector<ir::ValueId>& gradients() const { return gradients_; }
  const std::vector<Reach>& reached() const { return reached_; }

  const ir::Attrs& attrs() const override { return op().attrs; }
  size_t num_inputs() const override { return op().inputs.size(); }
  Term input(size_t index) override;
  bool Needs(size_t input) const override;
  void Add(size_t input, Term term) override;
  void AddPart(size_t input, int64_t axis, int64_t start, Term term) override;
  using GradientContext::Emit;
  Term Emit(std::string_view type, absl::Span<const Term> inputs,
            ir::Attrs attrs) override;
  std::vector<Term> EmitMany(std::string_view type,
                             absl::Span<const Term> inputs, ir::Attrs attrs,
                             int count) override;
  const TensorType& TypeOf(Term term) const override;

 private:
  struct Part {
    int64_t axis;
    int64_t start;
    int64_t end;
    Term term;
  };

  Term Result(size_t index) override;
  Term ResultGradient(size_t index) override;

  const ir::Op& op() const { return forward_.ops[current_]; }
  Term Read(ir::ValueId value);
  Term Zeros(const TensorType& type);
  void Accumulate(ir::ValueId value, Term term);
  void JoinParts(ir::ValueId value);
  Term Joined(const TensorType& whole, absl::Span<const Part> parts);
  void Differentiate();
  void DifferentiateIf();
  void FinishOperands();
  Reach Either(Reach a, Reach b);
  Reach AndAny(Reach reach, Term mask);
  void AddReach(ir::ValueId value, Reach reach);
  void ReachOperands();

  const ir::Function& forward_;
  ir::Function& function_;
  Builder builder_;
  std::vector<ir::ValueId> sources_;
  std::vector<bool> on_path_;
  int current_;

  // For each forward value, the first op that reads it. The backward pass
  // comes to that one last.
  std::vector<int> first_readers_;
  std::vector<int> first_slices_;
  std::vector<bool> is_source_;
  absl::flat_hash_map<ir::ValueId, std::vector<Part>> parts_;

  std::vector<int> producers_;
  std::vector<bool> is_repeated_;
  absl::flat_hash_map<ir::ValueId, ir::ValueId> repeats_;

  std::vector<int> forward_ops_;
  std::vector<ir::ValueId> primals_;
  std::vector<ir::ValueId> gradients_;
  std::vector<Reach> reached_;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_BACKWARD_PASS_H_
