#include "auto_parallel/step/row_splitter.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/partition/local_op.h"
#include "auto_parallel/step/combine.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "ops/defs/cache.h"
#include "ops/defs/queries.h"
#include "ops/passes/hoist.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

using Kind = MicrobatchValue::Kind;

constexpr const char* kMixesRows = "it mixes the rows of the batch";

// The dimension that `layout` splits, or -1.
int SplitDimension(const Layout& layout) {
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (!AxesOf(layout.dim(dim)).empty()) return dim;
  }
  return -1;
}

// Whether the mean of the op's results is the op of the means of `varying`.
bool IsAffineIn(const ir::Function& function, const ir::Op& op,
                const ops::Signature& signature,
                const std::vector<int>& varying) {
  if (ops::PropertiesOf(op).stops_gradient) return true;
  if (ops::KindOf(op) == ops::OpKind::kCast) {
    return IsFloat(function.TypeOf(op.outputs[0]).dtype);
  }
  return std::ranges::any_of(signature.linear, [&](const ops::Linearity& rule) {
    return rule.reduction == Reduction::kSum &&
           std::ranges::all_of(varying, [&](int operand) {
             return std::ranges::count(rule.operands, operand) > 0;
           });
  });
}

class RowSplitter {
 public:
  // A region has an `outer` splitter. It has no prologue, and nothing in it can
  // be combined or left for later.
  RowSplitter(const ir::Function& whole, const Plan& plan,
              const RowOptions& options, RowSplitter* outer = nullptr)
      : whole_(whole),
        plan_(plan),
        count_(plan.mesh.size()),
        options_(options),
        outer_(outer),
        combines_(options.combines && outer == nullptr),
        producers_(whole.Producers()),
        is_cache_(ops::FindCaches(whole)),
        is_data_(outer != nullptr ? std::vector<bool>(whole.values.size())
                                  : ops::FindDataValues(whole)) {
    split_.values.resize(whole.values.size());
    local().ops.reserve(whole.ops.size());
  }

  absl::StatusOr<SplitRows> Run() && {
    ir::Function& prologue = split_.batches.prologue = whole_;
    prologue.outputs.clear();
    for (const ir::Binding& input : whole_.inputs) {
      const Layout& layout = plan_.LayoutOf(input.value);
      const bool takes_rows = SplitDimension(layout) == 0 &&
                              layout.dim(0).size() == 1 &&
                              IsEvenAlongOneDimension(layout, count_);
      At(input.value) = {
          .value = AddInput(input, takes_rows ? 0 : -1),
          .layout = takes_rows ? layout : Layout::Replicated(layout.shape())};
    }
    for (const ir::Binding& parameter : whole_.parameters) {
      const TensorType& type = whole_.TypeOf(parameter.value);
      const Layout layout = is_cache_[parameter.value]
                                ? plan_.LayoutOf(parameter.value)
                                : Layout::Replicated(type.shape);
      At(parameter.value) = {
          .value = local().AddValue({type.dtype, ShardShape(layout, {0})}),
          .layout = layout};
      local().parameters.push_back({parameter.name, At(parameter.value).value});
    }
    REGATTA_RETURN_IF_ERROR(AddOps());
    REGATTA_RETURN_IF_ERROR(AddOutputs());
    for (const ir::Binding& activation : whole_.activations) {
      if (At(activation.value).value == ir::kNoValue) continue;
      local().activations.push_back(
          {activation.name, At(activation.value).value});
    }
    ops::RemoveDeadCode(prologue);
    split_.batches.count = count_;
    return std::move(split_);
  }

 private:
  ir::Function& local() { return split_.batches.module.function; }
  MicrobatchValue& At(ir::ValueId value) { return split_.values[value]; }

  absl::Status CannotSplit(const ir::Op& op, const char* cause) const {
    return regatta::CannotSplit(op, cause, options_.trains);
  }

