#include <algorithm>
#include <functional>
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

// Where there are several groups, this factor counts them.
constexpr int kGroupFactor = 0;

// How many channels each group reads and writes.
struct Channels {
  Channels(const Shape& w, int64_t groups, bool transposed)
      : groups(groups), in(w[1]), out(w[0] / groups) {
    if (transposed) std::swap(in, out);
  }

  int64_t groups;
  int64_t in;
  int64_t out;
};

absl::Status CheckConv(Types inputs, const ir::Attrs& attrs, bool transposed) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {List("strides"),
                         List("dilations"),
                         List("pads_before"),
                         List("pads_after"),
                         {"groups"},
                         Optional("output_padding", ir::Attr::Kind::kInts)}));
  if (!transposed && attrs.Has("output_padding")) {
    return Refuse("has no attribute 'output_padding'");
  }
  const TensorType& x = inputs[0];
  const Shape& w = inputs[1].shape;
  const int64_t groups = attrs.Int("groups");
  const auto refuse = [&] {
    return Refuse("a filter of shape ", ShapeToString(w), " in ", groups,
                  " groups does not suit ", x.ToString());
  };
  if (w.size() < kFirstImageDim) return refuse();
  REGATTA_RETURN_IF_ERROR(CheckSlidings(x, ImageOf(w), attrs));
  if (groups < 1 || w[0] % groups != 0 || w[1] > kMaxElements / groups ||
      Channels(w, groups, transposed).in * groups != x.shape[1]) {
    return refuse();
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> TransposedImage(const TensorType& x,
                                      const std::vector<Sliding>& slidings,
                                      const ir::Attrs& attrs) {
  Shape image(slidings.size(), 0);
  if (attrs.Has("output_padding")) {
    REGATTA_RETURN_IF_ERROR(
        CheckList(attrs, "output_padding", image.size(), 0));
    image = attrs.IntList("output_padding");
  }
  for (size_t dim = 0; dim < image.size(); ++dim) {
    const Sliding& sliding = slidings[dim];
    const int64_t size = x.shape[dim + kFirstImageDim];
    if (size > kMaxElements / sliding.stride) {
      return Refuse("the result is past the limit of 2^48 elements");
    }
    image[dim] += (size - 1) * sliding.stride + sliding.extent() -
                  sliding.pad_before - sliding.pad_after;
    if (image[dim] < 0) {
      return Refuse("the pads take more than all of dimension ",
                    dim + kFirstImageDim);
    }
  }
  return image;
}

Inferred Infer(bool transposed, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckConv(inputs, attrs, transposed));
  const TensorType& x = inputs[0];
  const Shape& w = inputs[1].shape;
  const std::vector<Sliding> slidings = ReadSlidings(ImageOf(w), attrs);
  REGATTA_ASSIGN_OR_RETURN(Shape shape,
                           transposed ? TransposedImage(x, slidings, attrs)
                                      : CountPositions(x, slidings));
  const Channels channels(w, attrs.Int("groups"), transposed);
  shape.insert(shape.begin(), {x.shape[0], channels.groups * channels.out});
  return OneResult(x.dtype, std::move(shape));
}

void AppendWhole(Signature& signature, const Shape& shape,
                 TensorFactors& tensor) {
  for (int64_t size : ImageOf(shape)) {
    tensor.push_back({signature.AddFactor(size, FactorKind::kWhole)});
  }
}

//   (n (g c) ...), ((g o) c ...) -> (n (g o) ...)      c: sum
// The transposed filter is ((g c) o ...).
Signature ConvSignature(bool transposed, const OpView& op) {
  const Shape& w = op.inputs[1].shape;
  const Channels channels(w, op.attrs.Int("groups"), transposed);
  Signature signature;
  DimFactors group;
  if (channels.groups > 1) group = {signature.AddFactor(channels.groups)};
  // A depthwise filter's channels are the groups alone.
  const auto within_group = [&](int64_t size, FactorKind kind) {
    if (size == 1 && !group.empty()) return DimFactors{};
    return DimFactors{signature.AddFactor(size, kind)};
  };
  const auto grouped = [&](DimFactors dim) {
    dim.insert(dim.begin(), group.begin(), group.end());
    return dim;
  };
  const DimFactors batch = {signature.AddFactor(op.inputs[0].shape[0])};
  const DimFactors in = within_group(channels.in, FactorKind::kSum);
  const DimFactors out = within_group(channels.out, FactorKind::kParallel);
  signature.operands = {
      {batch, grouped(in)},
      {grouped(transposed ? in : out), transposed ? out : in}};
  signature.results = {{batch, grouped(out)}};
  if (transposed) {
    AppendWhole(signature, op.inputs[0].shape, signature.operands[0]);
    AppendWhole(signature, op.outputs[0].shape, signature.results[0]);
  } else {
    AddWindowFactors(op, ReadSlidings(ImageOf(w), op.attrs), signature);
  }
  AppendWhole(signature, w, signature.operands[1]);
  signature.linear = {{Reduction::kSum, {0}}, {Reduction::kSum, {1}}};
  return signature;
}

