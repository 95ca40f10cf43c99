#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ops/cpu/avx2/gemm.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/avx2/rows.h"
#include "ops/cpu/factories.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/onednn/sgemm.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/request.h"
#include "ops/cpu/sizes.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

namespace regatta::cpu {
namespace {

// A block of scores should stay in the L2 cache, yet have enough queries to pay
// for reading the keys and values.
constexpr int64_t kBlockScores = 48 * 1024;
constexpr int64_t kLeastBlockQueries = 48;
constexpr int64_t kMultiplyAddsPerThread = 1 << 16;
constexpr int kFirstMaskOperand = 3;

struct Mask {
  fused::MaskKind kind;
  fused::View view;
  float fill;
};

// One thread's turn at some of one head's queries.
struct Turn {
  absl::Span<const Tensor> inputs;
  int64_t head = 0;
  int64_t row = 0;
  int64_t rows = 0;
  float* scores = nullptr;
  float* packed = nullptr;

  int64_t StartIn(const fused::View& view) const {
    return view.OffsetOfMatrix(head) + row * view.row_stride();
  }
};

// Subclasses do the two products.
class Attention : public Kernel {
 public:
  explicit Attention(const ir::Attrs& attrs)
      : q_(fused::View::Read(attrs, "q")),
        k_(fused::View::Read(attrs, "k")),
        v_(fused::View::Read(attrs, "v")),
        out_(fused::View::Read(attrs, "out")),
        scale_(static_cast<float>(attrs.Float("scale"))),
        threads_(ThreadCount()) {
    for (const int64_t kind : attrs.IntList("masks")) {
      const size_t i = masks_.size();
      masks_.push_back(
          {static_cast<fused::MaskKind>(kind),
           fused::View::Read(attrs, absl::StrCat("mask", i)),
           static_cast<float>(attrs.Float(absl::StrCat("fill", i)))});
    }
    block_queries_ = EvenPart(
        q_.rows(), std::max(kLeastBlockQueries, kBlockScores / keys()));
  }

  int64_t flops() const override {
    return 2 * q_.batch_size() * q_.rows() * work_per_query();
  }
  int64_t scratch_bytes() const override {
    return FloatBytes(threads_ * (block_size() + packed_size()));
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    std::atomic<bool> ok = true;
    const int64_t queries = q_.rows();
    const auto attend = [&](int64_t begin, int64_t end) {
      Turn turn{.inputs = inputs};
      turn.scores = reinterpret_cast<float*>(scratch) +
                    ThreadIndex() * (block_size() + packed_size());
      turn.packed = turn.scores + block_size();
      for (; begin < end; begin += turn.rows) {
        turn.head = begin / queries;
        turn.row = begin % queries;
        const bool is_new_head = turn.rows == 0 || turn.row == 0;
        turn.rows = std::min({block_queries_, queries - turn.row, end - begin});
        if (is_new_head) Pack(turn);
        if (!Attend(turn, outputs[0])) ok = false;
      }
    };
    ParallelFor(q_.batch_size() * queries,
                kMultiplyAddsPerThread / work_per_query(), attend);
    if (!ok) return absl::ResourceExhaustedError("oneDNN's sgemm failed");
    return absl::OkStatus();
  }

 protected:
  virtual int64_t packed_size() const { return 0; }
  virtual void Pack(const Turn& /*turn*/) const {}
  virtual bool Score(const Turn& turn) const = 0;
  virtual bool Weigh(const Turn& turn, float* result) const = 0;

  int64_t keys() const { return k_.columns(); }

  fused::View q_;
  fused::View k_;
  fused::View v_;
  fused::View out_;
  float scale_;

 private:
  int64_t work_per_query() const {
    return keys() * (q_.columns() + v_.columns());
  }
  int64_t block_size() const {
    return RoundUp(block_queries_ * keys(), kFloatsPerCacheLine);
  }

  bool Attend(const Turn& turn, Tensor& output) const {
    if (!Score(turn)) return false;
    for (size_t i = 0; i < masks_.size(); ++i) {
      ApplyMask(masks_[i], turn.inputs[kFirstMaskOperand + i], turn);
    }
    for (int64_t i = 0; i < turn.rows; ++i) {
      float* row = turn.scores + i * keys();
      avx2::SoftmaxRow(row, row, keys());
    }
    return Weigh(turn, output.data<float>() + turn.StartIn(out_));
  }