  // Each microbatch gives its share of the loss or its rows of the results, its
  // rows of a cache, and all of anything else.
  absl::Status AddOutputs() {
    for (const auto& [name, value] : whole_.outputs) {
      const MicrobatchValue& known = At(value);
      const bool is_result = std::ssize(local().outputs) < options_.num_results;
      const bool gives_part =
          is_result && (options_.trains ? known.kind != Kind::kExact &&
                                              known.reduction == Reduction::kSum
                                        : known.kind == Kind::kExact &&
                                              known.value != ir::kNoValue);
      ir::ValueId result = known.value;
      if (!gives_part && !is_cache_[value]) {
        const int producer = producers_[value];
        REGATTA_ASSIGN_OR_RETURN(
            result,
            FetchWhole(value, producer < 0 ? ir::Op() : whole_.ops[producer]));
      }
      local().outputs.push_back({name, result});
      if (!is_result || options_.trains) continue;
      split_.batches.result_parts.push_back(
          gives_part ? known.layout
                     : Layout::Replicated(whole_.TypeOf(value).shape));
    }
    return absl::OkStatus();
  }

  // `source` is a value of the prologue.
  ir::ValueId AddInput(const ir::Binding& source, int axis) {
    ir::Function& prologue = split_.batches.prologue;
    TensorType type = prologue.TypeOf(source.value);
    if (axis >= 0) type.shape[axis] /= count_;
    split_.batches.inputs.push_back(
        {static_cast<int>(prologue.outputs.size()), axis});
    prologue.outputs.push_back(source);
    local().inputs.push_back({source.name, local().AddValue(std::move(type))});
    return local().inputs.back().value;
  }

  ir::ValueId AddConstant(const Tensor& value, const ir::Op& reader) {
    return local().AddOp(
        {"constant", {}, {}, {{"value", value}}, reader.origin},
        {value.type()})[0];
  }

  ir::ValueId Scalar(DataType dtype, double number, const ir::Op& reader) {
    const ir::ValueId wide =
        AddConstant(Tensor::Full({DataType::kFloat64}, number), reader);
    return local().AddOp(
        {"cast", {wide}, {}, {{"dtype", dtype}}, reader.origin}, {{dtype}})[0];
  }

  // An input that tells each microbatch which indices of `dim` are its own.
  ir::ValueId OwnIndices(const DimLayout& dim) {
    const auto [entry, is_new] = indices_.try_emplace(Layout({dim}));
    if (!is_new) return entry->second;
    if (outer_ != nullptr) {
      const ir::ValueId given = outer_->OwnIndices(dim);
      entry->second = local().AddValue(outer_->local().TypeOf(given));
      return captured_[given] = entry->second;
    }
    std::vector<int64_t> indices;
    for (int64_t position = 0; position < count_; ++position) {
      for (const Interval& run : ShardRuns(dim, {position})) {
        for (int64_t i = run.begin; i < run.end; ++i) indices.push_back(i);
      }
    }
    const Tensor table =
        Tensor::FromInts({DataType::kInt64, {std::ssize(indices)}}, indices);
    const ir::ValueId source = split_.batches.prologue.AddOp(
        {"constant", {}, {}, {{"value", table}}}, {table.type()})[0];
    return entry->second = AddInput({"", source}, 0);
  }

  // The rows of a constant, if they are the same for every microbatch.
  std::optional<Tensor> SharedRows(ir::ValueId value, const Layout& layout) {
    if (producers_[value] < 0) return std::nullopt;
    const Tensor* literal = ops::ConstantValue(whole_.ops[producers_[value]]);
    if (literal == nullptr) return std::nullopt;
    Tensor rows = Select(*literal, ShardSelection(layout, {0}));
    for (int64_t position = 1; position < count_; ++position) {
      if (Select(*literal, ShardSelection(layout, {position})) != rows) {
        return std::nullopt;
      }
    }
    return rows;
  }

