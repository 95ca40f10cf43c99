#include "runtime/calibrate/stopwatch.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"

namespace regatta::calibrate {
namespace {

constexpr int kTimings = 7;
constexpr int64_t kMostCalls = 100'000;

// Zeros would let a GPU run cooler, and so faster, than real data does. The
// variance is that which a product with a matrix of `rows` rows keeps.
std::vector<std::byte> RandomBlock(DataType dtype, int64_t rows) {
  constexpr int64_t kElements = 1 << 18;
  const int64_t size = SizeOf(dtype);
  const double width = std::sqrt(12.0 / static_cast<double>(rows));
  std::vector<std::byte> block(kElements * size);
  uint32_t state = 1;
  for (int64_t i = 0; i < kElements; ++i) {
    state = state * 1664525 + 1013904223;
    // A bfloat16 is the upper half of a float32.
    const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(
                              (std::ldexp(state, -32) - 0.5) * width)) >>
                          (32 - 8 * size);
    std::memcpy(&block[i * size], &bits, size);
  }
  return block;
}

// A compiled probe, with the memory that it runs on.
struct Loaded {
  std::vector<std::shared_ptr<std::byte>> memory;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
  std::unique_ptr<DeviceProgram> program;
};

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> Stopwatch::Fill(
    const TensorType& type) {
  const int64_t bytes = type.byte_size();
  REGATTA_ASSIGN_OR_RETURN(auto memory, device_.Allocate(bytes));
  const std::vector<std::byte> block =
      RandomBlock(type.dtype, type.rank() > 1 ? type.shape[0] : 1);
  for (int64_t done = 0; done < bytes; done += std::ssize(block)) {
    REGATTA_RETURN_IF_ERROR(
        device_.Upload(block.data(), memory.get() + done,
                       std::min<int64_t>(std::ssize(block), bytes - done)));
  }
  return memory;
}

absl::StatusOr<Work> Stopwatch::Prepare(ir::Function function) {
  for (ir::Binding& weight : std::exchange(function.parameters, {})) {
    function.inputs.push_back(std::move(weight));
  }
  const auto loaded = std::make_shared<Loaded>();
  for (const auto* bindings : {&function.inputs, &function.outputs}) {
    for (const ir::Binding& binding : *bindings) {
      REGATTA_ASSIGN_OR_RETURN(loaded->memory.emplace_back(),
                               Fill(function.TypeOf(binding.value)));
      if (bindings == &function.inputs) {
        loaded->inputs.push_back(loaded->memory.back().get());
      } else {
        loaded->outputs.push_back(loaded->memory.back().get());
      }
    }
  }
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh alone,
                           ProcessMesh::Create({1}, {world_.rank()}));
  const ProgramOptions options{.caller = ir::AllInCallerBuffers(function)};
  REGATTA_ASSIGN_OR_RETURN(
      loaded->program, device_.Compile({std::move(function)}, alone, options));
  return [loaded] {
    return loaded->program->Run({}, loaded->inputs, loaded->outputs).status();
  };
}

absl::StatusOr<double> Stopwatch::TimeCalls(const Work& work, int64_t calls) {
  using Clock = std::chrono::steady_clock;
  if (fence_ == nullptr) {
    REGATTA_ASSIGN_OR_RETURN(fence_, Fill({DataType::kFloat32, {1}}));
  }
  REGATTA_RETURN_IF_ERROR(world_.Barrier().Wait());
  const Clock::time_point start = Clock::now();
  for (int64_t i = 0; i < calls; ++i) REGATTA_RETURN_IF_ERROR(work());
  // A download waits for all that the device was asked to do before it.
  float ignored = 0;
  REGATTA_RETURN_IF_ERROR(
      device_.Download(fence_.get(), &ignored, sizeof(ignored)));
  double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  REGATTA_RETURN_IF_ERROR(
      world_
          .AllReduce(&seconds, &seconds, 1, DataType::kFloat64, Reduction::kMax)
          .Wait());
  return std::max(seconds, 1e-9) / static_cast<double>(calls);
}

absl::StatusOr<double> Stopwatch::Time(const Work& work) {
  REGATTA_RETURN_IF_ERROR(TimeCalls(work, 1).status());
  REGATTA_ASSIGN_OR_RETURN(const double warm, TimeCalls(work, 1));
  // On a slow or crowded machine, calibration still has to end in time.
  if (warm > seconds_) return warm;
  const int64_t calls = std::clamp<int64_t>(
      std::llround(seconds_ / kTimings / warm), 1, kMostCalls);
  std::vector<double> timings(warm * kTimings > 2 * seconds_ ? 3 : kTimings);
  for (double& timing : timings) {
    REGATTA_ASSIGN_OR_RETURN(timing, TimeCalls(work, calls));
  }
  std::ranges::sort(timings);
  return timings[timings.size() / 2];
}

}  // namespace regatta::calibrate
