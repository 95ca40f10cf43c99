#include <algorithm>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

// These translate Paddle's attributes for the core ops, which have the factors.

using ops::Signature;

constexpr int kFirstImageDim = 2;

// How a window moves over an image, in the core ops' terms.
struct Geometry {
  Shape x;  // Channels first.
  bool channels_last = false;
  Ints window;
  Ints strides;
  Ints dilations;
  Ints before;
  Ints after;

  int64_t image(size_t dim) const { return x[kFirstImageDim + dim]; }
  int64_t extent(size_t dim) const {
    return (window[dim] - 1) * dilations[dim] + 1;
  }
  ir::Attrs Attrs() const {
    return {
        {"strides", strides}, {"pads_before", before}, {"pads_after", after}};
  }
};

// One entry stands for all dimensions. The bound keeps products in range.
absl::StatusOr<Ints> PerDim(Ints list, std::string_view name, size_t count,
                            int64_t least) {
  constexpr int64_t kMost = int64_t{1} << 24;
  if (list.size() == 1) list = Ints(count, list[0]);
  if (list.size() == count && absl::c_all_of(list, [&](int64_t value) {
        return value >= least && value <= kMost;
      })) {
    return list;
  }
  return Refuse(name, " must be ", count, " integers from ", least, " to ",
                kMost);
}

absl::Status ReadPads(const ir::Attrs& attrs, Geometry& geometry) {
  const size_t count = geometry.window.size();
  const Ints& given = attrs.IntList("paddings");
  const bool has_both_sides = given.size() == 2 * count;
  REGATTA_ASSIGN_OR_RETURN(
      const Ints pads,
      PerDim(given, "'paddings'", has_both_sides ? 2 * count : count, 0));
  const std::string& algorithm = attrs.String("padding_algorithm");
  for (size_t dim = 0; dim < count; ++dim) {
    int64_t before = pads[has_both_sides ? 2 * dim : dim];
    int64_t after = pads[has_both_sides ? 2 * dim + 1 : dim];
    if (algorithm == "VALID") {
      before = after = 0;
    } else if (algorithm == "SAME") {
      const int64_t stride = geometry.strides[dim];
      const int64_t last = (geometry.image(dim) - 1) / stride * stride;
      const int64_t total = std::max<int64_t>(
          last + geometry.window[dim] - geometry.image(dim), 0);
      before = total / 2;
      after = total - before;
      geometry.dilations[dim] = 1;
    } else if (algorithm != "EXPLICIT") {
      return Refuse("'padding_algorithm' must be EXPLICIT, SAME or VALID");
    }
    geometry.before.push_back(before);
    geometry.after.push_back(after);
  }
  return absl::OkStatus();
}

// The op's name says how many dimensions the image has.
absl::StatusOr<Geometry> ImageOf(const OpCall& call) {
  const size_t count = call.name.find("3d") != std::string_view::npos ? 3 : 2;
  for (const Shape& shape : call.PresentInputs()) {
    if (shape.size() == kFirstImageDim + count) continue;
    return Refuse("its inputs must have rank ", kFirstImageDim + count,
                  ", not ", shape.size());
  }
  const std::string& format = call.attrs.String("data_format");
  Geometry geometry{.x = call.input(0), .window = Ints(count, 1)};
  geometry.channels_last = format == "NHWC" || format == "NDHWC";
  if (geometry.channels_last) {
    std::rotate(geometry.x.begin() + 1, geometry.x.end() - 1, geometry.x.end());
  } else if (format != "NCHW" && format != "NCDHW") {
    return Refuse("'data_format' must be NCHW, NHWC, NCDHW or NDHWC");
  }
  return geometry;
}

absl::Status ReadWindow(const ir::Attrs& attrs, const Ints& window,
                        const Ints& dilations, Geometry& geometry) {
  const size_t count = geometry.window.size();
  REGATTA_ASSIGN_OR_RETURN(geometry.window,
                           PerDim(window, "the window's sizes", count, 1));
  REGATTA_ASSIGN_OR_RETURN(geometry.strides, PerDim(attrs.IntList("strides"),
                                                    "'strides'", count, 1));
  REGATTA_ASSIGN_OR_RETURN(geometry.dilations,
                           PerDim(dilations, "'dilations'", count, 1));
  return ReadPads(attrs, geometry);
}

Signature InFormat(const Geometry& geometry, Signature signature) {
  if (!geometry.channels_last) return signature;
  for (auto* tensors : {&signature.operands, &signature.results}) {
    ops::TensorFactors& image = tensors->front();
    std::rotate(image.begin() + 1, image.begin() + 2, image.end());
  }
  return signature;
}

