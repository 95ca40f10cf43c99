#include <algorithm>
#include <functional>
#include <limits>
#include <string_view>
#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"
#include "ops/defs/windows.h"

namespace regatta::ops {
namespace {

using Kind = ir::Attr::Kind;

bool IsAverage(const ir::Attrs& attrs) { return attrs.String("mode") == "avg"; }

std::vector<Sliding> SlidingsOf(const ir::Attrs& attrs) {
  return ReadSlidings(attrs.IntList("window"), attrs);
}

// Zeros if the list is left out.
Ints Counted(const ir::Attrs& attrs, std::string_view name) {
  Ints counted = attrs.IntList(name);
  counted.resize(attrs.IntList("window").size(), 0);
  return counted;
}

absl::Status CheckCounted(const ir::Attrs& attrs, std::string_view name,
                          std::string_view pads_name) {
  if (!attrs.Has(name)) return absl::OkStatus();
  const Ints& pads = attrs.IntList(pads_name);
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, name, pads.size(), 0));
  for (size_t dim = 0; dim < pads.size(); ++dim) {
    if (attrs.IntList(name)[dim] > pads[dim]) {
      return Refuse("'", name, "' is more than '", pads_name, "'");
    }
  }
  return absl::OkStatus();
}

Inferred Infer(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {{"mode", Kind::kString},
                         List("window"),
                         List("strides"),
                         List("pads_before"),
                         List("pads_after"),
                         Optional("counted_before", Kind::kInts),
                         Optional("counted_after", Kind::kInts)}));
  if (!IsAverage(attrs) && attrs.String("mode") != "max") {
    return Refuse("mode '", attrs.String("mode"), "' is not max or avg");
  }
  const TensorType& x = inputs[0];
  REGATTA_RETURN_IF_ERROR(CheckSlidings(x, attrs.IntList("window"), attrs));
  REGATTA_RETURN_IF_ERROR(CheckCounted(attrs, "counted_before", "pads_before"));
  REGATTA_RETURN_IF_ERROR(CheckCounted(attrs, "counted_after", "pads_after"));
  REGATTA_ASSIGN_OR_RETURN(Shape shape, CountPositions(x, SlidingsOf(attrs)));
  shape.insert(shape.begin(), {x.shape[0], x.shape[1]});
  return OneResult(x.dtype, std::move(shape));
}

Signature PoolSignature(const OpView& op) {
  const Shape planes = {op.inputs[0].shape[0], op.inputs[0].shape[1]};
  Signature signature = ElementwiseSignature({planes}, planes);
  AddWindowFactors(op, SlidingsOf(op.attrs), signature);
  signature.linear = {
      {IsAverage(op.attrs) ? Reduction::kSum : Reduction::kMax, {0}}};
  return signature;
}

// The counted range keeps its place in the whole image, as far as the shard's
// padding reaches. No window reads the part of the image that the shard lacks.
void Localize(const OpView& whole, const ShardView& shard, ir::Attrs& attrs) {
  LocalizePads(whole, SlidingsOf(whole.attrs), shard, attrs);
  if (!attrs.Has("counted_before") && !attrs.Has("counted_after")) return;
  Ints before = Counted(whole.attrs, "counted_before");
  Ints after = Counted(whole.attrs, "counted_after");
  for (size_t index = 0; index < before.size(); ++index) {
    const size_t dim = index + kFirstImageDim;
    const int64_t size = shard.inputs[0].shape[dim];
    const int64_t skipped = size == 0 ? 0 : shard.input_offsets[0][dim];
    const int64_t rest = whole.inputs[0].shape[dim] - skipped - size;
    before[index] =
        std::min(before[index] + skipped, attrs.IntList("pads_before")[index]);
    after[index] =
        std::min(after[index] + rest, attrs.IntList("pads_after")[index]);
  }
  attrs.Set("counted_before", std::move(before));
  attrs.Set("counted_after", std::move(after));
}

