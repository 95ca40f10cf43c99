#include "cli/run_report.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/partition/partition.h"
#include "auto_parallel/partition/workload.h"
#include "auto_parallel/reshard/cost.h"
#include "cli/output.h"
#include "framework/base/escape.h"
#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"
#include "nlohmann/json.hpp"
#include "ops/import/step_input.h"

namespace regatta::cli {
namespace {

// Folds the rows that differ only in their name into one, in order.
class FoldedTable {
 public:
  void Add(std::vector<std::string> columns, const std::string& name) {
    const auto [entry, is_new] = index_.try_emplace(columns, rows_.size());
    if (is_new) rows_.push_back({std::move(columns), name});
    ++rows_[entry->second].count;
  }

  std::string Format() const {
    constexpr size_t kMostRows = 16;
    Table table;
    for (const Row& row : absl::MakeConstSpan(rows_).subspan(0, kMostRows)) {
      table.push_back(row.columns);
      table.back().push_back(
          row.count == 1
              ? row.name
              : absl::StrCat(row.name, " and ", row.count - 1, " more"));
    }
    return absl::StrCat(FormatTable(table), rows_.size() > kMostRows
                                                ? "  ... (--json lists all)\n"
                                                : "");
  }

 private:
  struct Row {
    std::vector<std::string> columns;
    std::string name;
    int count = 0;
  };
  std::vector<Row> rows_;
  std::map<std::vector<std::string>, size_t> index_;
};

std::vector<int64_t> OfEachRank(const RunResult& result,
                                int64_t RankReport::* field) {
  std::vector<int64_t> values;
  for (const RankReport& rank : result.ranks) values.push_back(rank.*field);
  return values;
}

using Segments = absl::Span<const SegmentPlan>;

void ReportLayouts(Segments segments, const RankProgram& last, Json& json) {
  FoldedTable table;
  const auto add = [&](const std::string& role, const SegmentPlan& segment,
                       const ir::Binding& binding, const Layout& layout) {
    const TensorType& type =
        segment.step.module().function.TypeOf(binding.value);
    const std::string text = LayoutToString(layout, segment.step.mesh);
    if (role == "weight" && layout.is_replicated()) {
      table.Add({role, "", "replicated"}, binding.name);
    } else {
      table.Add({role, type.ToString(), text}, binding.name);
    }
    return Json{{"name", binding.name},
                {"layout", text},
                {"bytes", type.byte_size()},
                {"bytes_per_rank", LargestShardBytes(layout, type.dtype)}};
  };
  json["inputs"] = json["parameters"] = json["outputs"] = Json::array();
  for (const ir::Binding& input : segments[0].step.module().function.inputs) {
    if (input.name == ops::kStepInput) continue;
    json["inputs"].push_back(
        add("input", segments[0], input,
            segments[0].step.forward.LayoutOf(input.value)));
  }
  std::set<std::string> listed;
  for (const SegmentPlan& segment : segments) {
    for (const ir::Binding& weight :
         segment.step.module().function.parameters) {
      if (!listed.insert(weight.name).second) continue;
      json["parameters"].push_back(
          add("weight", segment, weight,
              segment.step.forward.LayoutOf(weight.value)));
    }
  }
  for (int i = 0; i < segments.back().step.module().num_results; ++i) {
    json["outputs"].push_back(
        add("output", segments.back(),
            segments.back().step.module().function.outputs[i],
            last.output_layouts[i]));
  }
  Print(absl::StrCat("\nSplit\n", table.Format()));
}

void ReportShares(Segments segments, const RunResult& result, Json& json) {
  int64_t all_bytes = 0;
  for (const Json& weight : json["parameters"]) {
    all_bytes += weight["bytes"].get<int64_t>();
  }
  int64_t all_flops = 0;
  for (const SegmentPlan& segment : segments) {
    all_flops +=
        segment.step.batches.count * CountFlops(segment.step.module().function);
  }
  const std::vector<int64_t> flops = OfEachRank(result, &RankReport::flops);
  const int64_t most_bytes =
      std::ranges::max(OfEachRank(result, &RankReport::parameter_bytes));
  Print(absl::StrCat(
      "  A rank holds at most ", FormatBytes(most_bytes), " of the ",
      FormatBytes(all_bytes), " of weights",
      all_flops == 0
          ? ""
          : absl::StrFormat(" and does at most %.3g%% of the FLOPs",
                            100.0 * std::ranges::max(flops) / all_flops),
      ".\n"));
  if (flops.size() > 1 && all_flops > 0 &&
      std::ranges::max(flops) == all_flops) {
    Print(
        "  The work is not shared: use a larger batch, or split weights with "
        "--shard.\n");
  }
  json["parameter_bytes_per_rank"] = most_bytes;
  json["flops_per_rank"] = flops;
  json["flops_unsplit"] = all_flops;
  json["arena_bytes_per_rank"] =
      std::ranges::max(OfEachRank(result, &RankReport::arena_bytes));
  json["peak_rss_bytes_per_rank"] =
      std::ranges::max(OfEachRank(result, &RankReport::peak_rss_bytes));
}

void ReportControlFlow(Segments segments, Json& json) {
  int64_t count = 0;
  for (const SegmentPlan& segment : segments) {
    count += std::ranges::count_if(segment.step.module().function.ops,
                                   ir::IsControlFlow);
  }
  json["loops_and_branches"] = count;
  json["stages"] = segments.size();
  if (count > 0) {
    Print(
        "  FLOPs and collectives count a loop's body or a branch once, however "
        "often it ran.\n");
  }
  if (segments.size() > 1) {
    Print(absl::StrCat("  Sizes depend on the data, so the step ran in ",
                       segments.size(), " stages.\n"));
  }
}

void ReportCollectives(absl::Span<const RankProgram> programs,
                       const ProcessMesh& mesh, Json& json) {
  FoldedTable table;
  int64_t bytes = 0;
  std::vector<Collective> collectives;
  for (const RankProgram& program : programs) {
    std::ranges::move(ListCollectives(program),
                      std::back_inserter(collectives));
  }
  json["collectives"] = Json::array();
  for (const Collective& collective : collectives) {
    const std::string_view kind = StepKindName(collective.step->kind);
    const std::string axes = AxesToString(collective.step->axes, mesh);
    const ir::Origin origin =
        collective.origin != nullptr ? *collective.origin : ir::Origin();
    table.Add(
        {absl::StrCat(kind, " over ", axes,
                      collective.in_control_flow ? " in a loop or branch" : ""),
         FormatBytes(collective.bytes)},
        absl::StrCat("at ", origin.name));
    const std::vector<std::string> axis_list = absl::StrSplit(axes, '*');
    json["collectives"].push_back(
        {{"kind", kind},
         {"axes", axis_list},
         {"bytes", collective.bytes},
         {"tensor", origin.name},
         {"op", origin.op_type},
         {"in_control_flow", collective.in_control_flow}});
    bytes += collective.bytes;
  }
  json["communicated_bytes"] = bytes;
  Print(absl::StrCat(
      "\nCommunication  ",
      collectives.empty()
          ? "none"
          : absl::StrCat(Count(std::ssize(collectives), "collective"), ", ",
                         FormatBytes(bytes), " for each rank in a step"),
      "\n", table.Format()));
}

void ReportTimes(const std::vector<double>& steps, double elapsed, Json& json) {
  const double median = Median(steps);
  json["step_seconds"] = median;
  json["first_result_seconds"] =
      elapsed - std::reduce(steps.begin() + 1, steps.end());
  Print(absl::StrCat("Step time      ", FormatSeconds(median),
                     steps.size() == 1
                         ? " (one cold step; --repeat=N gives a median)"
                         : absl::StrCat(" (median of ", steps.size(), ")"),
                     "\n"));
}

void ReportCheck(const CheckResult& check, Json& json) {
  // JSON has no infinity.
  json["max_abs_error"] =
      std::min(check.max_abs_error, std::numeric_limits<double>::max());
  json["check_passed"] = check.failure.empty();
  Print(absl::StrFormat(
      "Check          %s: at most %.3g from the unsplit result, in values up "
      "to %.3g\n",
      check.failure.empty() ? "passed" : "FAILED", check.max_abs_error,
      check.largest_value));
}

}  // namespace

absl::Status ReportRun(const Model& model,
                       absl::Span<const SegmentPlan> segments,
                       const RunResult& result,
                       const std::optional<CheckResult>& check,
                       double elapsed_seconds) {
  const ProcessMesh& mesh = segments[0].step.mesh;
  std::vector<RankProgram> programs;
  for (const SegmentPlan& segment : segments) {
    REGATTA_ASSIGN_OR_RETURN(
        programs.emplace_back(),
        Partition(segment.step.module().function, segment.step.forward, 0));
  }
  const int threads = result.ranks[0].threads;
  Json json{{"mesh", mesh.ToString()}, {"threads", threads}};
  Print(absl::StrCat(EscapeControls(model.program_path), " on mesh ",
                     mesh.ToString(), ": ", Count(mesh.size(), "rank"), " of ",
                     Count(threads, "thread"), "\n"));
  ReportLayouts(segments, programs.back(), json);
  ReportShares(segments, result, json);
  ReportControlFlow(segments, json);
  ReportCollectives(programs, mesh, json);
  ReportTimes(result.step_seconds, elapsed_seconds, json);
  if (check) ReportCheck(*check, json);
  PrintJson(json);
  return absl::OkStatus();
}

}  // namespace regatta::cli
