#include "ops/cpu/avx2/winograd.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/avx2/epilogue.h"
#include "ops/cpu/avx2/gemm.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/avx2/vector.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"

namespace regatta::cpu::avx2 {
namespace {

constexpr int kWindow = 3;
constexpr int kTile = 4;
constexpr int kSpan = kTile + kWindow - 1;
constexpr int kPoints = kSpan * kSpan;

// The polynomials are evaluated at 0, a, -a, b, -b and infinity. These round
// less than the usual 1 and 2, and their powers are still exact.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kA2 = kA * kA;
constexpr float kB2 = kB * kB;

// Below these, the transforms or reading the larger weights take the gain.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kLeastPixels = 150;

REGATTA_AVX2_INLINE void TransformInput(const Vector (&d)[kSpan],
                                        Vector (&out)[kSpan]) {
  const Vector product = Splat(kA2 * kB2);
  const Vector sum = Splat(-(kA2 + kB2));
  const Vector even_a = MulAdd(Splat(-kB2), d[2], d[4]);
  const Vector odd_a = MulAdd(Splat(-kB2), d[1], d[3]);
  const Vector even_b = MulAdd(Splat(-kA2), d[2], d[4]);
  const Vector odd_b = MulAdd(Splat(-kA2), d[1], d[3]);
  out[0] = MulAdd(product, d[0], MulAdd(sum, d[2], d[4]));
  out[1] = MulAdd(Splat(kA), odd_a, even_a);
  out[2] = _mm256_fnmadd_ps(Splat(kA), odd_a, even_a);
  out[3] = MulAdd(Splat(kB), odd_b, even_b);
  out[4] = _mm256_fnmadd_ps(Splat(kB), odd_b, even_b);
  out[5] = MulAdd(product, d[1], MulAdd(sum, d[3], d[5]));
}

REGATTA_AVX2_INLINE void TransformFilter(const Vector (&g)[kWindow],
                                         Vector (&out)[kSpan]) {
  const Vector even_a = MulAdd(Splat(kA2), g[2], g[0]);
  const Vector even_b = MulAdd(Splat(kB2), g[2], g[0]);
  const Vector norm_a = Splat(2 * kA2 * (kA2 - kB2));
  const Vector norm_b = Splat(2 * kB2 * (kB2 - kA2));
  out[0] = g[0] / Splat(kA2 * kB2);
  out[1] = MulAdd(Splat(kA), g[1], even_a) / norm_a;
  out[2] = MulAdd(Splat(-kA), g[1], even_a) / norm_a;
  out[3] = MulAdd(Splat(kB), g[1], even_b) / norm_b;
  out[4] = MulAdd(Splat(-kB), g[1], even_b) / norm_b;
  out[5] = g[2];
}

REGATTA_AVX2_INLINE void TransformOutput(const Vector (&m)[kSpan],
                                         Vector (&out)[kTile]) {
  const Vector even_a = m[1] + m[2];
  const Vector odd_a = m[1] - m[2];
  const Vector even_b = m[3] + m[4];
  const Vector odd_b = m[3] - m[4];
  out[0] = m[0] + even_a + even_b;
  out[1] = MulAdd(Splat(kA), odd_a, Splat(kB) * odd_b);
  out[2] = MulAdd(Splat(kA2), even_a, Splat(kB2) * even_b);
  out[3] = MulAdd(Splat(kA * kA2), odd_a, MulAdd(Splat(kB * kB2), odd_b, m[5]));
}

// Applies `kTransform` along both sides of a square of `count`-element vectors.
template <int kIn, int kOut,
          void (*kTransform)(const Vector (&)[kIn], Vector (&)[kOut])>
REGATTA_AVX2 void TransformSquare(const float* const* from, int64_t count,
                                  float* to, int64_t to_stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector half[kOut][kIn];
    Vector in[kIn];
    Vector out[kOut];
    for (int x = 0; x < kIn; ++x) {
#pragma GCC unroll 6
      for (int y = 0; y < kIn; ++y) in[y] = Load(from[y * kIn + x] + i);
      kTransform(in, out);
#pragma GCC unroll 6
      for (int y = 0; y < kOut; ++y) half[y][x] = out[y];
    }
    float* next = to + i;
    for (int y = 0; y < kOut; ++y) {
      kTransform(half[y], out);
#pragma GCC unroll 6
      for (int x = 0; x < kOut; ++x, next += to_stride) Store(next, out[x]);
    }
  }
}

void PackFilters(const ConvGeometry& conv, const Tensor& weight,
                 float* packed) {
  const int64_t panel_size = conv.channels * kPanelWidth;
  const auto pack = [&](int64_t begin, int64_t end) {
    std::vector<float> plain(conv.taps() * panel_size);
    for (int64_t panel = begin; panel < end; ++panel) {
      PackPanel(weight.bytes(), conv.FilterMatrix(), conv.taps(), panel,
                plain.data());
      const float* taps[kWindow * kWindow];
      for (int i = 0; i < conv.taps(); ++i) taps[i] = &plain[i * panel_size];
      TransformSquare<kWindow, kSpan, TransformFilter>(
          taps, panel_size, packed + panel * panel_size,
          PackedElements(conv.channels, conv.filters));
    }
  };
  ParallelFor(CeilDiv(conv.filters, kPanelWidth), 1, pack);
}

// Takes the tiles a chunk at a time: transforms their inputs, multiplies at
// each of the 36 points, and transforms the products back.
class WinogradConv : public Kernel {
 public:
  WinogradConv(const ConvGeometry& conv, const Epilogue& epilogue)
      : conv_(conv),
        epilogue_(epilogue),
        tiles_y_(CeilDiv(conv.y.output, kTile)),
        tiles_x_(CeilDiv(conv.x.output, kTile)),
        tiles_(conv.batch * tiles_y_ * tiles_x_),
        threads_(ThreadCount()),
        zeros_(conv.channels) {
    // Weights that outgrow the cache are worth reading for more tiles at once.
    const int64_t limit = conv.channels * conv.filters <= 64 * 64 ? 12 : 66;
    threads_share_chunks_ = 2 * tiles_ < limit * threads_;
    chunk_ =
        EvenPart(threads_share_chunks_ ? tiles_ : CeilDiv(tiles_, threads_),
                 threads_share_chunks_ ? tiles_ : limit);
    // The extra line keeps the points from sharing a cache set.
    inputs_stride_ = RoundUp(chunk_ * conv.channels, 2 * kFloatsPerCacheLine) +
                     kFloatsPerCacheLine;
    products_stride_ = RoundUp(chunk_ * conv.filters, 2 * kFloatsPerCacheLine) +
                       kFloatsPerCacheLine;
  }