// What an average divides by at each position; 1 where it sums nothing.
std::vector<double> Divisors(const ir::Attrs& attrs, const Shape& image,
                             const Shape& positions) {
  const std::vector<Sliding> slidings = SlidingsOf(attrs);
  const Ints before = Counted(attrs, "counted_before");
  const Ints after = Counted(attrs, "counted_after");
  std::vector<double> divisors = {1};
  for (size_t dim = 0; dim < image.size(); ++dim) {
    std::vector<double> extended;
    for (double outer : divisors) {
      for (int64_t i = 0; i < positions[dim]; ++i) {
        const int64_t start =
            i * slidings[dim].stride - slidings[dim].pad_before;
        const int64_t count =
            std::min(start + slidings[dim].taps, image[dim] + after[dim]) -
            std::max(start, -before[dim]);
        extended.push_back(outer * std::max<int64_t>(count, 1));
      }
    }
    divisors = std::move(extended);
  }
  return divisors;
}

template <typename T>
void Pool(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const Tensor& x = inputs[0];
  const std::vector<Sliding> slidings = SlidingsOf(attrs);
  const Shape image = ImageOf(x.shape());
  const Shape positions = ImageOf(result.shape());
  const std::vector<TapRun> runs = TapRuns(slidings, positions, image);
  const std::vector<double> divisors = Divisors(attrs, image, positions);
  const int64_t step = slidings.back().stride;
  const bool average = IsAverage(attrs);
  std::vector<double> totals(divisors.size());
  T* next = result.data<T>();
  for (int64_t plane = 0; plane < x.shape()[0] * x.shape()[1]; ++plane) {
    const T* elements = x.data<T>() + plane * NumElements(image);
    std::ranges::fill(totals, average ? 0 : std::numeric_limits<T>::lowest());
    for (const TapRun& run : runs) {
      for (int64_t i = 0; i < run.count; ++i) {
        double& total = totals[run.position + i];
        const double value = elements[run.image + i * step];
        total = average ? total + value : Max(total, value);
      }
    }
    for (size_t i = 0; i < totals.size(); ++i) {
      *next++ = static_cast<T>(average ? totals[i] / divisors[i] : totals[i]);
    }
  }
}

OpExample Example(ExampleSource& source) {
  auto [shape, window, attrs] = DrawWindow(source, false);
  attrs.Set("window", window);
  attrs.Set("mode", source.Pick({"max", "avg", "avg"}));
  if (IsAverage(attrs) && !source.OneIn(3)) {
    Ints before = attrs.IntList("pads_before");
    Ints after = attrs.IntList("pads_after");
    for (Ints* side : {&before, &after}) {
      for (int64_t& pad : *side) pad = source.Bool() ? pad : source.Int(0, pad);
    }
    attrs.Set("counted_before", before);
    attrs.Set("counted_after", after);
  }
  shape.insert(shape.begin(), {source.Size(3), source.Size(4)});
  return {{source.Data({source.FloatType(), shape})}, attrs};
}

Inferred InferGrad(bool average, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(
      CheckOperands(inputs, average ? 1 : 2, Accepts::kFloats));
  if (IsAverage(attrs) != average) return Refuse("has the wrong mode");
  TensorType x = inputs[0];
  ir::Attrs forward;
  for (const auto& [name, value] : attrs.entries()) {
    if (!average || name != "image") forward.Set(name, value);
  }
  if (average) {
    REGATTA_RETURN_IF_ERROR(CheckAxis(1, x));
    const Ints& image = attrs.IntList("image");
    x.shape.resize(kFirstImageDim);
    x.shape.insert(x.shape.end(), image.begin(), image.end());
    REGATTA_RETURN_IF_ERROR(CheckShape(x.shape));
  }
  REGATTA_ASSIGN_OR_RETURN(const std::vector<TensorType> pooled,
                           Infer({x}, forward));
  REGATTA_RETURN_IF_ERROR(
      CheckOperandShape("g", inputs.back(), pooled[0].shape));
  return OneResult(x.dtype, x.shape);
}

Signature GradSignature(const OpView& op) {
  Ints image;
  for (int dim = kFirstImageDim; dim < op.outputs[0].rank(); ++dim) {
    image.push_back(dim);
  }
  Signature signature =
      WholeAlongSignature(ShapesOf(op.inputs), ShapesOf(op.outputs), image);
  signature.linear = {
      {Reduction::kSum, {static_cast<int>(op.inputs.size()) - 1}}};
  return signature;
}

// For each position, where its first maximum is in `image`, or else -1.
template <typename T>
void FindMaxima(const T* image, const std::vector<TapRun>& runs, int64_t step,
                std::vector<int64_t>& places) {
  std::ranges::fill(places, -1);
  for (const TapRun& run : runs) {
    for (int64_t i = 0; i < run.count; ++i) {
      int64_t& best = places[run.position + i];
      const int64_t at = run.image + i * step;
      if (best < 0 || image[at] > image[best] ||
          (image[at] == image[best] && at < best)) {
        best = at;
      }
    }
  }
}

