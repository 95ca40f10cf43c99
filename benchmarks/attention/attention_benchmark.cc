// Times attention's CPU kernels on one thread, and a matmul and a read of
// memory to compare them with. table.py has the same cases for PyTorch.

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "benchmark/benchmark.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/parallel.h"
#include "ops/defs/attention.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"

namespace regatta {
namespace {

using enum DataType;

enum class Masking : uint8_t {
  kNone,
  kCausal,
  kDropout,    // Causal too, as are the next two.
  kWindow,     // Of 256 keys.
  kDocuments,  // Of 256 tokens.
  kBias,       // For every score of a head.
};

// A kernel with its results and scratch memory.
class Call {
 public:
  Call(std::string_view type, const std::vector<Tensor>& inputs,
       const ir::Attrs& attrs) {
    std::vector<TensorType> types;
    for (const Tensor& input : inputs) types.push_back(input.type());
    const auto results = ops::FindOp(type)->infer(types, attrs).value();
    const bool is_weight[ops::kNumAttentionOperands] = {};
    kernel_ = cpu::MakeKernel({type,
                               {types, results, attrs},
                               absl::MakeConstSpan(is_weight, types.size())})
                  .value();
    for (const TensorType& result : results) outputs_.emplace_back(result);
    scratch_ = Tensor({kUInt8, {kernel_->scratch_bytes()}});
  }

  const std::vector<Tensor>& Run(const std::vector<Tensor>& inputs) {
    kernel_->Run(inputs, absl::MakeSpan(outputs_), scratch_.bytes())
        .IgnoreError();
    return outputs_;
  }

  void Time(benchmark::State& state, const std::vector<Tensor>& inputs) {
    while (state.KeepRunning()) Run(inputs);
    state.SetLabel(kernel_->name());
    state.counters["flops"] = {static_cast<double>(kernel_->flops()),
                               benchmark::Counter::kIsIterationInvariantRate};
  }

