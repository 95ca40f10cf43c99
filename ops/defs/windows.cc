#include "ops/defs/windows.h"

#include <algorithm>
#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/checks.h"
#include "ops/defs/example.h"

namespace regatta::ops {
namespace {

// Rounds up, and gives 0 for anything negative.
int64_t StepsToReach(int64_t distance, int64_t step) {
  return distance <= 0 ? 0 : (distance + step - 1) / step;
}

// The runs of a single dimension.
std::vector<TapRun> RunsAlong(const Sliding& sliding, int64_t positions,
                              int64_t size) {
  const int64_t last_start = (positions - 1) * sliding.stride;
  const int64_t first_tap =
      StepsToReach(sliding.pad_before - last_start, sliding.dilation);
  const int64_t end_tap = std::min(
      sliding.taps, StepsToReach(sliding.pad_before + size, sliding.dilation));
  std::vector<TapRun> runs;
  for (int64_t tap = first_tap; tap < end_tap; ++tap) {
    const int64_t shift = tap * sliding.dilation - sliding.pad_before;
    const int64_t begin = StepsToReach(-shift, sliding.stride);
    const int64_t end =
        std::min(positions, StepsToReach(size - shift, sliding.stride));
    if (begin < end) {
      runs.push_back({tap, begin, begin * sliding.stride + shift, end - begin});
    }
  }
  return runs;
}

}  // namespace

Shape ImageOf(const Shape& shape) {
  return {shape.begin() + kFirstImageDim, shape.end()};
}

absl::Status CheckSlidings(const TensorType& x, const Shape& window,
                           const ir::Attrs& attrs) {
  const int dims = x.rank() - kFirstImageDim;
  if (dims < 1 || dims > 3) {
    return Refuse(x.ToString(),
                  " must have a batch, channels and 1 to 3 image dimensions");
  }
  if (std::ssize(window) != dims || std::ranges::min(window) < 1) {
    return Refuse("a window of ", ShapeToString(window), " does not suit ",
                  x.ToString());
  }
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "strides", dims, 1));
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "pads_before", dims, 0));
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "pads_after", dims, 0));
  if (attrs.Has("dilations")) {
    REGATTA_RETURN_IF_ERROR(CheckList(attrs, "dilations", dims, 1));
  }
  for (const Sliding& sliding : ReadSlidings(window, attrs)) {
    if (sliding.taps > kMaxElements / sliding.dilation) {
      return Refuse("the window is wider than the limit of 2^48");
    }
  }
  return CheckShape(window);
}

std::vector<Sliding> ReadSlidings(const Shape& window, const ir::Attrs& attrs) {
  const Ints& dilations = attrs.IntList("dilations");
  std::vector<Sliding> slidings;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    slidings.push_back({window[dim], attrs.IntList("strides")[dim],
                        dilations.empty() ? 1 : dilations[dim],
                        attrs.IntList("pads_before")[dim],
                        attrs.IntList("pads_after")[dim]});
  }
  return slidings;
}

absl::StatusOr<Shape> CountPositions(const TensorType& x,
                                     const std::vector<Sliding>& slidings) {
  Shape positions = ImageOf(x.shape);
  for (size_t dim = 0; dim < positions.size(); ++dim) {
    const Sliding& sliding = slidings[dim];
    const int64_t padded =
        positions[dim] + sliding.pad_before + sliding.pad_after;
    if (padded < sliding.extent()) {
      return Refuse("a window of ", sliding.extent(),
                    " is wider than dimension ", dim + kFirstImageDim, " of ",
                    x.ToString(), ", padded to ", padded);
    }
    positions[dim] = (padded - sliding.extent()) / sliding.stride + 1;
  }
  return positions;
}

std::vector<TapRun> TapRuns(const std::vector<Sliding>& slidings,
                            const Shape& positions, const Shape& image) {
  std::vector<TapRun> runs = {{.count = 1}};
  for (size_t dim = 0; dim < slidings.size(); ++dim) {
    const std::vector<TapRun> along =
        RunsAlong(slidings[dim], positions[dim], image[dim]);
    const int64_t outer_stride = dim == 0 ? 0 : slidings[dim - 1].stride;
    std::vector<TapRun> extended;
    for (const TapRun& outer : runs) {
      for (int64_t i = 0; i < outer.count; ++i) {
        for (const TapRun& run : along) {
          extended.push_back(
              {outer.tap * slidings[dim].taps + run.tap,
               (outer.position + i) * positions[dim] + run.position,
               (outer.image + i * outer_stride) * image[dim] + run.image,
               run.count});
        }
      }
    }
    runs = std::move(extended);
  }
  return runs;
}

void AddWindowFactors(const OpView& op, const std::vector<Sliding>& slidings,
                      Signature& signature) {
  int dim = kFirstImageDim;
  for (const Sliding& sliding : slidings) {
    const int factor = signature.AddFactor(op.outputs[0].shape[dim]);
    signature.factors[factor].contiguous = true;
    signature.factors[factor].window = {op.inputs[0].shape[dim],
                                        sliding.extent(), sliding.stride,
                                        sliding.pad_before};
    signature.operands[0].push_back({factor});
    signature.results[0].push_back({factor});
    ++dim;
  }
}

void LocalizePads(const OpView& whole, const std::vector<Sliding>& slidings,
                  const ShardView& shard, ir::Attrs& attrs) {
  Ints before = whole.attrs.IntList("pads_before");
  Ints after = whole.attrs.IntList("pads_after");
  for (size_t index = 0; index < slidings.size(); ++index) {
    const Sliding& sliding = slidings[index];
    const size_t dim = index + kFirstImageDim;
    const int64_t size = shard.inputs[0].shape[dim];
    const int64_t positions = shard.outputs[0].shape[dim];
    if (size == whole.inputs[0].shape[dim] &&
        positions == whole.outputs[0].shape[dim]) {
      continue;
    }
    const int64_t first_read =
        shard.output_offsets[0][dim] * sliding.stride - sliding.pad_before;
    const int64_t span = (positions - 1) * sliding.stride + sliding.extent();
    // An empty shard has no offset: all that its windows see is padding.
    before[index] = size == 0 ? 0 : shard.input_offsets[0][dim] - first_read;
    after[index] = std::max<int64_t>(span - before[index] - size, 0);
  }
  attrs.Set("pads_before", std::move(before));
  attrs.Set("pads_after", std::move(after));
}

WindowExample DrawWindow(ExampleSource& source, bool dilated) {
  const int dims = source.Pick({1, 1, 2, 2, 3});
  WindowExample example{.image = source.RandomShape(dims, dims, 36)};
  const int64_t most = dims == 3 ? 2 : 3;
  Ints strides, dilations, before, after;
  for (int64_t size : example.image) {
    Sliding sliding{source.Int(1, most), source.Pick({1, 1, 2, 3}),
                    dilated && source.OneIn(3) ? 2 : 1, source.Int(0, most - 1),
                    source.Int(0, most - 1)};
    sliding.pad_after = std::max(sliding.pad_after,
                                 sliding.extent() - size - sliding.pad_before);
    example.window.push_back(sliding.taps);
    strides.push_back(sliding.stride);
    dilations.push_back(sliding.dilation);
    before.push_back(sliding.pad_before);
    after.push_back(sliding.pad_after);
  }
  example.attrs = {
      {"strides", strides}, {"pads_before", before}, {"pads_after", after}};
  if (dilated) example.attrs.Set("dilations", dilations);
  return example;
}

}  // namespace regatta::ops
