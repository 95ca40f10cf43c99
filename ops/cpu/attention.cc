#include "ops/cpu/attention.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ops/cpu/avx2/rows.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/onednn/sgemm.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/request.h"
#include "ops/cpu/sizes.h"
#include "ops/cpu/view.h"

namespace regatta::cpu {
namespace {

// A block of scores should stay in the L2 cache, yet have enough queries to pay
// for reading the keys and values.
constexpr int64_t kBlockScores = 48 * 1024;
constexpr int64_t kLeastBlockQueries = 48;
constexpr int64_t kMultiplyAddsPerThread = 1 << 16;
constexpr int kFirstMaskOperand = 3;

struct Mask {
  MaskKind kind;
  View view;
  float fill;
};

class Attention : public Kernel {
 public:
  explicit Attention(const ir::Attrs& attrs)
      : q_(View::Read(attrs, "q")),
        k_(View::Read(attrs, "k")),
        v_(View::Read(attrs, "v")),
        out_(View::Read(attrs, "out")),
        scale_(static_cast<float>(attrs.Float("scale"))),
        threads_(ThreadCount()) {
    for (const int64_t kind : attrs.IntList("masks")) {
      const size_t i = masks_.size();
      masks_.push_back(
          {static_cast<MaskKind>(kind),
           View::Read(attrs, absl::StrCat("mask", i)),
           static_cast<float>(attrs.Float(absl::StrCat("fill", i)))});
    }
    block_queries_ = EvenPart(
        q_.rows(), std::max(kLeastBlockQueries, kBlockScores / keys()));
  }

  std::string name() const override { return "attention"; }
  int64_t flops() const override {
    return 2 * q_.batch_size() * q_.rows() * work_per_query();
  }
  int64_t scratch_bytes() const override {
    return FloatBytes(threads_ * block_size());
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    std::atomic<bool> ok = true;
    const int64_t queries = q_.rows();
    const auto attend = [&](int64_t begin, int64_t end) {
      float* scores =
          reinterpret_cast<float*>(scratch) + ThreadIndex() * block_size();
      while (begin < end) {
        const int64_t row = begin % queries;
        const int64_t count =
            std::min({block_queries_, queries - row, end - begin});
        if (!Attend(inputs, begin / queries, row, count, scores, outputs[0])) {
          ok = false;
        }
        begin += count;
      }
    };
    ParallelFor(q_.batch_size() * queries,
                kMultiplyAddsPerThread / work_per_query(), attend);
    if (!ok) return absl::ResourceExhaustedError("oneDNN's sgemm failed");
    return absl::OkStatus();
  }

 private:
  int64_t keys() const { return k_.columns(); }
  int64_t work_per_query() const {
    return keys() * (q_.columns() + v_.columns());
  }
  int64_t block_size() const {
    return RoundUp(block_queries_ * keys(), kFloatsPerCacheLine);
  }

  bool Attend(absl::Span<const Tensor> inputs, int64_t head, int64_t row,
              int64_t count, float* scores, Tensor& output) const {
    using onednn::MatrixOf;
    if (!onednn::Multiply(count, keys(), q_.columns(), scale_,
                          MatrixOf(q_, inputs[0].data<float>(), head, row),
                          MatrixOf(k_, inputs[1].data<float>(), head), scores,
                          keys())) {
      return false;
    }
    for (size_t i = 0; i < masks_.size(); ++i) {
      ApplyMask(masks_[i], inputs[kFirstMaskOperand + i], head, row, count,
                scores);
    }
    for (int64_t i = 0; i < count; ++i) {
      avx2::SoftmaxRow(scores + i * keys(), scores + i * keys(), keys());
    }
    return onednn::Multiply(count, v_.columns(), keys(), 1, {scores, keys()},
                            MatrixOf(v_, inputs[2].data<float>(), head),
                            output.data<float>() + out_.OffsetOfMatrix(head) +
                                row * out_.row_stride(),
                            out_.row_stride());
  }

  void ApplyMask(const Mask& mask, const Tensor& data, int64_t head,
                 int64_t row, int64_t count, float* scores) const {
    const View& view = mask.view;
    int64_t start = view.OffsetOfMatrix(head) + row * view.row_stride();
    for (int64_t i = 0; i < count; ++i) {
      if (mask.kind == MaskKind::kAdd) {
        avx2::AddToRow(data.data<float>() + start, view.column_stride(), scores,
                       keys());
      } else {
        avx2::FillRowWhere(data.data<bool>() + start, view.column_stride(),
                           mask.kind == MaskKind::kFillWhereTrue, mask.fill,
                           scores, keys());
      }
      start += view.row_stride();
      scores += keys();
    }
  }

  View q_;
  View k_;
  View v_;
  View out_;
  float scale_;
  int threads_;
  std::vector<Mask> masks_;
  int64_t block_queries_;
};

}  // namespace

std::unique_ptr<Kernel> MakeAttention(const KernelRequest& request) {
  return std::make_unique<Attention>(request.op.attrs);
}

}  // namespace regatta::cpu