  absl::StatusOr<ir::ValueId> Fetch(ir::ValueId value, const Layout& wanted,
                                    const ir::Op& reader) {
    const MicrobatchValue& known = At(value);
    if (known.value != ir::kNoValue && known.layout == wanted) {
      return known.value;
    }
    if (const auto found = fetched_.find({value, wanted});
        found != fetched_.end()) {
      return found->second;
    }
    if (known.kind != Kind::kExact) return CannotSplit(reader, kMixesRows);
    ir::ValueId result = ir::kNoValue;
    if (wanted.is_replicated()) {
      if (!is_data_[value] && !combines_) {
        return CannotSplit(reader, kMixesRows);
      }
      result =
          is_data_[value] ? AddInput({"", value}, -1) : JoinRows(value, reader);
    } else if (const std::optional<Tensor> rows = SharedRows(value, wanted)) {
      result = AddConstant(*rows, reader);
    } else {
      REGATTA_ASSIGN_OR_RETURN(
          const ir::ValueId all,
          Fetch(value, Layout::Replicated(wanted.shape()), reader));
      const int dim = SplitDimension(wanted);
      const ir::ValueId indices = OwnIndices(wanted.dim(dim));
      result = local().AddOp(
          {"gather", {all, indices}, {}, {{"axis", dim}}, reader.origin},
          {{whole_.TypeOf(value).dtype, ShardShape(wanted, {0})}})[0];
    }
    return fetched_[{value, wanted}] = result;
  }

  // The whole batch's value, whatever the microbatch knows of it.
  absl::StatusOr<ir::ValueId> FetchWhole(ir::ValueId value,
                                         const ir::Op& reader) {
    if (combines_) REGATTA_RETURN_IF_ERROR(Combine(value));
    if (At(value).kind != Kind::kExact) return CannotSplit(reader, kMixesRows);
    return Fetch(value, Layout::Replicated(whole_.TypeOf(value).shape), reader);
  }

  // Each microbatch puts its rows among zeros, and their sum is all the rows.
  ir::ValueId JoinRows(ir::ValueId value, const ir::Op& reader) {
    const MicrobatchValue& known = At(value);
    const TensorType& type = whole_.TypeOf(value);
    const bool is_bool = type.dtype == DataType::kBool;
    const int dim = SplitDimension(known.layout);
    const ir::ValueId indices = OwnIndices(known.layout.dim(dim));
    const ir::ValueId zeros = local().AddOp({"broadcast",
                                             {Scalar(type.dtype, 0, reader)},
                                             {},
                                             {{"shape", type.shape}},
                                             reader.origin},
                                            {type})[0];
    const ir::ValueId placed = local().AddOp(
        {"scatter",
         {zeros, indices, known.value},
         {},
         {{"axis", dim}, {"mode", std::string(is_bool ? "max" : "add")}},
         reader.origin},
        {type})[0];
    return AddCombine(local(), placed, is_bool ? "max" : "sum", count_,
                      reader.origin);
  }

  // Makes a value that combines exact. What is derived from sums is derived
  // again from the combined ones, so that none waits for another's round.
  absl::Status Combine(ir::ValueId value) {
    MicrobatchValue& known = At(value);
    if (known.kind != Kind::kCombined) return absl::OkStatus();
    const ir::Op& op = whole_.ops[producers_[value]];
    if (known.is_derived && !known.is_own_statistic) {
      REGATTA_RETURN_IF_ERROR(CombineOperands(op));
      return AddOp(producers_[value]);
    }
    const char* const mode = known.reduction == Reduction::kSum   ? "mean"
                             : known.reduction == Reduction::kMax ? "max"
                                                                  : "min";
    known = {.value = AddCombine(local(), known.value, mode, count_, op.origin),
             .layout = known.layout};
    return absl::OkStatus();
  }

  absl::Status CombineOperands(const ir::Op& op) {
    for (const ir::ValueId input : op.inputs) {
      REGATTA_RETURN_IF_ERROR(Combine(input));
    }
    return absl::OkStatus();
  }

  absl::Status AddOps() {
    for (size_t index = 0; index < whole_.ops.size(); ++index) {
      const ir::Op& op = whole_.ops[index];
      if (const Tensor* literal = ops::ConstantValue(op)) {
        At(op.outputs[0]) = {.value = AddConstant(*literal, op),
                             .layout = Layout::Replicated(literal->shape())};
        continue;
      }
      if (MustWait(index)) {
        if (CanBranchOnItsOwn(op) && AddOp(index).ok()) continue;
        REGATTA_RETURN_IF_ERROR(combines_ ? CombineOperands(op)
                                          : LeaveForLater(op));
        if (!combines_) continue;
      }
      absl::Status status =
          NormalizesOtherRows(index) ? AddWholeOp(op) : AddOp(index);
      // The prologue can compute all that does not depend on the weights.
      if (status.ok() || is_data_[op.outputs[0]]) continue;
      if (!combines_ || ops::IsOfBatchNorm(op) || TakesBatchStatistics(op)) {
        return status;
      }
      REGATTA_RETURN_IF_ERROR(AddWholeOp(op));
    }
    return absl::OkStatus();
  }

