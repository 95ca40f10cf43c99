#include "ops/import/gradient_marks.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "framework/pir_names.h"
#include "framework/var_desc.h"
#include "ops/import/program_edits.h"

namespace regatta::ops::lowering {
namespace {

// What the file takes a value's gradient to lead to.
enum class Leads : uint8_t { kNowhere, kToData, kToWeights };

// In place, these pass a gradient on to the operand that they overwrite.
constexpr std::string_view kWrites[] = {
    "pd_op.set_value_", "pd_op.set_value_with_tensor_",
    "pd_op.add_",       "pd_op.subtract_",
    "pd_op.multiply_",  "pd_op.divide_",
    "pd_op.scale_",     "pd_op.clip_"};

class StopFinder {
 public:
  StopFinder(const MarkOptions& options, ProgramDesc& program)
      : options_(options), program_(program) {}

  std::set<std::string> Run() && {
    Visit(program_.block(0));
    std::move(insertions_).Apply(program_);
    return std::move(stops_);
  }

 private:
  // Returns where each value that the block yields leads.
  std::vector<Leads> Visit(const BlockDesc& block) {
    // A write to an outer var says nothing of the other branch.
    std::vector<std::pair<std::string, Leads>> outer;
    std::vector<Leads> operands;
    for (size_t i = 0; i < block.ops().size(); ++i) {
      const OpDesc& op = block.ops()[i];
      operands.clear();
      for (const std::string& var : op.InputArgumentNames()) {
        operands.push_back(Find(block, var));
        if (marked_late_.erase(var) > 0) RefuseLateMark(block, i, var);
      }
      const std::vector<std::string> results = op.OutputArgumentNames();
      const std::vector<Leads> sources = Sources(op, operands, results.size());
      for (size_t k = 0; k < results.size(); ++k) {
        if (block.FindVar(results[k]) == nullptr) {
          outer.emplace_back(results[k], Find(block, results[k]));
        }
        VisitResult(block, i, results[k], sources[k]);
      }
    }
    for (auto entry = outer.rbegin(); entry != outer.rend(); ++entry) {
      leads_[entry->first] = entry->second;
    }
    return operands;
  }

  // For each result, what Paddle derives its mark from: the first branch, a
  // loop's first value, or else any operand.
  std::vector<Leads> Sources(const OpDesc& op,
                             const std::vector<Leads>& operands, size_t count) {
    const std::vector<int32_t> blocks = op.SubBlocks();
    if (blocks.empty()) {
      return std::vector(count, operands.empty() ? Leads::kNowhere
                                                 : std::ranges::max(operands));
    }
    std::vector<Leads> sources;
    if (op.type() == "pd_op.while" && !operands.empty()) {
      sources.assign(operands.begin() + 1, operands.end());
      const auto& arguments = program_.block(blocks[0]).arguments();
      for (size_t i = 0; i < std::min(arguments.size(), sources.size()); ++i) {
        leads_[arguments[i]] = sources[i];
      }
    }
    for (const int32_t block : blocks) {
      std::vector<Leads> yields = Visit(program_.block(block));
      if (op.type() == "pd_op.if" && block == blocks[0]) {
        sources = std::move(yields);
      }
    }
    sources.resize(count, Leads::kNowhere);
    return sources;
  }

  void VisitResult(const BlockDesc& block, size_t position,
                   const std::string& var, Leads source) {
    const OpDesc& op = block.ops()[position];
    const VarDesc* declared = block.FindVarRecursive(var);
    if (declared == nullptr || declared->persistable()) return;
    if (options_.more_stops.contains(var)) Stop(block, position, var);
    if (op.type() == "builtin.combine") {
      leads_[var] = source;
      return;
    }
    std::optional<bool> is_marked = declared->stop_gradient();
    if (block.FindVar(var) == nullptr) {
      const absl::StatusOr<bool> own = op.Attr<bool>("stop_gradient");
      is_marked = own.ok() ? std::optional(*own) : std::nullopt;
    }
    if (!options_.honours_marks || !is_marked || !HoldsFloats(*declared)) {
      return;
    }
    const bool is_wary = options_.is_wary && op.type().starts_with("pd_op.");
    if (!*is_marked) {
      if (is_wary && source == Leads::kNowhere && op.SubBlocks().empty()) {
        NoteLateMarks(op);
      }
      leads_[var] = std::max(source, Leads::kToData);
      return;
    }
    if (source != Leads::kNowhere && PlainType(op) != "share_data") {
      if (is_wary && OverwritesGradient(block, op)) {
        RefuseMarkedWrite(block, position, var);
      }
      if (source == Leads::kToWeights) stops_of_weights_.insert(var);
      Stop(block, position, var);
    }
    leads_[var] = Leads::kNowhere;
  }

