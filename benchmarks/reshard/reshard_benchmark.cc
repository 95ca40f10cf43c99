// The CPU time to plan one redistribution. Each benchmark plans a seeded sample
// of pairs of layouts, and reports the median and the slowest pair.

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "auto_parallel/reshard/planner.h"
#include "auto_parallel/reshard/testing/simulation.h"
#include "benchmark/benchmark.h"

namespace regatta {
namespace {

constexpr int kPairs = 500;

double CpuMicroseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e6 +
         static_cast<double>(now.tv_nsec) / 1e3;
}

// A pair's time is its least over the iterations, which leaves out
// interruptions.
void Sample(benchmark::State& state, std::string_view mesh_text,
            const Shape& shape, bool fine) {
  const ProcessMesh mesh = TestMesh(mesh_text);
  std::vector<std::pair<Layout, Layout>> pairs;
  for (uint64_t seed = 0; pairs.size() < kPairs; seed += 2) {
    pairs.emplace_back(RandomLayout(shape, mesh, fine, seed),
                       RandomLayout(shape, mesh, fine, seed + 1));
  }
  std::vector<double> times(kPairs, std::numeric_limits<double>::max());
  while (state.KeepRunningBatch(kPairs)) {
    for (int i = 0; i < kPairs; ++i) {
      const double start = CpuMicroseconds();
      benchmark::DoNotOptimize(
          PlanReshard(pairs[i].first, pairs[i].second, mesh).value());
      times[i] = std::min(times[i], CpuMicroseconds() - start);
    }
  }
  std::ranges::sort(times);
  state.counters["median_us"] = times[kPairs / 2];
  state.counters["worst_us"] = times.back();
}

void Common(benchmark::State& state, std::string_view from_text,
            std::string_view to_text) {
  const ProcessMesh mesh = TestMesh("16x16x16");
  const Shape shape = {256, 1024, 4096};
  const Layout from = TestLayout(from_text, shape, mesh);
  const Layout to = TestLayout(to_text, shape, mesh);
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(PlanReshard(from, to, mesh).value());
  }
}

void RegisterBenchmarks() {
  const struct {
    const char* name;
    Shape shape;
    bool fine;
  } tensors[] = {{"even", {256, 512, 64, 1024}, false},
                 {"uneven", {50257, 1001, 7}, false},
                 {"pieces", {96, 1024, 2304}, true}};
  for (const std::string_view mesh : {"2x2x2", "2x4x8", "4x6x10", "16x16x16"}) {
    for (const auto& tensor : tensors) {
      benchmark::RegisterBenchmark(
          std::string(mesh).append("/").append(tensor.name), Sample, mesh,
          tensor.shape, tensor.fine)
          ->Iterations(int64_t{3} * kPairs);
    }
  }
  const struct {
    const char* name;
    const char* from;
    const char* to;
  } cases[] = {{"same", "[x,_,y]", "[x,_,y]"},
               {"slice", "[x,_,_]", "[x,_,y]"},
               {"all_gather", "[x,_,y]", "[x,_,_]"},
               {"all_reduce", "[x,_,_]+y", "[x,_,_]"},
               {"all_to_all", "[x,y,_]", "[x,_,y]"},
               {"permute", "[x,y,_]", "[y,x,_]"},
               {"reduce_scatter", "[x,_,_]+y", "[x,y,_]"}};
  for (const auto& c : cases) {
    benchmark::RegisterBenchmark(c.name, Common, c.from, c.to)
        ->Iterations(1000);
  }
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  benchmark::Initialize(&argc, argv);
  regatta::RegisterBenchmarks();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
