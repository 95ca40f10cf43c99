// The emulator must notice the faults that a GPU would show.

#include "ops/cuda/testing/emulator.h"

#include <cstddef>
#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta::cuda {
namespace {

// Runs `body` on 64 threads, where thread `t` writes `y[t]`.
absl::StatusOr<std::vector<int>> RunBlock(const std::string& body) {
  const Launch launch{
      .function = "probe",
      .source =
          "namespace regatta::gpu {\nstruct Arguments { int* y; };\n"
          "REGATTA_KERNEL(probe, Arguments) {\nint* y = a.y;\nint t = "
          "threadIdx.x;\n" +
          body + "}\n}\n",
      .block = {64, 1, 1},
      .arguments = std::string(sizeof(int*), 0),
      .pointers = {{0, Address::Output(0)}}};
  REGATTA_ASSIGN_OR_RETURN(const auto loaded,
                           CreateEmulatedContext()->Load({.steps = {launch}}));
  std::vector<int> y(64);
  REGATTA_RETURN_IF_ERROR(
      loaded->Run({{}, {reinterpret_cast<std::byte*>(y.data())}}, nullptr));
  return y;
}

std::vector<int> IndicesXor(int mask) {
  std::vector<int> indices(64);
  for (int i = 0; i < 64; ++i) indices[i] = i ^ mask;
  return indices;
}

TEST(Emulator, SharedMemoryNeedsABarrier) {
  const std::string write = "__shared__ int s[64]; s[t] = t;";
  EXPECT_EQ(RunBlock(write + "__syncthreads(); y[t] = s[63 - t];").value(),
            IndicesXor(63));
  EXPECT_NE(RunBlock(write + "y[t] = s[63 - t];").value(), IndicesXor(63));
}

TEST(Emulator, ShufflesInEachWarp) {
  EXPECT_EQ(
      RunBlock("y[t] = __shfl_xor_sync(~0U, __shfl_xor_sync(~0U, t, 16), 1);")
          .value(),
      IndicesXor(17));
}

TEST(Emulator, ABarrierForSomeThreadsIsAnError) {
  EXPECT_TRUE(FailsWith(RunBlock("if (t < 40) __syncthreads();"), "hang"));
  EXPECT_TRUE(
      FailsWith(RunBlock("if (t < 40) __shfl_xor_sync(~0U, t, 1);"), "hang"));
}

TEST(EmulatorDeathTest, AMisalignedPackTraps) {
  EXPECT_DEATH(
      RunBlock("struct alignas(16) P { int at[4]; }; *(P*)(y + 1) = P{};")
          .IgnoreError(),
      "");
}

}  // namespace
}  // namespace regatta::cuda