void Localize(bool transposed, const OpView& whole, const ShardView& shard,
              ir::Attrs& attrs) {
  if (whole.attrs.Int("groups") > 1) {
    attrs.Set("groups", shard.factor_sizes[kGroupFactor]);
  }
  if (transposed) return;
  LocalizePads(whole, ReadSlidings(ImageOf(whole.inputs[1].shape), whole.attrs),
               shard, attrs);
}

// Applies one filter to one channel. A convolution reads the image and writes
// the window's positions; a transposed one does the opposite.
class Correlator {
 public:
  Correlator(const ir::Attrs& attrs, const Shape& x, const Shape& w,
             const Shape& result, bool transposed) {
    const std::vector<Sliding> slidings = ReadSlidings(ImageOf(w), attrs);
    runs_ = TapRuns(slidings, ImageOf(transposed ? x : result),
                    ImageOf(transposed ? result : x));
    (transposed ? write_step_ : read_step_) = slidings.back().stride;
    transposed_ = transposed;
  }

  template <typename T>
  void AddTo(double* sums, const T* channel, const T* filter) const {
    for (const TapRun& run : runs_) {
      const double weight = filter[run.tap];
      const T* from = channel + (transposed_ ? run.position : run.image);
      double* to = sums + (transposed_ ? run.image : run.position);
      for (int64_t i = 0; i < run.count; ++i) {
        to[i * write_step_] += weight * from[i * read_step_];
      }
    }
  }

 private:
  std::vector<TapRun> runs_;
  int64_t read_step_ = 1;
  int64_t write_step_ = 1;
  bool transposed_ = false;
};

template <typename T>
void Convolve(bool transposed, const ir::Attrs& attrs, Inputs inputs,
              Tensor& result) {
  const Tensor& x = inputs[0];
  const Tensor& w = inputs[1];
  const Channels channels(w.shape(), attrs.Int("groups"), transposed);
  const Correlator correlator(attrs, x.shape(), w.shape(), result.shape(),
                              transposed);
  const int64_t image_size = NumElements(ImageOf(x.shape()));
  const int64_t taps = NumElements(ImageOf(w.shape()));
  std::vector<double> sums(NumElements(ImageOf(result.shape())));
  T* next = result.data<T>();
  for (int64_t part = 0; part < x.shape()[0] * channels.groups; ++part) {
    const T* images = x.data<T>() + part * channels.in * image_size;
    const T* filters = w.data<T>() + part % channels.groups * channels.in *
                                         channels.out * taps;
    for (int64_t o = 0; o < channels.out; ++o) {
      std::ranges::fill(sums, 0);
      for (int64_t c = 0; c < channels.in; ++c) {
        const int64_t filter =
            transposed ? c * channels.out + o : o * channels.in + c;
        correlator.AddTo(sums.data(), images + c * image_size,
                         filters + filter * taps);
      }
      for (double sum : sums) *next++ = static_cast<T>(sum);
    }
  }
}

// The forward convolution's sizes, so that the pads leave something.
void TransposeExample(ExampleSource& source, WindowExample& example) {
  Shape shape = example.image;
  shape.insert(shape.begin(), {1, 1});
  example.image = *CountPositions({DataType::kFloat32, shape},
                                  ReadSlidings(example.window, example.attrs));
  Ints output_padding;
  for (int64_t stride : example.attrs.IntList("strides")) {
    output_padding.push_back(stride - 1 + source.Int(0, 1));
  }
  example.attrs.Set("output_padding", output_padding);
}

OpExample Example(bool transposed, ExampleSource& source) {
  WindowExample example = DrawWindow(source, true);
  if (transposed) TransposeExample(source, example);
  const int64_t groups = source.Pick({1, 1, 1, 2, 3, 4});
  const int64_t in = source.Size(groups == 1 ? 6 : 2);
  const int64_t out = source.Size(groups == 1 ? 6 : 2);
  Shape x = example.image;
  x.insert(x.begin(), {source.Size(3), groups * in});
  Shape w = example.window;
  w.insert(w.begin(),
           {groups * (transposed ? in : out), transposed ? out : in});
  example.attrs.Set("groups", groups);
  const DataType dtype = source.FloatType();
  return {{source.Data({dtype, x}), source.Data({dtype, w})}, example.attrs};
}

