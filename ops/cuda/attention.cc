#include "ops/defs/attention.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/half.h"
#include "ops/cuda/launch.h"
#include "ops/cuda/planners.h"
#include "ops/cuda/product.h"
#include "ops/defs/random.h"
#include "ops/defs/registry.h"

namespace regatta::cuda {
namespace {

// cuDNN plans for a larger batch, or more heads, and then fails to launch.
constexpr int64_t kMaxBatchOrHeads = 65535;

// cuDNN reads masks as one bias, which may be this large even if they are not.
constexpr int64_t kMaxBiasElements = int64_t{1} << 27;

// With fewer blocks than fill a GPU, as for one token, each takes only some of
// the keys, but at least this many.
constexpr int64_t kBlocksWanted = 512;
constexpr int64_t kKeysOfASplit = 2 * int64_t{gpu::kAttentionTile};

using AttentionCall = Call<gpu::AttentionArguments>;

ops::AttentionOperands<int> OperandIndices(const Request& op) {
  std::vector<int> indices(op.inputs.size());
  std::iota(indices.begin(), indices.end(), 0);
  return ops::AttentionOperands<int>::Unpack(indices, op.attrs);
}

// A dense [B,S,H,D] in cuDNN's order, which is [B,H,S,D].
Strided HeadsFirst(Address address, const Shape& shape) {
  Strided tensor{address, shape, RowMajorStrides(shape)};
  std::swap(tensor.shape[1], tensor.shape[2]);
  std::swap(tensor.strides[1], tensor.strides[2]);
  return tensor;
}

class AttentionPlanner {
 public:
  explicit AttentionPlanner(const Request& op)
      : op_(op),
        in_(OperandIndices(op)),
        sizes_(ops::AttentionSizes::Of(op.inputs[0].shape, op.inputs[2].shape)),
        dtype_(op.inputs[0].dtype) {}

  Kernel Forward(Tier tier) const {
    Kernel kernel = NewKernel();
    if (tier != Tier::kFused || !AddCudnn(kernel)) AddTiled(kernel);
    return kernel;
  }

  Kernel Backward() const {
    Kernel kernel = NewKernel();
    const int64_t rows = sizes_.queries * sizes_.group();
    AddPass("attention_dq", Tiles(rows, sizes_.depth, 0), rows, kernel);
    AddPass("attention_dk", Tiles(sizes_.keys, sizes_.depth, 1), sizes_.keys,
            kernel);
    AddPass("attention_dv", Tiles(sizes_.keys, sizes_.value_depth, 2),
            sizes_.keys, kernel);
    if (op_.outputs.size() > 3 && op_.outputs[3].num_elements() > 0) {
      AttentionCall call = CallFor(3);
      const int64_t count = op_.outputs[3].num_elements();
      call.lines = {count, NumElements(Scores()) / count, 1};
      std::ranges::copy(op_.outputs[3].shape, call.bias_shape);
      call.AddTo(kernel, NameOf("attention_dbias"), PerLine(call.lines));
    }
    return kernel;
  }

 private:
  Kernel NewKernel() const {
    return {.flops = ops::FindOp(op_.type)->flops(
                {op_.inputs, op_.outputs, op_.attrs})};
  }

  Shape Scores() const {
    return {sizes_.batch, sizes_.heads, sizes_.queries, sizes_.keys};
  }

  std::string NameOf(std::string_view function) const {
    return absl::StrCat(function, "_", DataTypeName(WidenedType(dtype_)));
  }

  void BindInput(AttentionCall& call, gpu::Elements& field,
                 std::optional<int> input) const {
    if (input)
      call.Bind(field, Address::Input(*input), op_.inputs[*input].dtype);
  }

  // `dims` names the operand's dimensions among "bhst".
  void BindOperand(AttentionCall& call, gpu::ScoreOperand& field,
                   std::optional<int> input, std::string_view dims) const {
    if (!input) return;
    BindInput(call, field.elements, input);
    const Shape& shape = op_.inputs[*input].shape;
    const Ints strides = RowMajorStrides(shape);
    const auto stride_of = [&](char name) {
      const size_t dim = dims.find(name);
      return dim == std::string_view::npos || shape[dim] == 1 ? 0
                                                              : strides[dim];
    };
    field.batch_stride = stride_of('b');
    field.head_stride = stride_of('h');
    field.row_stride = stride_of('s');
    field.key_stride = stride_of('t');
    if (field.head_stride != 0 && shape[1] > 0) {
      field.shared_by = sizes_.heads / shape[1];
    }
  }

