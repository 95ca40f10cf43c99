#include "auto_parallel/cost/shipped_clusters.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace regatta::cost {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

// As data sheets have them.
struct Peaks {
  double float32_flops;
  double float16_flops;
  double memory_bandwidth;
  int64_t cache_bytes;
  double nvlink_bandwidth;
  double network_bandwidth;
};

// The shares of the peaks are the same for all GPUs. docs/cost-model.md says
// which of them were fitted, and to what.
Cluster GpuNode(std::string name, const Peaks& peak,
                std::vector<std::string> sources) {
  const double memory_bandwidth = 0.9 * peak.memory_bandwidth;
  return {.name = std::move(name),
          .devices = 8,
          .devices_per_node = 8,
          .device = {.kind = DeviceSpec::Kind::kGpu,
                     .memory_bytes = 80 * (kMiB << 10),
                     .float32_flops = 0.9 * peak.float32_flops,
                     .float16_flops = 0.88 * peak.float16_flops,
                     .element_operations = peak.float32_flops / 2,
                     .memory_bandwidth = memory_bandwidth,
                     .cache_bytes = peak.cache_bytes / 4,
                     .cache_bandwidth = 2 * memory_bandwidth,
                     .serial_share = 0.5,
                     .launch_seconds = 5e-6},
          .within_node = {0.65 * peak.nvlink_bandwidth, 5e-6},
          .between_nodes = {0.9 * peak.network_bandwidth, 15e-6},
          .gamma = 0.5,
          .sources = std::move(sources)};
}

}  // namespace

std::vector<Cluster> ShippedNodes() {
  return {
      GpuNode(
          "a100", {19.5e12, 312e12, 2039e9, 40 * kMiB, 300e9, 25e9},
          {"https://glennklockwood.com/garden/processors/A100",
           "https://www.thundercompute.com/blog/nvidia-a100-specs-full-guide",
           "https://github.com/calculon-ai/calculon: systems/a100_80g.json"}),
      GpuNode("h100", {66.9e12, 989.4e12, 3350e9, 50 * kMiB, 450e9, 50e9},
              {"https://glennklockwood.com/garden/processors/h100",
               "https://archive-lib.hpctech.co.jp/gpuproduct/nvidia-h100.html",
               "https://github.com/calculon-ai/calculon: "
               "systems/h100_80g_nvl8.json"})};
}

Cluster TypicalCore() {
  return {.name = "local",
          .device = {.float32_flops = 90e9,
                     .float16_flops = 90e9,
                     .element_operations = 30e9,
                     .memory_bandwidth = 20e9,
                     .cache_bytes = 4 * kMiB,
                     .cache_bandwidth = 60e9,
                     .launch_seconds = 2e-7},
          .within_node = {5e9, 3e-6},
          .between_nodes = {1e9, 50e-6},
          .sources = {"A guess. `regatta calibrate` measures the machine."}};
}

}  // namespace regatta::cost
