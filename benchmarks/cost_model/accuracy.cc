// Checks the cost model against this machine's ranks. See docs/cost-model.md.

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "auto_parallel/cost/cluster_file.h"
#include "benchmarks/cost_model/trial.h"
#include "benchmarks/cost_model/workloads.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "gflags/gflags.h"
#include "nlohmann/json.hpp"
#include "runtime/ranks/worker.h"
#include "runtime/ranks/worker_pool.h"

DEFINE_string(cluster, "", "The file that `regatta calibrate` wrote");
DEFINE_int32(rounds, 7, "How often each plan is timed");
DEFINE_string(only, "", "Keeps the workloads whose name holds this");
DEFINE_string(save, "", "Writes the measurements to this file");
DEFINE_string(reuse, "", "Reads the measurements, and runs nothing");
DEFINE_bool(parts, false, "Also breaks down each time and memory");

namespace regatta::benchmarks {
namespace {

using Json = nlohmann::ordered_json;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string NameOf(const Workload& workload) {
  return absl::StrCat(workload.is_training ? "train " : "run ", workload.model);
}

absl::StatusOr<std::vector<Workload>> ChooseWorkloads(const Cluster& cluster,
                                                      std::string_view only) {
  std::string folder =
      std::filesystem::temp_directory_path() / "regatta-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, folder);
  }
  auto workloads = MakeWorkloads(static_cast<int>(cluster.devices), folder);
  std::filesystem::remove_all(folder);
  REGATTA_RETURN_IF_ERROR(workloads.status());
  std::erase_if(*workloads, [&](const Workload& workload) {
    return NameOf(workload).find(only) == std::string::npos;
  });
  return workloads;
}

absl::StatusOr<std::vector<Trial>> TrialsOf(const Workload& workload,
                                            const Cluster& cluster) {
  std::vector<Trial> trials;
  for (const Recipe& recipe : workload.recipes) {
    absl::StatusOr<Trial> trial = PlanTrial(workload, recipe);
    REGATTA_RETURN_IF_ERROR(Annotate(trial.status(), recipe.name));
    trials.push_back(*std::move(trial));
  }
  REGATTA_ASSIGN_OR_RETURN(Trial searched, SearchTrial(workload, cluster));
  trials.push_back(std::move(searched));
  return trials;
}

// On the slowest rank.
absl::StatusOr<double> TimeStep(const LoadedTrial& trial, Communicator& world) {
  using Clock = std::chrono::steady_clock;
  REGATTA_RETURN_IF_ERROR(world.Barrier().Wait());
  const Clock::time_point start = Clock::now();
  REGATTA_RETURN_IF_ERROR(trial.step());
  double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  REGATTA_RETURN_IF_ERROR(
      world
          .AllReduce(&seconds, &seconds, 1, DataType::kFloat64, Reduction::kMax)
          .Wait());
  return seconds;
}

absl::StatusOr<MemoryBreakdown> FullestRank(const LoadedTrial& trial,
                                            Communicator& world) {
  const MemoryBreakdown own = trial.memory();
  std::vector<MemoryBreakdown> all(world.size());
  REGATTA_RETURN_IF_ERROR(
      world
          .AllGather(&own, all.data(),
                     std::vector<int64_t>(all.size(), sizeof(own)))
          .Wait());
  return std::ranges::max(all, {}, &MemoryBreakdown::total);
}

Json PartsOf(const MemoryBreakdown& memory) {
  return {memory.weights, memory.gradients, memory.optimizer,
          memory.activations, memory.transient + memory.buffers};
}

// The plans take turns, so that a change in the machine's speed hits all alike.
absl::StatusOr<Json> Measure(const std::vector<Trial>& trials, int rounds,
                             const WorkerContext& context) {
  Communicator& world = context.communicator;
  std::vector<LoadedTrial> loaded;
  for (const Trial& trial : trials) {
    REGATTA_ASSIGN_OR_RETURN(loaded.emplace_back(),
                             Load(trial, world, context.threads));
    REGATTA_RETURN_IF_ERROR(Annotate(loaded.back().step(), trial.name));
  }
  std::vector<std::vector<double>> seconds(trials.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < trials.size(); ++i) {
      // Only inference is small enough to find its data still in the caches.
      if (!trials[i].workload->is_training) {
        REGATTA_RETURN_IF_ERROR(loaded[i].step());
      }
      REGATTA_ASSIGN_OR_RETURN(seconds[i].emplace_back(),
                               TimeStep(loaded[i], world));
    }
  }
  Json measured;
  for (size_t i = 0; i < trials.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(const MemoryBreakdown memory,
                             FullestRank(loaded[i], world));
    measured[trials[i].name] = {{"plan", Describe(trials[i])},
                                {"seconds", Median(seconds[i])},
                                {"best_seconds", std::ranges::min(seconds[i])},
                                {"bytes", memory.total()},
                                {"parts", PartsOf(memory)}};
  }
  return measured;
}