  std::string name() const override { return "avx2:winograd"; }
  int64_t flops() const override { return conv_.flops(); }
  int64_t scratch_bytes() const override {
    return FloatBytes(threads_ * tile_size() +
                      (threads_share_chunks_ ? 1 : threads_) * chunk_size());
  }
  bool CanOverwrite(int input) const override {
    return epilogue_.IsResidual(input);
  }
  std::optional<Packing> PackingOf(int input) const override {
    if (input != 1) return std::nullopt;
    return Packing{
        "winograd",
        FloatBytes(kPoints * PackedElements(conv_.channels, conv_.filters)),
        [conv = conv_](const Tensor& weight, std::byte* packed) {
          PackFilters(conv, weight, reinterpret_cast<float*>(packed));
          return absl::OkStatus();
        }};
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    const Buffers buffers = {inputs[0].data<float>(), inputs[1].data<float>(),
                             outputs[0].data<float>(),
                             epilogue_.Operands(inputs),
                             reinterpret_cast<float*>(scratch)};
    float* chunks = buffers.tiles + threads_ * tile_size();
    if (threads_share_chunks_) {
      RunChunk(buffers, 0, tiles_, chunks);
      return absl::OkStatus();
    }
    ParallelFor(tiles_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += chunk_) {
        RunChunk(buffers, first, std::min(chunk_, end - first),
                 chunks + ThreadIndex() * chunk_size());
      }
    });
    return absl::OkStatus();
  }

 private:
  struct Buffers {
    const float* image;
    const float* weights;
    float* result;
    EpilogueOperands epilogue;
    float* tiles;  // One tile of results for each thread.
  };

  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  int64_t tile_size() const { return kTile * kTile * conv_.filters; }
  int64_t chunk_size() const {
    return kPoints * (inputs_stride_ + products_stride_);
  }
  Corner CornerOf(int64_t tile) const {
    return {tile / tiles_x_ / tiles_y_, tile / tiles_x_ % tiles_y_ * kTile,
            tile % tiles_x_ * kTile};
  }

  void ForEach(int64_t count, absl::FunctionRef<void(int64_t)> body) const {
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    };
    if (threads_share_chunks_) {
      ParallelFor(count, 1, run);
    } else {
      run(0, count);
    }
  }

  void RunChunk(const Buffers& buffers, int64_t first, int64_t count,
                float* inputs) const {
    float* products = inputs + kPoints * inputs_stride_;
    ForEach(count, [&](int64_t i) {
      ReadTile(buffers.image, CornerOf(first + i), inputs + i * conv_.channels);
    });
    ForEach(kPoints, [&](int64_t point) {
      gemm_.Run(
          {.left = inputs + point * inputs_stride_,
           .packed = buffers.weights +
                     point * PackedElements(conv_.channels, conv_.filters),
           .result = products + point * products_stride_,
           .more_weights_follow = true},
          {0, count, 0, conv_.filters});
    });
    ForEach(count, [&](int64_t i) {
      WriteTile(products + i * conv_.filters, CornerOf(first + i), buffers);
    });
  }

  void ReadTile(const float* image, const Corner& corner, float* to) const {
    const float* pixels[kPoints];
    for (int i = 0; i < kSpan; ++i) {
      const int64_t y = corner.y + i - conv_.y.pad;
      const int64_t line = (corner.image * conv_.y.input + y) * conv_.x.input;
      for (int j = 0; j < kSpan; ++j) {
        const int64_t x = corner.x + j - conv_.x.pad;
        const bool inside =
            y >= 0 && y < conv_.y.input && x >= 0 && x < conv_.x.input;
        pixels[i * kSpan + j] =
            inside ? image + (line + x) * conv_.channels : zeros_.data();
      }
    }
    TransformSquare<kSpan, kSpan, TransformInput>(pixels, conv_.channels, to,
                                                  inputs_stride_);
  }

  void WriteTile(const float* products, const Corner& corner,
                 const Buffers& buffers) const {
    const float* points[kPoints];
    for (int i = 0; i < kPoints; ++i) {
      points[i] = products + i * products_stride_;
    }
    const int64_t filters = conv_.filters;
    float* tile = buffers.tiles + ThreadIndex() * tile_size();
    TransformSquare<kSpan, kTile, TransformOutput>(points, filters, tile,
                                                   filters);
    const int64_t height = std::min<int64_t>(kTile, conv_.y.output - corner.y);
    const int64_t width = std::min<int64_t>(kTile, conv_.x.output - corner.x);
    for (int64_t i = 0; i < height; ++i) {
      const int64_t line = corner.image * conv_.y.output + corner.y + i;
      ApplyEpilogue(epilogue_.activation, buffers.epilogue,
                    tile + i * kTile * filters, filters,
                    {line * conv_.x.output + corner.x, width, 0, filters},
                    buffers.result, filters);
    }
  }

  ConvGeometry conv_;
  Epilogue epilogue_;
  int64_t tiles_y_;
  int64_t tiles_x_;
  int64_t tiles_;
  int threads_;
  std::vector<float> zeros_;
  Gemm gemm_{{.pixels = tiles_, .pixel_stride = conv_.channels},
             {{0, conv_.channels}},
             conv_.filters,
             {}};
  bool threads_share_chunks_;
  int64_t chunk_;
  int64_t inputs_stride_;
  int64_t products_stride_;
};

bool Suits(const ConvAxis& axis) {
  return axis.window == kWindow && axis.stride == 1 && axis.dilation == 1 &&
         axis.output >= kTile - 1;
}

bool Suits(int64_t channels) {
  return channels >= kLeastChannels && channels % kLanes == 0;
}

}  // namespace

std::unique_ptr<Kernel> MakeWinogradConv(const ConvGeometry& conv,
                                         const Epilogue& epilogue) {
  if (!Suits(conv.y) || !Suits(conv.x) || !Suits(conv.channels) ||
      !Suits(conv.filters) || conv.pixels() < kLeastPixels) {
    return nullptr;
  }
  return std::make_unique<WinogradConv>(conv, epilogue);
}

}  // namespace regatta::cpu::avx2
