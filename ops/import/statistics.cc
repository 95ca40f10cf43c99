#include "ops/import/statistics.h"

#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/types/span.h"
#include "framework/pir_names.h"
#include "ops/import/program_edits.h"

namespace regatta::ops::lowering {
namespace {

// Where a statistic goes in and comes out, in a .pdmodel and in a .json.
struct Place {
  std::string_view input;
  std::string_view output;
  size_t operand;
  size_t result;
};

constexpr Place kOfBatchNorm[] = {{"Mean", "MeanOut", 1, 1},
                                  {"Variance", "VarianceOut", 2, 2}};
constexpr Place kOfQuantizer[] = {{"InScale", "OutScale", 1, 1},
                                  {"InAccum", "OutAccum", 2, 3},
                                  {"InState", "OutState", 3, 2}};
constexpr Place kOfObserver[] = {{"InAccum", "OutAccum", 1, 3},
                                 {"InState", "OutState", 2, 2}};
constexpr Place kOfLinear[] = {{"Scale", "OutScale", 1, 3},
                               {"InAccum", "OutAccum", 3, 2},
                               {"InState", "OutState", 4, 1}};

absl::Span<const Place> PlacesOf(const OpDesc& op) {
  const std::string_view type = PlainType(op);
  if (type == "batch_norm" || type == "sync_batch_norm") return kOfBatchNorm;
  if (type == "fake_quantize_dequantize_moving_average_abs_max") {
    return kOfQuantizer;
  }
  if (type == "moving_average_abs_max_scale") return kOfObserver;
  if (type == "quantize_linear" || type == "dequantize_linear") {
    return kOfLinear;
  }
  return {};
}

bool IsPir(const OpDesc& op) { return !op.Input(kPirOperands).empty(); }

std::string VarAt(const std::vector<std::string>& vars, size_t position) {
  return position < vars.size() && vars[position] != kEmptyVarName
             ? vars[position]
             : "";
}

Statistic Read(const OpDesc& op, const Place& place) {
  if (IsPir(op)) {
    return {VarAt(op.Input(kPirOperands), place.operand),
            VarAt(op.Output(kPirResults), place.result)};
  }
  return {VarAt(op.Input(place.input), 0), VarAt(op.Output(place.output), 0)};
}

void SetResult(OpDesc& op, const Place& place, std::string_view var) {
  const std::string_view slot = IsPir(op) ? kPirResults : place.output;
  const size_t position = IsPir(op) ? place.result : 0;
  std::vector<std::string> vars = op.Output(slot);
  if (vars.size() <= position) {
    vars.resize(position + 1, std::string(kEmptyVarName));
  }
  vars[position] = var;
  op.SetOutput(slot, std::move(vars));
}

bool Flag(const OpDesc& op, std::string_view name) {
  return op.Attr<bool>(name).value_or(false);
}

}  // namespace

bool UpdatesStatistics(const OpDesc& op) {
  const absl::Span<const Place> places = PlacesOf(op);
  // A converted model's scales are fixed, and so are those saved in eval mode,
  // which leaves out the averages.
  if (places.empty() || places.data() == kOfLinear ||
      Read(op, places.back()).before.empty()) {
    return false;
  }
  return !Flag(op, "use_global_stats") &&
         (Flag(op, "trainable_statistics") || !Flag(op, "is_test"));
}

std::vector<Statistic> NameStatistics(OpDesc& op) {
  std::vector<Statistic> statistics;
  for (const Place& place : PlacesOf(op)) {
    const Statistic saved = Read(op, place);
    if (saved.before.empty()) continue;
    if (UpdatesStatistics(op)) {
      if (saved.after.empty()) SetResult(op, place, saved.before);
    } else if (saved.after == saved.before) {
      SetResult(op, place, kEmptyVarName);
    }
    statistics.push_back(Read(op, place));
  }
  return statistics;
}

}  // namespace regatta::ops::lowering