  void ApplyMask(const Mask& mask, const Tensor& data, const Turn& turn) const {
    const fused::View& view = mask.view;
    int64_t start = turn.StartIn(view);
    for (int64_t i = 0; i < turn.rows; ++i, start += view.row_stride()) {
      float* row = turn.scores + i * keys();
      if (mask.kind == fused::MaskKind::kAdd) {
        avx2::AddToRow(data.data<float>() + start, view.column_stride(), row,
                       keys());
      } else {
        avx2::FillRowWhere(data.data<bool>() + start, view.column_stride(),
                           mask.kind == fused::MaskKind::kFillWhereTrue,
                           mask.fill, row, keys());
      }
    }
  }

  int threads_;
  std::vector<Mask> masks_;
  int64_t block_queries_;
};

class SgemmAttention : public Attention {
 public:
  using Attention::Attention;
  std::string name() const override { return "onednn:attention"; }

 private:
  bool Score(const Turn& turn) const override {
    return onednn::Multiply(
        turn.rows, keys(), q_.columns(), scale_,
        onednn::MatrixOf(q_, turn.inputs[0].data<float>(), turn.head, turn.row),
        onednn::MatrixOf(k_, turn.inputs[1].data<float>(), turn.head),
        turn.scores, keys());
  }
  bool Weigh(const Turn& turn, float* result) const override {
    return onednn::Multiply(
        turn.rows, v_.columns(), keys(), 1, {turn.scores, keys()},
        onednn::MatrixOf(v_, turn.inputs[2].data<float>(), turn.head), result,
        out_.row_stride());
  }
};

// Packs each head's keys and values once. The queries are row-major.
class PackedAttention : public Attention {
 public:
  using Attention::Attention;
  std::string name() const override { return "avx2:attention"; }

 private:
  int64_t keys_size() const { return avx2::PackedElements(k_.rows(), keys()); }
  int64_t packed_size() const override {
    return keys_size() + avx2::PackedElements(keys(), v_.columns());
  }

  static void PackMatrix(const fused::View& view, const Tensor& data,
                         int64_t head, float* to) {
    avx2::PackPanels(
        data.data<float>() + view.OffsetOfMatrix(head) - view.offset, view, to);
  }

  void Pack(const Turn& turn) const override {
    PackMatrix(k_, turn.inputs[1], turn.head, turn.packed);
    PackMatrix(v_, turn.inputs[2], turn.head, turn.packed + keys_size());
  }

  bool Score(const Turn& turn) const override {
    scoring_.Run({turn.inputs[0].data<float>() + turn.StartIn(q_), turn.packed,
                  turn.scores},
                 {0, turn.rows, 0, keys()});
    return true;
  }
  bool Weigh(const Turn& turn, float* result) const override {
    weighing_.Run({.left = turn.scores,
                   .packed = turn.packed + keys_size(),
                   .result = result,
                   .result_stride = out_.row_stride()},
                  {0, turn.rows, 0, v_.columns()});
    return true;
  }

  // A clamp without bounds only scales.
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  avx2::Gemm scoring_{
      {.pixels = q_.rows(), .pixel_stride = q_.row_stride()},
      {{0, q_.columns()}},
      keys(),
      {fused::Activation::Kind::kClamp, scale_, 0, -kInfinity, kInfinity}};
  avx2::Gemm weighing_{{.pixels = q_.rows(), .pixel_stride = keys()},
                       {{0, keys()}},
                       v_.columns(),
                       {}};
};

}  // namespace

std::unique_ptr<Kernel> MakeAttention(const KernelRequest& request) {
  const ir::Attrs& attrs = request.op.attrs;
  if (request.kernels == KernelSet::kAvx2 &&
      fused::View::Read(attrs, "q").IsRowMajor()) {
    return std::make_unique<PackedAttention>(attrs);
  }
  return std::make_unique<SgemmAttention>(attrs);
}

}  // namespace regatta::cpu
