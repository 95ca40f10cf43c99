#include "ops/optimizer/optimizer.h"

#include <algorithm>
#include <cmath>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ops/passes/builder.h"

namespace regatta::ops {
namespace {

using ir::ValueId;

// The positions in UpdateScalars. Only Adam and AdamW have the last two.
enum Scalar : uint8_t { kGradientScale, kRate, kEpsilon, kKept };

struct Optimizer {
  OptimizerKind kind;
  std::string_view name;
  std::vector<std::string_view> fields;  // Besides those that all read.
  std::vector<std::string> slots;
};

const std::vector<Optimizer>& Optimizers() {
  using enum OptimizerKind;
  static const absl::NoDestructor<std::vector<Optimizer>> kAll(std::vector<
                                                               Optimizer>{
      {kSgd, "sgd"},
      {kMomentum, "momentum", {"momentum"}, {"velocity"}},
      {kAdam, "adam", {"beta1", "beta2", "epsilon"}, {"moment1", "moment2"}},
      {kAdamW, "adamw", {"beta1", "beta2", "epsilon"}, {"moment1", "moment2"}},
  });
  return *kAll;
}

const Optimizer& Find(OptimizerKind kind) {
  return *std::ranges::find(Optimizers(), kind, &Optimizer::kind);
}

bool Reads(const Optimizer& optimizer, std::string_view field) {
  return std::ranges::count(optimizer.fields, field) > 0;
}

constexpr OptimizerField kFields[] = {
    {"momentum", &OptimizerOptions::momentum,
     "For --optimizer=momentum (default 0.9)"},
    {"beta1", &OptimizerOptions::beta1, "For adam and adamw (default 0.9)"},
    {"beta2", &OptimizerOptions::beta2, "For adam and adamw (default 0.999)"},
    {"epsilon", &OptimizerOptions::epsilon,
     "For adam and adamw (default 1e-8)"},
    {"weight_decay", &OptimizerOptions::weight_decay,
     "Decoupled for adamw (default 0.01), and otherwise L2 (default 0)"},
    {"clip_norm", &OptimizerOptions::clip_norm,
     "The gradients' largest global norm (default: any)"},
};

// Such as "a, b or c".
std::string Listed(absl::Span<const std::string> words, std::string_view last) {
  if (words.size() < 2) return absl::StrJoin(words, "");
  return absl::StrCat(absl::StrJoin(words.first(words.size() - 1), ", "), " ",
                      last, " ", words.back());
}

bool HasMoments(OptimizerKind kind) {
  return kind == OptimizerKind::kAdam || kind == OptimizerKind::kAdamW;
}

ValueId Scaled(Builder& builder, ValueId x, double factor) {
  return builder.Emit("mul", {x, builder.ScalarLike(x, factor)});
}

ValueId MovingAverage(Builder& builder, ValueId average, ValueId x,
                      double beta) {
  return builder.Emit(
      "add", {Scaled(builder, average, beta), Scaled(builder, x, 1 - beta)});
}

// Clipping comes before the regularizer, which is therefore never clipped.
ValueId PrepareGradient(Builder& builder, const OptimizerOptions& options,
                        const WeightOptions& own, ValueId scale, ValueId weight,
                        ValueId gradient) {
  if (options.clip_norm > 0 && own.is_clipped) {
    gradient = builder.Emit("mul", {gradient, scale});
  }
  const bool has_l2 = own.is_decayed && options.kind != OptimizerKind::kAdamW;
  const auto [kind, factor] = own.regularizer.value_or(
      Regularizer{.factor = has_l2 ? options.weight_decay : 0});
  if (factor == 0) return gradient;
  if (kind == Regularizer::Kind::kL1) weight = builder.Emit("sign", {weight});
  return builder.Emit("add", {gradient, Scaled(builder, weight, factor)});
}

absl::Status CheckFactor(std::string_view name, double value) {
  if (value >= 0 && std::isfinite(value)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be finite and at least 0, not ", value));
}

}  // namespace

WeightOptions OptionsOfWeight(const OptimizerOptions& options,
                              const std::string& name) {
  const auto found = options.weights.find(name);
  return found == options.weights.end() ? WeightOptions{} : found->second;
}

OptimizerOptions DefaultOptimizer(OptimizerKind kind) {
  return {.kind = kind,
          .weight_decay = kind == OptimizerKind::kAdamW ? 0.01 : 0};
}

std::string_view OptimizerName(OptimizerKind kind) { return Find(kind).name; }

absl::StatusOr<OptimizerKind> ParseOptimizerKind(std::string_view name) {
  for (const Optimizer& optimizer : Optimizers()) {
    if (absl::EqualsIgnoreCase(name, optimizer.name)) return optimizer.kind;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "there is no optimizer '", name, "': use ", OptimizerNames()));
}

absl::Span<const OptimizerField> OptimizerFields() { return kFields; }

std::string OptimizerNames(std::string_view field) {
  std::vector<std::string> names;
  for (const Optimizer& optimizer : Optimizers()) {
    if (field.empty() || Reads(optimizer, field))
      names.emplace_back(optimizer.name);
  }
  return names.empty() ? OptimizerNames() : Listed(names, "or");
}

absl::Status CheckFieldsAreRead(
    OptimizerKind kind, absl::FunctionRef<bool(std::string_view)> is_given) {
  for (const Optimizer& other : Optimizers()) {
    for (const std::string_view field : other.fields) {
      if (Reads(Find(kind), field) || !is_given(field)) continue;
      const std::string readers = OptimizerNames(field);
      std::vector<std::string> flags;
      for (const std::string_view alike : other.fields) {
        if (OptimizerNames(alike) != readers) continue;
        flags.push_back("--" + absl::StrReplaceAll(alike, {{"_", "-"}}));
      }
      return absl::InvalidArgumentError(absl::StrCat(
          Listed(flags, "and"), flags.size() == 1 ? " needs" : " need",
          " --optimizer=", readers));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOptimizer(const OptimizerOptions& options) {
  using Named = std::pair<std::string_view, double>;
  for (const auto& [name, value] :
       {Named("momentum", options.momentum), Named("beta1", options.beta1),
        Named("beta2", options.beta2)}) {
    if (value >= 0 && value < 1) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name, " must be at least 0 and below 1, not ", value));
  }
  absl::Status status = CheckFactor("the weight decay", options.weight_decay);
  status.Update(CheckFactor("the clipping norm", options.clip_norm));
  for (const auto& [name, own] : options.weights) {
    status.Update(CheckFactor(absl::StrCat("the rate's scale for '", name, "'"),
                              own.rate_scale));
    status.Update(CheckFactor(absl::StrCat("the regularizer of '", name, "'"),
                              own.regularizer.value_or(Regularizer{}).factor));
  }
  if (!status.ok()) return status;
  // With 0, a gradient of 0 would get 0 / 0.
  if (options.epsilon > 0 && std::isfinite(options.epsilon)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "epsilon must be finite and above 0, not ", options.epsilon));
}

std::vector<std::string> OptimizerSlots(const OptimizerOptions& options) {
  return Find(options.kind).slots;
}

std::vector<double> UpdateScalars(const OptimizerOptions& options, int64_t step,
                                  double learning_rate, double global_norm) {
  const double scale =
      options.clip_norm > 0
          ? options.clip_norm / std::max(global_norm, options.clip_norm)
          : 1;
  if (!HasMoments(options.kind)) return {scale, learning_rate};

  // The moments' bias is corrected in the rate and in epsilon, which equals
  // adding epsilon to the root of the corrected second moment.
  const double count = static_cast<double>(step) + 1;
  const double first = 1 - std::pow(options.beta1, count);
  const double second = std::sqrt(1 - std::pow(options.beta2, count));
  return {scale, learning_rate * second / first, options.epsilon * second,
          1 - learning_rate * options.weight_decay};
}

ir::ValueIds EmitUpdate(Builder& builder, const OptimizerOptions& options,
                        absl::Span<const ValueId> scalars, ValueId weight,
                        ValueId gradient, absl::Span<const ValueId> slots,
                        const WeightOptions& own) {
  gradient = PrepareGradient(builder, options, own, scalars[kGradientScale],
                             weight, gradient);
  ir::ValueIds results;
  ValueId direction = gradient;
  if (options.kind == OptimizerKind::kMomentum) {
    direction = builder.Emit(
        "add", {Scaled(builder, slots[0], options.momentum), gradient});
    results = {direction};
  } else if (HasMoments(options.kind)) {
    const ValueId square = builder.Emit("mul", {gradient, gradient});
    results = {MovingAverage(builder, slots[0], gradient, options.beta1),
               MovingAverage(builder, slots[1], square, options.beta2)};
    const ValueId root = builder.Emit("sqrt", {results[1]});
    direction = builder.Emit(
        "div", {results[0], builder.Emit("add", {root, scalars[kEpsilon]})});
  }
  if (options.kind == OptimizerKind::kAdamW && options.weight_decay != 0 &&
      own.is_decayed) {
    weight = builder.Emit("mul", {weight, scalars[kKept]});
  }
  const ValueId change = builder.Emit("mul", {direction, scalars[kRate]});
  results.insert(results.begin(), builder.Emit("sub", {weight, change}));
  return results;
}

}  // namespace regatta::ops