 private:
  std::unique_ptr<cpu::Kernel> kernel_;
  std::vector<Tensor> outputs_;
  Tensor scratch_;
};

Tensor Steps(const Shape& shape, int64_t stride, int64_t run = 1) {
  std::vector<int64_t> values(NumElements(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i / run * stride;
  return Tensor::FromInts({kInt64, shape}, values);
}

// The argument is 1 for the backward pass.
void Attention(benchmark::State& state, int64_t batch, int64_t tokens,
               int64_t heads, int64_t key_heads, int64_t depth,
               Masking masking) {
  const cpu::ThreadScope threads(1);
  ops::ExampleSource source(0);
  const auto data = [&](const Shape& shape) {
    return source.Data({kFloat32, shape}, -1, 1);
  };
  ops::AttentionOperands<Tensor> in{
      .q = data({batch, tokens, heads, depth}),
      .k = data({batch, tokens, key_heads, depth}),
      .v = data({batch, tokens, key_heads, depth})};
  ir::Attrs attrs = {
      {"scale", 0.125},
      {"causal", masking != Masking::kNone && masking != Masking::kBias}};
  if (masking == Masking::kWindow) attrs.Set("window", 256);
  if (masking == Masking::kBias) in.bias = data({1, 1, tokens, tokens});
  if (masking == Masking::kDocuments) {
    in.query_documents = in.key_documents = Steps({1, tokens}, 1, 256);
  }
  if (masking == Masking::kDropout) {
    attrs.Set("dropout", 0.1);
    in.batch_counters = Steps({batch}, heads * tokens * tokens);
    in.head_counters = Steps({heads}, tokens * tokens);
    in.query_counters = Steps({tokens}, tokens);
    in.key_counters = Steps({tokens}, 1);
  }
  std::vector<Tensor> inputs = in.Pack(attrs);
  Call forward(ops::kAttentionOp, inputs, attrs);
  if (state.range(0) == 0) return forward.Time(state, inputs);
  const std::vector<Tensor> results = forward.Run(inputs);
  in.g = data(results[0].shape());
  in.log_sum_exp = results[1];
  in.delta = data(results[1].shape());
  if (in.bias) in.log_remainder = results[2];
  inputs = in.Pack(attrs);
  Call(ops::kAttentionGradOp, inputs, attrs).Time(state, inputs);
}

// One token through the caches of enough layers to be read from memory.
void OneToken(benchmark::State& state, int64_t layers, int64_t held,
              int64_t heads, int64_t key_heads, int64_t depth, DataType dtype) {
  const cpu::ThreadScope threads(1);
  const TensorType cache{dtype, {1, held + 100, key_heads, depth}};
  const Tensor ones = Tensor::Full(cache, 1);
  ir::Attrs attrs = {{"scale", 0.125}, {"causal", true}};
  std::vector<std::vector<Tensor>> inputs;
  for (int64_t layer = 0; layer < layers; ++layer) {
    inputs.push_back(ops::AttentionOperands<Tensor>{
        .q = Tensor::Full({dtype, {1, 1, heads, depth}}, 1),
        .k = ones.Clone(),
        .v = ones.Clone(),
        .query_positions = Tensor::FromInts({kInt64, {1, 1}}, {held - 1})}
                         .Pack(attrs));
  }
  Call call(ops::kAttentionOp, inputs[0], attrs);
  for (int64_t i = 0; state.KeepRunning(); ++i) call.Run(inputs[i % layers]);
  state.SetBytesProcessed(state.iterations() * 2 * held * key_heads * depth *
                          static_cast<int64_t>(SizeOf(dtype)));
}

void Matmul(benchmark::State& state) {
  const cpu::ThreadScope threads(1);
  const std::vector<Tensor> inputs = {Tensor::Full({kFloat32, {1024, 768}}, 1),
                                      Tensor::Full({kFloat32, {768, 768}}, 1)};
  Call("matmul", inputs, {}).Time(state, inputs);
}

// Reads as much as the largest caches hold, and does nothing with it.
void Memory(benchmark::State& state) {
  const std::vector<char> bytes(int64_t{180} << 20, 1);
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(std::memchr(bytes.data(), 0, bytes.size()));
  }
  state.SetBytesProcessed(state.iterations() * std::ssize(bytes));
}

#define REGATTA_BOTH_PASSES(name, ...) \
  BENCHMARK_CAPTURE(Attention, name, __VA_ARGS__)->DenseRange(0, 1)

BENCHMARK(Matmul);
BENCHMARK(Memory);
REGATTA_BOTH_PASSES(bert_128, 8, 128, 12, 12, 64, Masking::kNone);
REGATTA_BOTH_PASSES(bias_512, 1, 512, 12, 12, 64, Masking::kBias);
REGATTA_BOTH_PASSES(gpt2_1024, 1, 1024, 12, 12, 64, Masking::kCausal);
REGATTA_BOTH_PASSES(dropout_1024, 1, 1024, 12, 12, 64, Masking::kDropout);
REGATTA_BOTH_PASSES(smollm2_2048, 1, 2048, 9, 3, 64, Masking::kCausal);
REGATTA_BOTH_PASSES(window_2048, 1, 2048, 9, 3, 64, Masking::kWindow);
REGATTA_BOTH_PASSES(documents_2048, 1, 2048, 9, 3, 64, Masking::kDocuments);
REGATTA_BOTH_PASSES(llama_1024, 1, 1024, 8, 2, 128, Masking::kCausal);
BENCHMARK_CAPTURE(OneToken, smollm2_2000, 60, 2000, 9, 3, 64, kFloat32);
BENCHMARK_CAPTURE(OneToken, smollm2_2000_bfloat16, 60, 2000, 9, 3, 64,
                  kBFloat16);
BENCHMARK_CAPTURE(OneToken, llama_2000, 12, 2000, 32, 8, 128, kFloat32);

}  // namespace
}  // namespace regatta

BENCHMARK_MAIN();