template <typename T>
void PoolGrad(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const std::vector<Sliding> slidings = SlidingsOf(attrs);
  const Shape image = ImageOf(result.shape());
  const Shape positions = ImageOf(inputs.back().shape());
  const std::vector<TapRun> runs = TapRuns(slidings, positions, image);
  const std::vector<double> divisors = Divisors(attrs, image, positions);
  const int64_t step = slidings.back().stride;
  std::vector<int64_t> places(divisors.size());
  std::vector<double> sums(NumElements(image));
  const T* g = inputs.back().data<T>();
  for (int64_t first = 0; first < result.num_elements();
       first += std::ssize(sums), g += places.size()) {
    std::ranges::fill(sums, 0);
    if (IsAverage(attrs)) {
      for (const TapRun& run : runs) {
        for (int64_t i = 0; i < run.count; ++i) {
          sums[run.image + i * step] +=
              g[run.position + i] / divisors[run.position + i];
        }
      }
    } else {
      FindMaxima(inputs[0].data<T>() + first, runs, step, places);
      for (size_t i = 0; i < places.size(); ++i) {
        if (places[i] >= 0) sums[places[i]] += g[i];
      }
    }
    std::ranges::copy(sums, result.data<T>() + first);
  }
}

OpDef Grad(const char* type, const char* summary, bool average) {
  OpDef def{.type = type, .summary = summary};
  def.infer = std::bind_front(InferGrad, average);
  def.signature = GradSignature;
  def.evaluate = FloatKernel(PoolGrad<float>, PoolGrad<double>);
  def.example = [average](ExampleSource& source) {
    OpExample example = Example(source);
    while (IsAverage(example.attrs) != average) example = Example(source);
    const TensorType x = example.inputs[0].type();
    const Tensor g = source.Data(Infer({x}, example.attrs)->front());
    if (average) {
      example.attrs.Set("image", ImageOf(x.shape));
      example.inputs.clear();
    }
    example.inputs.push_back(g);
    return example;
  };
  return def;
}

void PoolGradient(GradientContext& op) {
  const Term x = op.input(0);
  ir::Attrs attrs = op.attrs();
  if (attrs.String("mode") == "max") {
    op.Add(0, op.Emit("max_pool_grad", {x, op.gradient()}, attrs));
    return;
  }
  const Shape image = ImageOf(x.shape());
  const Ints none(image.size(), 0);
  if (attrs.IntList("window") == image &&
      attrs.IntList("pads_before") == none &&
      attrs.IntList("pads_after") == none) {
    op.Add(0, op.gradient() * (1 / static_cast<double>(NumElements(image))));
    return;
  }
  attrs.Set("image", image);
  op.Add(0, op.Emit("avg_pool_grad", {op.gradient()}, attrs));
}

}  // namespace

// pool(x; mode, window, strides, pads_before, pads_after, [counted_before],
//      [counted_after])
//   "max" starts from the lowest finite value, skips padding and keeps a NaN.
//   "avg" divides the sum by the number of the window's positions that lie in
//   [-counted_before, size + counted_after), and is 0 if there are none. The
//   counted padding is at most the padding.
//
//   For Paddle's ceil_mode, raise pads_after until the last window fits. For
//   its exclusive=true, leave the counted lists out. For exclusive=false, set
//   them to Paddle's own padding, without what ceil_mode added.
//
// max_pool_grad(x, g; mode, window, ...)
//   Each window's g goes to its first maximum in row-major order.
// avg_pool_grad(g; image, mode, window, ...)
//   `image` holds the image dimensions of the pool's x.
std::vector<OpDef> PoolOps() {
  OpDef def{.type = "pool", .summary = "Maximum or average over windows"};
  def.properties = {.precision = Precision::kFollows};
  def.gradient = PoolGradient;
  def.infer = Infer;
  def.signature = PoolSignature;
  def.localize = Localize;
  def.evaluate = FloatKernel(Pool<float>, Pool<double>);
  def.example = Example;
  return {def, Grad("max_pool_grad", "Gradient of a pool's maximum", false),
          Grad("avg_pool_grad", "Gradient of a pool's average", true)};
}

}  // namespace regatta::ops