  void Stop(const BlockDesc& block, size_t position, const std::string& var) {
    stops_.insert(var);
    insertions_.Before(block.index(), position + 1, StopOp(var));
  }

  // The op took a gradient from operands that are all marked, so a mark came
  // after it.
  void NoteLateMarks(const OpDesc& op) {
    for (const std::string& var : op.InputArgumentNames()) {
      if (stops_of_weights_.contains(var)) marked_late_.insert(var);
    }
  }

  void RefuseLateMark(const BlockDesc& block, size_t position,
                      const std::string& var) {
    insertions_.Before(
        block.index(), position,
        RefusalOp(var,
                  absl::StrCat("'", var,
                               "' got its stop_gradient after an op had read "
                               "it, and the file does not say which uses it "
                               "stops; use detach() for those, or pass "
                               "--stop-gradient=",
                               var, " to stop them all")));
  }

  bool OverwritesGradient(const BlockDesc& block, const OpDesc& op) const {
    const std::vector<std::string>& operands = op.Input(kPirOperands);
    if (operands.empty() || !absl::c_linear_search(kWrites, op.type())) {
      return false;
    }
    const VarDesc* target = block.FindVarRecursive(operands[0]);
    return target != nullptr && !target->persistable() &&
           Find(block, operands[0]) == Leads::kToWeights;
  }

  void RefuseMarkedWrite(const BlockDesc& block, size_t position,
                         const std::string& var) {
    insertions_.Before(
        block.index(), position + 1,
        RefusalOp(var,
                  absl::StrCat("'", var,
                               "' was either written in place under no_grad, "
                               "which keeps its gradient, or then given "
                               "stop_gradient, and the file does not say "
                               "which; write it outside no_grad, or pass "
                               "--stop-gradient=",
                               var)));
  }

  Leads Find(const BlockDesc& block, const std::string& var) const {
    if (const auto found = leads_.find(var); found != leads_.end()) {
      return found->second;
    }
    const VarDesc* declared = block.FindVarRecursive(var);
    if (declared == nullptr || declared->stop_gradient() != false ||
        !HoldsFloats(*declared)) {
      return Leads::kNowhere;
    }
    return declared->persistable() ? Leads::kToWeights : Leads::kToData;
  }

  const MarkOptions& options_;
  ProgramDesc& program_;
  absl::flat_hash_map<std::string, Leads> leads_;
  std::set<std::string> stops_;
  absl::flat_hash_set<std::string> stops_of_weights_;
  absl::flat_hash_set<std::string> marked_late_;
  Insertions insertions_;
};

}  // namespace

Marks MarksOf(const ProgramDesc& program) {
  const BlockDesc& block = program.block(0);
  Marks marks = Marks::kAbsent;
  for (const OpDesc& op : block.ops()) {
    if (op.InputArgumentNames().empty()) continue;
    for (const std::string& name : op.OutputArgumentNames()) {
      const VarDesc* var = block.FindVar(name);
      if (var == nullptr || var->persistable() || !var->stop_gradient()) {
        continue;
      }
      if (var->stop_gradient() == false) return Marks::kPresent;
      marks = Marks::kEverywhere;
    }
  }
  return marks;
}

std::set<std::string> SpellOutStops(const MarkOptions& options,
                                    ProgramDesc& program) {
  return StopFinder(options, program).Run();
}

}  // namespace regatta::ops::lowering