// `attrs` are a convolution's.
void AddFilterGradient(GradientContext& op, Term image, Term positions,
                       ir::Attrs attrs) {
  if (!op.Needs(1)) return;
  attrs.Set("window", ImageOf(op.input(1).shape()));
  op.Add(1, op.Emit("conv_weight_grad", {image, positions}, std::move(attrs)));
}

void ConvGradient(GradientContext& op) {
  const Term x = op.input(0);
  const Term w = op.input(1);
  if (op.Needs(0)) {
    // The end of the image that the last window does not reach.
    Ints rest = ImageOf(x.shape());
    const auto slidings = ReadSlidings(ImageOf(w.shape()), op.attrs());
    for (size_t dim = 0; dim < rest.size(); ++dim) {
      const Sliding& sliding = slidings[dim];
      rest[dim] += sliding.pad_before + sliding.pad_after - sliding.extent();
      rest[dim] %= sliding.stride;
    }
    ir::Attrs attrs = op.attrs();
    attrs.Set("output_padding", rest);
    op.Add(0, op.Emit("conv_transpose", {op.gradient(), w}, std::move(attrs)));
  }
  AddFilterGradient(op, x, op.gradient(), op.attrs());
}

void ConvTransposeGradient(GradientContext& op) {
  // Output padding of a stride or more would give the window another position.
  Term g = op.gradient();
  Ints after = op.attrs().IntList("pads_after");
  const Ints& added = op.attrs().IntList("output_padding");
  for (int64_t dim = 0; dim < std::ssize(added); ++dim) {
    const int64_t stride = op.attrs().IntList("strides")[dim];
    after[dim] -= added[dim] / stride * stride;
    if (after[dim] >= 0) continue;
    const int64_t axis = dim + kFirstImageDim;
    const int64_t kept = op.output().shape()[axis] + after[dim];
    if (kept <= 0) return;  // The pads cut off all that x gave.
    g = SliceTerm(g, axis, 0, kept);
    after[dim] = 0;
  }
  ir::Attrs attrs = {{"pads_after", after}};
  for (const char* name : {"strides", "dilations", "pads_before", "groups"}) {
    attrs.Set(name, *op.attrs().Find(name));
  }
  if (op.Needs(0)) op.Add(0, op.Emit("conv", {g, op.input(1)}, attrs));
  AddFilterGradient(op, g, op.input(0), attrs);
}

OpDef Define(const char* type, const char* summary, bool transposed) {
  OpDef def{.type = type, .summary = summary};
  def.properties = {
      .precision = Precision::kHalf,
      .sensitivity = transposed ? Sensitivity::kUnknown : Sensitivity::kSmooth};
  def.gradient = transposed ? ConvTransposeGradient : ConvGradient;
  def.infer = std::bind_front(Infer, transposed);
  def.signature = std::bind_front(ConvSignature, transposed);
  def.localize = std::bind_front(Localize, transposed);
  def.flops = [transposed](const OpView& op) {
    return MultiplyAddFlops(
        (transposed ? op.inputs : op.outputs)[0].num_elements(),
        NumElements(Sizes(op.inputs[1].shape).subspan(1)));
  };
  def.evaluate = FloatKernel(std::bind_front(Convolve<float>, transposed),
                             std::bind_front(Convolve<double>, transposed));
  def.example = std::bind_front(Example, transposed);
  return def;
}

Inferred InferWeightGrad(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {List("window"),
                                             List("strides"),
                                             List("dilations"),
                                             List("pads_before"),
                                             List("pads_after"),
                                             {"groups"}}));
  const TensorType& x = inputs[0];
  Shape w = attrs.IntList("window");
  REGATTA_RETURN_IF_ERROR(CheckSlidings(x, w, attrs));
  REGATTA_RETURN_IF_ERROR(CheckAxis(1, inputs[1]));
  const int64_t groups = attrs.Int("groups");
  const int64_t filters = inputs[1].shape[1];
  if (groups < 1 || x.shape[1] % groups != 0 || filters % groups != 0) {
    return Refuse("the channels do not fall into ", groups, " groups");
  }
  REGATTA_ASSIGN_OR_RETURN(Shape g, CountPositions(x, ReadSlidings(w, attrs)));
  g.insert(g.begin(), {x.shape[0], filters});
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("g", inputs[1], g));
  w.insert(w.begin(), {filters, x.shape[1] / groups});
  return OneResult(x.dtype, std::move(w));
}