absl::StatusOr<std::string> Serve(const WorkerContext& context,
                                  std::string_view text) {
  const Json request = Json::parse(text);
  REGATTA_ASSIGN_OR_RETURN(const Cluster cluster,
                           ClusterFromJson(std::string(request["cluster"])));
  REGATTA_ASSIGN_OR_RETURN(
      const auto workloads,
      ChooseWorkloads(cluster, std::string(request["only"])));
  Json measured;
  for (const Workload& workload : workloads) {
    REGATTA_ASSIGN_OR_RETURN(const auto trials, TrialsOf(workload, cluster));
    const absl::StatusOr<Json> own =
        Measure(trials, request["rounds"], context);
    REGATTA_RETURN_IF_ERROR(Annotate(own.status(), NameOf(workload)));
    measured[NameOf(workload)] = *own;
  }
  return measured.dump(1);
}

absl::StatusOr<std::string> Measurements(const Cluster& cluster) {
  if (!FLAGS_reuse.empty()) return ReadFile(FLAGS_reuse);
  REGATTA_ASSIGN_OR_RETURN(
      const auto pool,
      WorkerPool::Start(
          {.ranks = static_cast<int>(cluster.devices), .handler = Serve}));
  return pool->Call(Json{{"cluster", ClusterToJson(cluster)},
                         {"only", FLAGS_only},
                         {"rounds", std::max(FLAGS_rounds, 1)}}
                        .dump());
}

struct Errors {
  std::vector<double> time;
  std::vector<double> best_time;  // Which other processes disturb least.
  std::vector<double> memory;
  std::string choices;  // A table's rows.
};

void PrintParts(const CostReport& report, const Json& measured) {
  const TimeBreakdown& time = report.time;
  absl::PrintF("    %s\n", std::string(measured["plan"]));
  absl::PrintF(
      "    ms: forward %.1f, backward %.1f, recompute %.1f, communication "
      "%.1f, "
      "bubble %.1f, optimizer %.1f\n    bytes: predicted %s, measured %s\n",
      1e3 * time.forward, 1e3 * time.backward, 1e3 * time.recompute,
      1e3 * (time.communication + time.gradient_communication + time.transfer),
      1e3 * time.bubble, 1e3 * time.optimizer, PartsOf(report.memory).dump(),
      measured["parts"].dump());
}

