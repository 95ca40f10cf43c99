#include "runtime/step/step_check.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "framework/base/status_macros.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/step/compare.h"
#include "runtime/step/whole_tensor.h"

namespace regatta {
namespace {

// Rounding can put a relu's operand on the other side of 0, which changes a
// gradient by far more than the rounding. So the reference runs up to this many
// more times with its weights nudged, and a multiple of the largest change that
// it shows is allowed too.
constexpr int kNudgedRuns = 8;
constexpr double kNoiseFactor = 3;

// An update is in float32 whatever the rest of the step computes in.
constexpr double kUpdateTolerance = 1e-4;
constexpr double kUpdateRounding = 0x1p-21;

// What rounding alone may excuse is at most this share of the tolerance.
constexpr double kRoundingShare = 0.15;

// The relative error that some ops in a row give.
double RoundingOf(const ir::Function& function) {
  const bool has_halves =
      std::ranges::any_of(function.values, [](const TensorType& type) {
        return IsFloat(type.dtype) && SizeOf(type.dtype) == 2;
      });
  return has_halves ? 0x1p-7 : 0x1p-19;
}

// The parameters, in the order in which the backward pass comes to them.
std::map<std::string, size_t> BackwardOrder(const ir::Function& function) {
  std::vector<size_t> ops_after(function.values.size());
  for (size_t i = 0; i < function.ops.size(); ++i) {
    for (const ir::ValueId input : function.ops[i].inputs) {
      ops_after[input] = function.ops.size() - i;
    }
  }
  std::map<std::string, size_t> order;
  for (const auto& [name, value] : function.parameters) {
    order[name] = ops_after[value];
  }
  // A buffer may be written and never read.
  for (const auto& [name, value] : function.outputs) order.try_emplace(name, 0);
  return order;
}

double Largest(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.ToDoubles()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

Tensor Minus(const Tensor& tensor, const Tensor& other) {
  std::vector<double> values = tensor.ToDoubles();
  const std::vector<double> others = other.ToDoubles();
  for (size_t i = 0; i < values.size(); ++i) values[i] -= others[i];
  return Tensor::FromDoubles(tensor.type(), values);
}

Difference CompareCopies(const WholeTensor& actual, const Tensor& expected) {
  Difference difference = Compare(actual.values, expected);
  difference.max_abs_error += actual.disagreement;
  return difference;
}

std::string DescribeError(const StateTensor& tensor,
                          const Difference& difference) {
  return absl::StrFormat("%s is off by %.3g in values up to %.3g",
                         DescribeTensor(tensor.parameter, tensor.slot),
                         difference.max_abs_error, difference.largest_value);
}

// A gradient or a next value, where it differs from the reference's.
struct Suspect {
  const StateTensor* tensor;
  Tensor expected;
  Difference difference;
  double allowed = 0;
  double noise = 0;
  bool reach_differs = false;
};

// One step's check. Only rank 0 compares; the others take part in collecting.
class Comparison {
 public:
  Comparison(const StepCheck& check, absl::Span<const Tensor> inputs,
             int64_t step)
      : check_(check),
        trainer_(check.trainer),
        reference_(check.reference),
        inputs_(inputs),
        step_(step),
        rounding_(Capped(RoundingOf(check.plan.batches.module.function))) {}

  absl::StatusOr<CheckedStep> Run(double rate) && {
    REGATTA_RETURN_IF_ERROR(CompareStart());
    REGATTA_ASSIGN_OR_RETURN(result_, trainer_.Run(inputs_, step_));
    for (int index = static_cast<int>(trainer_.tensors().state().size());
         index < std::ssize(trainer_.tensors().all()); ++index) {
      REGATTA_ASSIGN_OR_RETURN(found_[index], Collect(index));
    }
    if (reference_ != nullptr) REGATTA_RETURN_IF_ERROR(CompareBackward());
    uint8_t goes_on = result_.applied && failure_.empty() ? 1 : 0;
    REGATTA_RETURN_IF_ERROR(check_.world.Broadcast(&goes_on, 1, 0).Wait());
    if (goes_on != 0) {
      REGATTA_RETURN_IF_ERROR(trainer_.Update(result_, step_, rate));
      if (reference_ != nullptr) REGATTA_RETURN_IF_ERROR(UpdateReference(rate));
      REGATTA_RETURN_IF_ERROR(CompareUpdate());
    }
    return CheckedStep{std::move(result_), std::move(failure_)};
  }

 private:
  double Capped(double rounding) const {
    return std::min(rounding, kRoundingShare * check_.tolerance);
  }

  void Fail(std::string failure) {
    if (failure_.empty()) failure_ = std::move(failure);
  }

  absl::StatusOr<WholeTensor> Collect(int index) const {
    return CollectCopies(trainer_, index, check_.plan, check_.world);
  }

  // What the reference lacks is zeros, as a count of skipped steps is.
  absl::StatusOr<Tensor> Expected(const StateTensor& tensor) const {
    const int index = reference_->tensors().Find(tensor.parameter, tensor.slot);
    if (index < 0 || !reference_->tensors().Holds(index)) {
      return Tensor::Full(tensor.type, 0);
    }
    return reference_->tensors().GetShard(index);
  }

  absl::StatusOr<Tensor> Expected(const StateTensor& tensor,
                                  const StepResult& result) const {
    REGATTA_ASSIGN_OR_RETURN(const Tensor held, Expected(tensor));
    return tensor.slot == kGradientSlot ? ScaleGradient(held, result) : held;
  }

  absl::Status Give(const StateTensor& tensor, const Tensor& values) {
    const int index = reference_->tensors().Find(tensor.parameter, tensor.slot);
    if (index < 0 || !reference_->tensors().Holds(index))
      return absl::OkStatus();
    return reference_->tensors().SetShard(index, values);
  }

  absl::Status CompareStart() {
    for (int index = 0; index < std::ssize(trainer_.tensors().state());
         ++index) {
      const StateTensor& tensor = trainer_.tensors().state()[index];
      if (!tensor.changes || tensor.stages.empty()) continue;
      REGATTA_ASSIGN_OR_RETURN(const WholeTensor actual, Collect(index));
      if (reference_ == nullptr) continue;
      REGATTA_ASSIGN_OR_RETURN(const Tensor expected, Expected(tensor));
      const Difference difference = CompareCopies(actual, expected);
      if (difference.Exceeds(check_.tolerance)) {
        Fail("at its start, " + DescribeError(tensor, difference));
      }
      if (reference_->tensors().Find(tensor.parameter, kGradientSlot) < 0)
        continue;
      if (tensor.slot.empty()) weights_[index] = expected;
      largest_before_[index] = Largest(expected);
    }
    return absl::OkStatus();
  }

  absl::Status CompareBackward() {
    REGATTA_ASSIGN_OR_RETURN(const StepResult expected,
                             reference_->Run(inputs_, step_));
    // The run stops here anyway, and for a reason that is not the split's.
    if (!result_.applied && !expected.applied) return absl::OkStatus();
    REGATTA_RETURN_IF_ERROR(FindSuspects(expected));
    const auto loss_differs = [&] {
      return !(std::abs(result_.loss - expected.loss) <=
               check_.tolerance * std::abs(expected.loss) +
                   kNoiseFactor * loss_noise_);
    };
    int run = 0;
    for (; run < kNudgedRuns && (!suspects_.empty() || loss_differs()); ++run) {
      REGATTA_RETURN_IF_ERROR(Nudge(run));
      REGATTA_RETURN_IF_ERROR(MeasureNoise(expected));
    }
    for (const auto& [index, weight] : weights_) {
      if (run == 0) break;
      REGATTA_RETURN_IF_ERROR(Give(trainer_.tensors().state()[index], weight));
    }
    std::string failure = DescribeSuspects();
    if (loss_differs()) {
      absl::StrAppendFormat(&failure, "%sthe loss is %.7g, not %.7g",
                            failure.empty() ? "" : "; ", result_.loss,
                            expected.loss);
    }
    Fail(std::move(failure));
    return absl::OkStatus();
  }

  absl::Status FindSuspects(const StepResult& result) {
    double largest_gradient = 0;
    for (auto& [index, actual] : found_) {
      const StateTensor& tensor = trainer_.tensors().all()[index];
      REGATTA_ASSIGN_OR_RETURN(Tensor expected, Expected(tensor, result));
      if (tensor.slot == kGradientSlot) {
        actual.values = ScaleGradient(actual.values, result_);
        actual.disagreement *= std::abs(result_.gradient_scale);
        largest_gradient = std::max(largest_gradient, Largest(expected));
      }
      const Difference difference = CompareCopies(actual, expected);
      const bool reach_differs = result_.unreached.contains(tensor.parameter) !=
                                 result.unreached.contains(tensor.parameter);
      if (!difference.Exceeds(check_.tolerance) && !reach_differs) continue;
      suspects_.push_back({.tensor = &tensor,
                           .expected = std::move(expected),
                           .difference = difference,
                           .reach_differs = reach_differs});
    }
    for (Suspect& suspect : suspects_) {
      if (suspect.difference.must_be_exact) continue;
      suspect.allowed = check_.tolerance * suspect.difference.largest_value;
      // A gradient that cancels, as a bias's does before a norm, is all noise.
      if (suspect.tensor->slot == kGradientSlot) {
        suspect.allowed += rounding_ * largest_gradient;
      }
    }
    DropExcused();
    return absl::OkStatus();
  }

  void DropExcused() {
    std::erase_if(suspects_, [](const Suspect& suspect) {
      return !suspect.reach_differs &&
             suspect.difference.max_abs_error <=
                 suspect.allowed + kNoiseFactor * suspect.noise;
    });
  }

  // Each odd run goes the opposite way from the one before it.
  absl::Status Nudge(int run) {
    std::mt19937 random(run / 2);
    std::uniform_real_distribution<double> share(-1, 1);
    const double size = run % 2 == 0 ? rounding_ : -rounding_;
    for (const auto& [index, weight] : weights_) {
      std::vector<double> values = weight.ToDoubles();
      for (double& value : values) value *= 1 + size * share(random);
      REGATTA_RETURN_IF_ERROR(Give(trainer_.tensors().state()[index],
                                   Tensor::FromDoubles(weight.type(), values)));
    }
    return reference_->Start();
  }

  absl::Status MeasureNoise(const StepResult& expected) {
    REGATTA_ASSIGN_OR_RETURN(const StepResult nudged,
                             reference_->Run(inputs_, step_));
    if (!nudged.applied || !expected.applied) return absl::OkStatus();
    loss_noise_ = std::max(loss_noise_, std::abs(nudged.loss - expected.loss));
    for (Suspect& suspect : suspects_) {
      const std::string& name = suspect.tensor->parameter;
      REGATTA_ASSIGN_OR_RETURN(const Tensor other,
                               Expected(*suspect.tensor, nudged));
      suspect.noise = std::max(suspect.noise,
                               Compare(other, suspect.expected).max_abs_error);
      suspect.reach_differs &=
          nudged.unreached.contains(name) == expected.unreached.contains(name);
    }
    DropExcused();
    return absl::OkStatus();
  }

  // A wrong gradient spreads to the layers before it, so this names the last.
  std::string DescribeSuspects() const {
    if (suspects_.empty()) return "";
    const auto order = BackwardOrder(check_.plan.batches.module.function);
    const Suspect& first =
        *std::ranges::min_element(suspects_, {}, [&](const Suspect& suspect) {
          return order.at(suspect.tensor->parameter);
        });
    const std::string& name = first.tensor->parameter;
    std::string text = DescribeError(*first.tensor, first.difference);
    if (first.reach_differs) {
      text = absl::StrCat(DescribeTensor(name, ""),
                          result_.unreached.contains(name)
                              ? " has no gradient, but should"
                              : " has a gradient, but should not");
    }
    if (suspects_.size() > 1) {
      absl::StrAppend(&text, " (", suspects_.size(), " weights differ)");
    }
    return text;
  }

  absl::Status UpdateReference(double rate) {
    StepResult given{.unreached = result_.unreached};
    double squares = 0;
    for (const auto& [index, actual] : found_) {
      const StateTensor& tensor = trainer_.tensors().all()[index];
      REGATTA_RETURN_IF_ERROR(Give(tensor, actual.values));
      if (tensor.slot != kGradientSlot ||
          !ops::OptionsOfWeight(check_.optimizer, tensor.parameter)
               .is_clipped) {
        continue;
      }
      for (const double value : actual.values.ToDoubles()) {
        squares += value * value;
      }
    }
    found_.clear();
    given.gradient_norm = std::sqrt(squares);
    return reference_->Update(given, step_, rate);
  }

  // Goes backwards, so that a weight comes after its slots.
  absl::Status CompareUpdate() {
    const double tolerance = std::min(check_.tolerance, kUpdateTolerance);
    std::string first;
    std::string of_weight;
    std::vector<bool> is_unsteady;
    for (int index = static_cast<int>(trainer_.tensors().state().size());
         index-- > 0;) {
      const StateTensor& tensor = trainer_.tensors().state()[index];
      if (!tensor.changes || tensor.stages.empty()) continue;
      REGATTA_ASSIGN_OR_RETURN(WholeTensor actual, Collect(index));
      if (reference_ == nullptr) continue;
      REGATTA_ASSIGN_OR_RETURN(const Tensor expected, Expected(tensor));
      REGATTA_RETURN_IF_ERROR(Give(tensor, actual.values));
      double allowed = 0;
      if (weights_.contains(index)) {
        Excuse(is_unsteady, expected, actual.values);
        allowed = tolerance * Largest(Minus(expected, weights_.at(index))) +
                  Capped(kUpdateRounding) * Largest(expected);
      } else if (IsFloat(tensor.type.dtype)) {
        allowed =
            tolerance * std::max(Largest(expected), largest_before_[index]);
        NoteUnsteady(actual.values, expected, tolerance / 4, is_unsteady);
      }
      const Difference difference = CompareCopies(actual, expected);
      if (difference.max_abs_error > allowed && of_weight.empty()) {
        of_weight = DescribeError(tensor, difference);
      }
      if (!tensor.slot.empty()) continue;
      if (!of_weight.empty()) first = std::exchange(of_weight, "");
      is_unsteady.clear();
    }
    if (!first.empty()) Fail("after its update, " + first);
    return reference_ == nullptr ? absl::OkStatus() : reference_->Start();
  }

  // Where the decay cancels a gradient, Adam divides rounding by rounding. The
  // moments, which are compared too, show where.
  static void NoteUnsteady(const Tensor& actual, const Tensor& expected,
                           double tolerance, std::vector<bool>& is_unsteady) {
    const std::vector<double> got = actual.ToDoubles();
    const std::vector<double> want = expected.ToDoubles();
    is_unsteady.resize(want.size());
    for (size_t i = 0; i < want.size(); ++i) {
      if (std::abs(got[i] - want[i]) > tolerance * std::abs(want[i])) {
        is_unsteady[i] = true;
      }
    }
  }

  static void Excuse(const std::vector<bool>& is_unsteady,
                     const Tensor& expected, Tensor& actual) {
    const size_t size = SizeOf(expected.dtype());
    for (size_t i = 0; i < is_unsteady.size(); ++i) {
      if (!is_unsteady[i]) continue;
      std::copy_n(expected.bytes() + i * size, size, actual.bytes() + i * size);
    }
  }

  const StepCheck& check_;
  RankStep& trainer_;
  RankStep* const reference_;
  const absl::Span<const Tensor> inputs_;
  const int64_t step_;
  const double rounding_;

  StepResult result_;
  std::string failure_;

  // By index in the trainer's tensors.
  std::map<int, Tensor> weights_;  // The trained ones, before the step.
  std::map<int, double> largest_before_;
  std::map<int, WholeTensor> found_;

  std::vector<Suspect> suspects_;
  double loss_noise_ = 0;
};

}  // namespace

absl::StatusOr<CheckedStep> StepCheck::Step(absl::Span<const Tensor> inputs,
                                            int64_t step,
                                            double learning_rate) const {
  return Comparison(*this, inputs, step).Run(learning_rate);
}

}  // namespace regatta