// A transposed convolution's factors, from g and the filter to x, rearranged.
//   (n (g c) ...), (n (g o) ...) -> ((g o) c ...)      n: sum
Signature WeightGradSignature(const OpView& op) {
  const TensorType operands[] = {op.inputs[1], op.outputs[0]};
  Signature signature =
      ConvSignature(true, {operands, op.inputs.first(1), op.attrs});
  for (Factor& factor : signature.factors) {
    if (factor.kind == FactorKind::kSum) factor.kind = FactorKind::kParallel;
  }
  signature.factors[signature.operands[0][0][0]].kind = FactorKind::kSum;
  std::swap(signature.operands[1], signature.results[0]);
  std::swap(signature.operands[0], signature.operands[1]);
  return signature;
}

template <typename T>
void WeightGrad(const ir::Attrs& attrs, Inputs inputs, Tensor& result) {
  const Tensor& x = inputs[0];
  const Tensor& g = inputs[1];
  const Channels channels(result.shape(), attrs.Int("groups"), false);
  const Shape image = ImageOf(x.shape());
  const Shape positions = ImageOf(g.shape());
  const auto slidings = ReadSlidings(attrs.IntList("window"), attrs);
  const std::vector<TapRun> runs = TapRuns(slidings, positions, image);
  const int64_t step = slidings.back().stride;
  std::vector<double> sums(NumElements(attrs.IntList("window")));
  T* next = result.data<T>();
  for (int64_t filter = 0; filter < result.shape()[0] * channels.in; ++filter) {
    const int64_t o = filter / channels.in;
    const int64_t c = o / channels.out * channels.in + filter % channels.in;
    std::ranges::fill(sums, 0);
    for (int64_t n = 0; n < x.shape()[0]; ++n) {
      const T* read = x.data<T>() + (n * x.shape()[1] + c) * NumElements(image);
      const T* from =
          g.data<T>() + (n * g.shape()[1] + o) * NumElements(positions);
      for (const TapRun& run : runs) {
        for (int64_t i = 0; i < run.count; ++i) {
          sums[run.tap] +=
              double{read[run.image + i * step]} * from[run.position + i];
        }
      }
    }
    for (double sum : sums) *next++ = static_cast<T>(sum);
  }
}

OpExample WeightGradExample(ExampleSource& source) {
  OpExample example = Example(false, source);
  const TensorType w = example.inputs[1].type();
  const Inferred g = Infer(false, {example.inputs[0].type(), w}, example.attrs);
  example.inputs[1] = source.Data(g->front());
  example.attrs.Set("window", ImageOf(w.shape));
  return example;
}

OpDef WeightGradOp() {
  OpDef def{.type = "conv_weight_grad",
            .summary = "Gradient of a convolution's filter"};
  def.infer = InferWeightGrad;
  def.signature = WeightGradSignature;
  def.localize = std::bind_front(Localize, true);
  def.flops = [](const OpView& op) {
    return MultiplyAddFlops(op.inputs[1].num_elements(),
                            NumElements(Sizes(op.outputs[0].shape).subspan(1)));
  };
  def.evaluate = FloatKernel(WeightGrad<float>, WeightGrad<double>);
  def.example = WeightGradExample;
  return def;
}

}  // namespace

// Floats, laid out as batch, channels and 1 to 3 image dimensions. Lists have
// one entry for each image dimension. Padding may be wider than the window.
// With extent = (window - 1) * dilation + 1, conv and pool give
// (size + pad_before + pad_after - extent) / stride + 1 results, rounded down.
//
// conv(x, w; strides, dilations, pads_before, pads_after, groups)
//   x is [N, C, ...] and w is [O, C / groups, window...]. There is no bias.
// conv_transpose(x, w; strides, dilations, pads_before, pads_after,
//                [output_padding], groups)
//   w is [C, O / groups, window...]. An image dimension of the result is
//   (size - 1) * stride + extent - pad_before - pad_after + output_padding.
//
// conv_weight_grad(x, g; window, strides, dilations, pads_before, pads_after,
//                  groups) -> [O, C / groups, window...]
//   The gradient of conv's x is a conv_transpose, and the other way round.
std::vector<OpDef> ConvOps() {
  return {Define("conv", "Convolution, in groups", false),
          Define("conv_transpose", "Transposed convolution, in groups", true),
          WeightGradOp()};
}

}  // namespace regatta::ops