// 'output_size' is another way to say how far the result is extended.
absl::StatusOr<Ints> OutputPadding(const ir::Attrs& attrs,
                                   const Geometry& geometry) {
  const size_t count = geometry.window.size();
  if (attrs.IntList("output_size").empty()) {
    const Ints& given = attrs.IntList("output_padding");
    return PerDim(given.empty() ? Ints{0} : given, "'output_padding'", count,
                  0);
  }
  REGATTA_ASSIGN_OR_RETURN(Ints padding, PerDim(attrs.IntList("output_size"),
                                                "'output_size'", count, 1));
  for (size_t dim = 0; dim < count; ++dim) {
    const int64_t room = padding[dim] + geometry.before[dim] +
                         geometry.after[dim] - geometry.extent(dim);
    if (room < 0 || room / geometry.strides[dim] != geometry.image(dim) - 1) {
      return Refuse("'output_size' does not suit the input");
    }
    padding[dim] = room % geometry.strides[dim];
  }
  return padding;
}

Described Conv(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(Geometry geometry, ImageOf(call));
  const Shape& filter = call.input(1);
  REGATTA_RETURN_IF_ERROR(
      ReadWindow(call.attrs, {filter.begin() + kFirstImageDim, filter.end()},
                 call.attrs.IntList("dilations"), geometry));
  ir::Attrs attrs = geometry.Attrs();
  attrs.Set("dilations", geometry.dilations);
  attrs.Set("groups", call.name.starts_with("depthwise")
                          ? geometry.x[1]
                          : call.attrs.Int("groups"));
  const bool transposed = call.name.ends_with("transpose");
  if (transposed) {
    REGATTA_ASSIGN_OR_RETURN(const Ints padding,
                             OutputPadding(call.attrs, geometry));
    attrs.Set("output_padding", padding);
  }
  REGATTA_ASSIGN_OR_RETURN(const Signature signature,
                           CoreSignature(transposed ? "conv_transpose" : "conv",
                                         {geometry.x, filter}, attrs));
  return InFormat(geometry, signature);
}

// The windows differ in size, so the image stays whole.
Described AdaptivePool(const OpCall& call, Geometry geometry) {
  const Ints given = call.attrs.Bool("global_pooling")
                         ? Ints{1}
                         : call.attrs.IntList("kernel_size");
  REGATTA_ASSIGN_OR_RETURN(
      Shape result, PerDim(given, "'kernel_size'", geometry.window.size(), 1));
  result.insert(result.begin(), {geometry.x[0], geometry.x[1]});
  Ints image = AllAxes(call.rank());
  image.erase(image.begin(), image.begin() + kFirstImageDim);
  Signature signature = ops::WholeAlongSignature({geometry.x}, {result}, image);
  const bool is_average = call.attrs.String("pooling_type") == "avg";
  signature.linear = {{is_average ? Reduction::kSum : Reduction::kMax, {0}}};
  return InFormat(geometry, signature);
}

Described Pool(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(Geometry geometry, ImageOf(call));
  const std::string& mode = call.attrs.String("pooling_type");
  if (mode != "max" && mode != "avg") {
    return Refuse("'pooling_type' must be max or avg");
  }
  if (call.attrs.Bool("adaptive") || call.attrs.Bool("global_pooling")) {
    return AdaptivePool(call, geometry);
  }
  REGATTA_RETURN_IF_ERROR(
      ReadWindow(call.attrs, call.attrs.IntList("kernel_size"), {1}, geometry));
  if (call.attrs.Bool("ceil_mode")) {
    for (size_t dim = 0; dim < geometry.after.size(); ++dim) {
      geometry.after[dim] += geometry.strides[dim] - 1;
    }
  }
  ir::Attrs attrs = geometry.Attrs();
  attrs.Set("mode", mode);
  attrs.Set("window", geometry.window);
  REGATTA_ASSIGN_OR_RETURN(const Signature signature,
                           CoreSignature("pool", {geometry.x}, attrs));
  return InFormat(geometry, signature);
}

ir::Attrs WithSliding(ir::Attrs attrs) {
  attrs.Set("strides", Ints{1});
  attrs.Set("paddings", Ints{0});
  attrs.Set("padding_algorithm", "EXPLICIT");
  attrs.Set("data_format", "NCHW");
  return attrs;
}

}  // namespace

std::vector<RuleDef> ConvRules() {
  const ir::Attrs conv = WithSliding({{"dilations", Ints{1}}, {"groups", 1}});
  ir::Attrs transposed = conv;
  transposed.Set("output_padding", Ints{});
  transposed.Set("output_size", Ints{});
  return {
      {"conv2d conv3d depthwise_conv2d", "input filter", Conv, conv},
      {"conv2d_transpose conv3d_transpose", "input filter", Conv, transposed},
      {"pool2d pool3d", "x", Pool,
       WithSliding({{"kernel_size", Ints{}},
                    {"pooling_type", "max"},
                    {"ceil_mode", false},
                    {"global_pooling", false},
                    {"adaptive", false}}),
       "exclusive"},
  };
}

}  // namespace regatta::spmd