absl::Status Compare(const Trial& trial, const Json& measured,
                     const Cluster& cluster, Errors& errors) {
  constexpr double kMiB = 1 << 20;
  REGATTA_ASSIGN_OR_RETURN(const CostReport report, Predict(trial, cluster));
  const double seconds = measured["seconds"];
  const double bytes = measured["bytes"];
  const double time_error = report.step_seconds / seconds - 1;
  const double memory_error =
      static_cast<double>(report.peak_bytes_per_device) / bytes - 1;
  const double best = measured["best_seconds"];
  const double best_error = report.step_seconds / best - 1;
  errors.best_time.push_back(std::abs(best_error));
  errors.time.push_back(std::abs(time_error));
  errors.memory.push_back(std::abs(memory_error));
  absl::PrintF(
      "| %s | %s | %.1f | %+.1f%% | %.1f | %+.1f%% | %.1f | %+.1f%% |\n",
      NameOf(*trial.workload), trial.name, 1e3 * seconds, 100 * time_error,
      1e3 * best, 100 * best_error, bytes / kMiB, 100 * memory_error);
  if (FLAGS_parts) PrintParts(report, measured);
  return absl::OkStatus();
}

std::string JudgeChoice(const Workload& workload, const Json& measured) {
  std::string row = absl::StrCat("| ", NameOf(workload), " |");
  for (const char* key : {"seconds", "best_seconds"}) {
    std::pair<double, std::string> fastest(INFINITY, "");
    for (const auto& [name, trial] : measured.items()) {
      if (name != kSearched) fastest = std::min(fastest, {trial[key], name});
    }
    const double searched = measured[kSearched][key];
    absl::StrAppendFormat(&row, " %+.1f%% (%s) |",
                          100 * (searched / fastest.first - 1), fastest.second);
  }
  return row + "\n";
}

void PrintSummary(const Errors& errors) {
  absl::PrintF(
      "\nThe searched plan's time, beside the fastest recipe's:\n\n"
      "| Workload | Median step | Best step |\n| --- | --- | --- |\n%s\n"
      "Errors over %d pairs:\n\n| Of | Median | Worst |\n| --- | --- | --- |\n",
      errors.choices, errors.time.size());
  for (const auto& [name, all] : {std::pair("the median step", &errors.time),
                                  std::pair("the best step", &errors.best_time),
                                  std::pair("memory", &errors.memory)}) {
    absl::PrintF("| %s | %.1f%% | %.1f%% |\n", name, 100 * Median(*all),
                 100 * std::ranges::max(*all));
  }
}

absl::Status Main() {
  if (FLAGS_cluster.empty()) {
    return absl::InvalidArgumentError(
        "--cluster is needed: see `regatta calibrate`");
  }
  REGATTA_ASSIGN_OR_RETURN(const Cluster cluster, FindCluster(FLAGS_cluster));
  REGATTA_ASSIGN_OR_RETURN(const std::string text, Measurements(cluster));
  if (!FLAGS_save.empty()) REGATTA_RETURN_IF_ERROR(WriteFile(FLAGS_save, text));
  const Json measured = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  REGATTA_ASSIGN_OR_RETURN(const auto workloads,
                           ChooseWorkloads(cluster, FLAGS_only));
  absl::PrintF(
      "| Workload | Plan | Median ms | Error | Best ms | Error | MiB | Error "
      "|\n"
      "| --- | --- | --- | --- | --- | --- | --- | --- |\n");
  Errors errors;
  for (const Workload& workload : workloads) {
    if (!measured.contains(NameOf(workload))) continue;
    const Json& own = measured[NameOf(workload)];
    REGATTA_ASSIGN_OR_RETURN(const auto trials, TrialsOf(workload, cluster));
    for (const Trial& trial : trials) {
      // With other constants, the search may no longer choose what was run.
      if (!own.contains(trial.name) ||
          own[trial.name]["plan"] != Describe(trial))
        continue;
      REGATTA_RETURN_IF_ERROR(Compare(trial, own[trial.name], cluster, errors));
      if (trial.name == kSearched) errors.choices += JudgeChoice(workload, own);
    }
  }
  if (errors.time.empty()) return absl::NotFoundError("nothing was measured");
  PrintSummary(errors);
  return absl::OkStatus();
}

}  // namespace
}  // namespace regatta::benchmarks

int main(int argc, char** argv) {
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(argc, argv, regatta::benchmarks::Serve);
  }
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  const absl::Status status = regatta::benchmarks::Main();
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