  // With all the operands, and the op's output `output` as its result.
  AttentionCall CallFor(int output) const {
    const ir::Attrs& attrs = op_.attrs;
    const double dropout = attrs.Float("dropout");
    AttentionCall call(
        {.batch = sizes_.batch,
         .queries = sizes_.queries,
         .keys = sizes_.keys,
         .heads = sizes_.heads,
         .key_heads = sizes_.key_heads,
         .group = sizes_.group(),
         .depth = sizes_.depth,
         .value_depth = sizes_.value_depth,
         .window = attrs.Int("window"),
         .query_offset = attrs.Int("query_offset"),
         .key_offset = attrs.Int("key_offset"),
         .random_key = static_cast<int64_t>(ops::RandomKey(attrs.Int("seed"))),
         .scale = attrs.Float("scale"),
         .kept_gain = dropout < 1 ? 1 / (1 - dropout) : 0,
         .dropout = static_cast<float>(dropout),
         .causal = attrs.Bool("causal")});
    BindInput(call, call.q, in_.q);
    BindInput(call, call.k, in_.k);
    BindInput(call, call.v, in_.v);
    BindInput(call, call.g, in_.g);
    BindInput(call, call.log_sum_exp, in_.log_sum_exp);
    BindInput(call, call.log_remainder, in_.log_remainder);
    BindInput(call, call.delta, in_.delta);
    BindOperand(call, call.bias, in_.bias, "bhst");
    BindOperand(call, call.mask, in_.mask, "bhst");
    BindOperand(call, call.key_mask, in_.key_mask, "bt");
    BindOperand(call, call.query_documents, in_.query_documents, "bs");
    BindOperand(call, call.key_documents, in_.key_documents, "bt");
    BindOperand(call, call.query_positions, in_.query_positions, "bs");
    BindOperand(call, call.key_positions, in_.key_positions, "bt");
    BindOperand(call, call.hidden_rows, in_.hidden_rows, "bht");
    if (in_.hidden_rows) {
      call.hidden_bounds =
          static_cast<int>(op_.inputs[*in_.hidden_rows].shape[3]);
    }
    int next = 0;
    for (const auto& counters : {in_.batch_counters, in_.head_counters,
                                 in_.query_counters, in_.key_counters}) {
      if (counters) call.Bind(call.counters[next++], Address::Input(*counters));
    }
    call.Bind(call.result, Address::Output(output), op_.outputs[output].dtype);
    return call;
  }

  // A block has whole warps, and no more of them than `lines` can use.
  static int64_t ThreadRows(int64_t lines) {
    return std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(
                                   CeilDivide(lines, gpu::kAttentionCells))),
                               2, gpu::kAttentionTile / gpu::kAttentionCells);
  }

  // For a result that has `lines` of `width` elements for each key head.
  AttentionCall Tiles(int64_t lines, int64_t width, int output) const {
    AttentionCall call = CallFor(output);
    call.tiles = CeilDivide(lines, ThreadRows(lines) * gpu::kAttentionCells);
    call.chunks = CeilDivide(width, gpu::kAttentionWidth);
    call.splits = 1;
    return call;
  }

  static int64_t BlocksOf(const AttentionCall& call) {
    return call.batch * call.key_heads * call.tiles * call.splits * call.chunks;
  }

  void AddPass(std::string_view function, const AttentionCall& call,
               int64_t lines, Kernel& kernel) const {
    call.AddTo(kernel, NameOf(function),
               {BlocksOf(call), gpu::kAttentionLanes, ThreadRows(lines)});
  }

  void AddTiled(Kernel& kernel) const {
    const int64_t rows = sizes_.queries * sizes_.group();
    AttentionCall call =
        Tiles(rows, std::max<int64_t>(sizes_.value_depth, 1), 0);
    gpu::Elements* const logs[] = {&call.log_sum_exp, &call.log_remainder};
    for (int i = 1; std::cmp_less(i, op_.outputs.size()); ++i) {
      call.Bind(*logs[i - 1], Address::Output(i), op_.outputs[i].dtype);
    }
    call.splits = std::max<int64_t>(1, std::min(kBlocksWanted / BlocksOf(call),
                                                sizes_.keys / kKeysOfASplit));
    const int64_t places = sizes_.batch * sizes_.queries * sizes_.heads;
    if (call.splits > 1) {
      call.Bind(call.parts, kernel.AddScratch(places * call.splits *
                                              (sizes_.value_depth + 2) *
                                              SizeOf(WidenedType(dtype_))));
    }
    AddPass("attention", call, rows, kernel);
    if (call.splits == 1) return;
    call.AddTo(kernel, NameOf("attention_join"),
               PerElement(places * (sizes_.value_depth + 1)));
  }