  // Batch norm's gradient takes its rows to be those of its statistics, so one
  // over a table of weights stays whole even if its readers want only a part.
  bool NormalizesOtherRows(size_t index) {
    const ir::Op& op = whole_.ops[index];
    if (!op.regions.empty() || !TakesBatchStatistics(op)) return false;
    const int dim =
        SplitDimension(plan_.layouts[plan_.SplitOf(index).operands[0]]);
    return dim >= 0 && dim != 1 && !At(op.inputs[3]).is_own_statistic;
  }

  // Every microbatch computes the op on the whole batch.
  absl::Status AddWholeOp(const ir::Op& op) {
    ir::Op copy = op;
    for (ir::ValueId& input : copy.inputs) {
      REGATTA_ASSIGN_OR_RETURN(input, FetchWhole(input, op));
    }
    const std::vector<TensorType> types = whole_.TypesOf(op.outputs);
    const ir::ValueIds results = local().AddOp(std::move(copy), types);
    for (size_t i = 0; i < results.size(); ++i) {
      At(op.outputs[i]) = {.value = results[i],
                           .layout = Layout::Replicated(types[i].shape)};
    }
    return absl::OkStatus();
  }

  bool MustWait(size_t index) {
    const ir::Op& op = whole_.ops[index];
    std::vector<int> varying;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const MicrobatchValue& operand = At(op.inputs[i]);
      if (operand.kind == Kind::kExact) continue;
      if (operand.kind == Kind::kLater ||
          operand.reduction != Reduction::kSum) {
        return true;
      }
      varying.push_back(i);
    }
    if (varying.empty()) return false;
    // Each microbatch would give its own rows its own estimate.
    const OpSplit& split = plan_.SplitOf(index);
    for (const LayoutIds* layouts : {&split.operands, &split.results}) {
      for (const LayoutId layout : *layouts) {
        if (SplitDimension(plan_.layouts[layout]) >= 0) return true;
      }
    }
    return !op.regions.empty() ||
           !IsAffineIn(whole_, op, plan_.SignatureOf(index), varying);
  }

  // Whether every microbatch takes the same branch, which may then be affine.
  bool CanBranchOnItsOwn(const ir::Op& op) {
    return ops::IsBranching(op) && At(op.inputs[0]).kind == Kind::kExact &&
           std::ranges::none_of(op.inputs, [&](ir::ValueId input) {
             return At(input).kind == Kind::kLater ||
                    At(input).reduction != Reduction::kSum;
           });
  }

  absl::Status LeaveForLater(const ir::Op& op) {
    if (outer_ != nullptr) {
      return CannotSplit(op, "it needs the whole batch's sums");
    }
    if (split_.first_later_op == nullptr) split_.first_later_op = &op;
    for (const ir::ValueId input : op.inputs) {
      if (At(input).kind == Kind::kExact && !is_data_[input]) {
        return CannotSplit(
            op, "it needs both a sum over the whole batch and other values");
      }
      if (At(input).kind == Kind::kCombined &&
          std::ranges::count(split_.awaited, input) == 0) {
        split_.awaited.push_back(input);
      }
    }
    for (const ir::ValueId output : op.outputs) At(output) = {Kind::kLater};
    return absl::OkStatus();
  }

  absl::Status AddOp(size_t index) {
    const ir::Op& op = whole_.ops[index];
    const OpSplit& split = plan_.SplitOf(index);
    for (const LayoutIds* layouts : {&split.operands, &split.results}) {
      for (const LayoutId layout : *layouts) {
        if (!IsEvenAlongOneDimension(plan_.layouts[layout], count_)) {
          return CannotSplit(op, "its rows do not divide evenly");
        }
      }
    }
    ir::Op copy = op;
    Kind kind = Kind::kExact;
    bool is_own_statistic = false;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      kind = std::max(kind, At(op.inputs[i]).kind);
      is_own_statistic |= At(op.inputs[i]).is_own_statistic;
      REGATTA_ASSIGN_OR_RETURN(
          copy.inputs[i],
          Fetch(op.inputs[i], plan_.layouts[split.operands[i]].WithoutPartial(),
                op));
    }
    if (plan_.regions.contains(index)) {
      return AddControlFlow(index, std::move(copy));
    }

    REGATTA_ASSIGN_OR_RETURN(const LocalOp* share, CommonShare(index));
    if (share->attrs) copy.attrs = *share->attrs;
    if (share->attrs && TakesBatchStatistics(op) &&
        share->outputs[0].num_elements() == share->outputs[0].shape[1]) {
      return CannotSplit(op, "each would have one value for each channel");
    }
    ir::ValueIds results;
    if (share->is_idle) {
      for (const TensorType& empty : share->outputs) {
        results.push_back(AddConstant(Tensor(empty), op));
      }
    } else {
      results = local().AddOp(std::move(copy), share->outputs);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Layout& layout = plan_.layouts[split.results[i]];
      MicrobatchValue result{
          .kind = kind,
          .value = results[i],
          .layout = layout.WithoutPartial(),
          .is_derived = kind == Kind::kCombined,
          .is_own_statistic = is_own_statistic && SplitDimension(layout) < 0};
      if (layout.is_partial() && split.assignment.passed_partial.empty()) {
        REGATTA_RETURN_IF_ERROR(ReduceRows(op, layout.reduction(), result));
      }
      At(op.outputs[i]) = std::move(result);
    }
    return absl::OkStatus();
  }

  // Each microbatch's share of an op, if it is the same for all.
  absl::StatusOr<const LocalOp*> CommonShare(size_t index) {
    std::optional<LocalOp>& share = shares_[plan_.op_splits[index]];
    if (share) return &*share;
    const ir::Op& op = whole_.ops[index];
    const OpSplit& split = plan_.SplitOf(index);
    REGATTA_ASSIGN_OR_RETURN(LocalOp first,
                             Localize(whole_, op, plan_, split, {0}));
    REGATTA_ASSIGN_OR_RETURN(const LocalOp last,
                             Localize(whole_, op, plan_, split, {count_ - 1}));
    if (first.halo || first.is_ring || first.attrs != last.attrs) {
      return CannotSplit(op, kMixesRows);
    }
    return &share.emplace(std::move(first));
  }

  // Times their count, the microbatches' sums have the whole sum as their mean.
  absl::Status ReduceRows(const ir::Op& op, Reduction reduction,
                          MicrobatchValue& result) {
    if (is_data_[op.outputs[0]]) return CannotSplit(op, kMixesRows);
    // Equal extremes share a gradient, and may lie in several microbatches.
    if (combines_ && reduction != Reduction::kSum &&
        options_.has_gradient[op.outputs[0]]) {
      return CannotSplit(op, kMixesRows);
    }
    result.is_own_statistic = ops::IsOfBatchNorm(op);
    if (reduction == Reduction::kSum) {
      const TensorType type = local().TypeOf(result.value);
      const ir::ValueId factor =
          Scalar(type.dtype, static_cast<double>(count_), op);
      result.value = local().AddOp(
          {"mul", {result.value, factor}, {}, {}, op.origin}, {type})[0];
    }
    if (!ops::IsOfBatchNorm(op)) {
      result.kind = Kind::kCombined;
      result.reduction = reduction;
    } else if (!options_.allow_batch_statistics) {
      return CannotSplit(
          op, options_.trains ? "its statistics are the whole batch's (ask for "
                                "microbatches to give each its own)"
                              : "its statistics are the whole batch's (save "
                                "the model after .eval())");
    }
    return absl::OkStatus();
  }

  absl::Status AddControlFlow(size_t index, ir::Op op) {
    const OpSplit& split = plan_.SplitOf(index);
    std::vector<MicrobatchValue> results(op.outputs.size());
    std::vector<TensorType> types(op.outputs.size());
    std::deque<RowSplitter> inners;
    for (size_t side = 0; side < op.regions.size(); ++side) {
      const ir::Function& region = *whole_.ops[index].regions[side];
      RowSplitter& inner = inners.emplace_back(
          region, plan_.regions.at(index)[side], options_, this);
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        const ir::ValueId input =
            inner.local().AddValue(local().TypeOf(op.inputs[i]));
        inner.local().inputs.push_back({"", input});
        inner.At(region.inputs[i].value) = {
            .kind = At(whole_.ops[index].inputs[i]).kind,
            .value = input,
            .layout = plan_.layouts[split.operands[i]]};
      }
      REGATTA_RETURN_IF_ERROR(inner.AddOps());
      for (size_t i = 0; i < results.size(); ++i) {
        const MicrobatchValue& given = inner.At(region.outputs[i].value);
        if (given.kind == Kind::kCombined &&
            (given.reduction != Reduction::kSum || op.regions.size() == 1)) {
          return CannotSplit(op, kMixesRows);
        }
        results[i].kind = std::max(results[i].kind, given.kind);
        results[i].layout = plan_.layouts[split.results[i]];
        REGATTA_ASSIGN_OR_RETURN(
            const ir::ValueId output,
            inner.Fetch(region.outputs[i].value, results[i].layout, op));
        inner.local().outputs.push_back({"", output});
        types[i] = inner.local().TypeOf(output);
      }
    }
    SetRegions(op, inners);
    const ir::ValueIds whole_outputs = op.outputs;
    if (is_data_[whole_outputs[0]] &&
        std::ranges::count(results, Kind::kCombined, &MicrobatchValue::kind) >
            0) {
      return CannotSplit(op, kMixesRows);
    }
    const ir::ValueIds outputs = local().AddOp(std::move(op), types);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].value = outputs[i];
      At(whole_outputs[i]) = std::move(results[i]);
    }
    return absl::OkStatus();
  }

  // What any region has captured becomes an operand, and an input of each.
  void SetRegions(ir::Op& op, std::deque<RowSplitter>& inners) {
    std::map<ir::ValueId, ir::ValueId> all;
    for (const RowSplitter& inner : inners) {
      all.insert(inner.captured_.begin(), inner.captured_.end());
    }
    for (const ir::ValueId given : std::views::keys(all)) {
      op.inputs.push_back(given);
      for (RowSplitter& inner : inners) {
        const auto [entry, is_new] = inner.captured_.try_emplace(given);
        if (is_new) {
          entry->second = inner.local().AddValue(local().TypeOf(given));
        }
        inner.local().inputs.push_back({"", entry->second});
      }
    }
    for (size_t side = 0; side < inners.size(); ++side) {
      op.regions[side] =
          std::make_shared<ir::Function>(std::move(inners[side].local()));
    }
  }

  const ir::Function& whole_;
  const Plan& plan_;
  const int64_t count_;
  const RowOptions& options_;
  RowSplitter* const outer_;
  const bool combines_;
  const std::vector<int> producers_;
  const std::vector<bool> is_cache_;
  const std::vector<bool> is_data_;
  SplitRows split_;

  absl::flat_hash_map<int, std::optional<LocalOp>> shares_;  // By split.
  absl::flat_hash_map<Layout, ir::ValueId> indices_;
  absl::flat_hash_map<std::pair<ir::ValueId, Layout>, ir::ValueId> fetched_;
  std::map<ir::ValueId, ir::ValueId> captured_;  // By the outer value.
};

}  // namespace

absl::Status CannotSplit(const ir::Op& op, const char* cause, bool trains) {
  return absl::InvalidArgumentError(absl::StrCat(
      "microbatches would change the ", trains ? "loss" : "results", " at ",
      DescribeOp(op), ": ", cause));
}

absl::StatusOr<SplitRows> SplitIntoRows(const ir::Function& whole,
                                        const Plan& plan,
                                        const RowOptions& options) {
  return RowSplitter(whole, plan, options).Run();
}

bool IsEvenAlongOneDimension(const Layout& layout, int64_t count) {
  const int dim = SplitDimension(layout);
  return dim < 0 ||
         ShardSize(layout.dim(dim), {0}) * count == layout.shape()[dim];
}

bool TakesBatchStatistics(const ir::Op& op) {
  return op.attrs.Bool("batch_statistics") ||
         std::ranges::any_of(op.regions, [](const auto& region) {
           return std::ranges::any_of(region->ops, TakesBatchStatistics);
         });
}

}  // namespace regatta