  // Positions mean a cache, of which cuDNN would read all.
  bool SuitsCudnn() const {
    return op_.outputs.size() == 1 && IsHalf(dtype_) && sizes_.keys > 1 &&
           sizes_.depth > 0 && (sizes_.depth | sizes_.value_depth) % 8 == 0 &&
           std::max(sizes_.batch, sizes_.heads) <= kMaxBatchOrHeads &&
           !in_.key_counters && !in_.query_positions && !in_.key_positions;
  }

  bool NeedsBias() const {
    const ir::Attrs& attrs = op_.attrs;
    const int64_t window = attrs.Int("window");
    const int64_t shift = attrs.Int("query_offset") - attrs.Int("key_offset");
    const bool window_hides =
        window > 0 &&
        std::max(sizes_.queries + shift, sizes_.keys - shift) > window;
    return op_.inputs.size() > 3 || window_hides ||
           (attrs.Bool("causal") && shift != 0);
  }

  // Of all the masks as one bias, if cuDNN can take that.
  std::optional<Shape> BiasShape() const {
    // In float16, a bias such as -1e9 would become an infinity.
    if (sizes_.keys % 8 != 0 || (in_.bias && dtype_ == DataType::kFloat16 &&
                                 op_.inputs[*in_.bias].dtype != dtype_)) {
      return std::nullopt;
    }
    Shape shape = {1, 1, sizes_.queries, sizes_.keys};
    int64_t most = kMaxBiasElements;
    for (const TensorType& mask : op_.inputs.subspan(3)) {
      if (mask.shape[0] > 1) shape[0] = sizes_.batch;
      if (mask.rank() == 4 && mask.shape[1] > 1) shape[1] = sizes_.heads;
      most = std::max(most, mask.num_elements());
    }
    if (NumElements(shape) > most) return std::nullopt;
    return shape;
  }

  bool AddCudnn(Kernel& kernel) const {
    if (!SuitsCudnn()) return false;
    const auto input = [&](int index) {
      return HeadsFirst(Address::Input(index), op_.inputs[index].shape);
    };
    Attention attention{
        .dtype = dtype_,
        .q = input(0),
        .k = input(1),
        .v = input(2),
        .out = HeadsFirst(Address::Output(0), op_.outputs[0].shape),
        .scale = op_.attrs.Float("scale"),
        .causal = op_.attrs.Bool("causal") &&
                  op_.attrs.Int("query_offset") == op_.attrs.Int("key_offset")};
    if (!NeedsBias()) {
      kernel.steps.emplace_back(attention);
      return true;
    }
    const std::optional<Shape> shape = BiasShape();
    if (!shape) return false;
    attention.bias = {kernel.AddScratch(NumElements(*shape) * SizeOf(dtype_)),
                      *shape, RowMajorStrides(*shape)};
    AttentionCall call = CallFor(0);
    call.lines = LinesAlong(*shape, 3);
    std::ranges::copy(*shape, call.bias_shape);
    call.Bind(call.sees_a_key, kernel.AddScratch(call.lines.outer));
    call.Bind(call.result, attention.bias.address, dtype_);
    call.AddTo(kernel, "attention_masks", PerLine(call.lines));
    kernel.steps.emplace_back(attention);
    call.Bind(call.result, Address::Output(0), dtype_);
    call.AddTo(kernel, "attention_clear_rows",
               PerElement(sizes_.batch * sizes_.queries * sizes_.heads));
    return true;
  }

  const Request& op_;
  ops::AttentionOperands<int> in_;
  ops::AttentionSizes sizes_;
  DataType dtype_;
};

Kernel PlanAttention(const Request& op) {
  const AttentionPlanner planner(op);
  return WithFallbacks([&](Tier tier) { return planner.Forward(tier); });
}

Kernel PlanAttentionGrad(const Request& op) {
  return AttentionPlanner(op).Backward();
}

constexpr OpPlanner kPlanners[] = {
    {ops::kAttentionOp, PlanAttention},
    {ops::kAttentionGradOp, PlanAttentionGrad},
};

}  // namespace

absl::Span<const OpPlanner> AttentionPlanners() { return kPlanners; }

}  // namespace regatta::cuda
