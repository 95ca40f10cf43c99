#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/attention/buffers.h"
#include "ops/cpu/attention/passes.h"
#include "ops/cpu/attention/problem.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"

// A task takes a row of q, with all its heads, through a chunk of keys. It so
// reads memory in order and only once, and even one query has work for many
// threads. The chunks' results are merged by their largest scores.

namespace regatta::cpu::attention {
namespace {

constexpr float kNoScore = -std::numeric_limits<float>::infinity();
constexpr int64_t kMaxChunkKeys = 128;
constexpr int64_t kChunkElements = 128 * 1024;
constexpr int64_t kGroupsAhead = 2;

// One head's softmax over a chunk.
struct ChunkSoftmax {
  float largest;
  float sum;
};

class DecodingWorker {
 public:
  DecodingWorker(const Routines& routines, const ops::AttentionSizes& sizes,
                 Scratch& scratch)
      : routines_(routines),
        sizes_(sizes),
        queries_(scratch.Take(sizes.heads * Padded(sizes.depth))),
        scores_(scratch.Take(sizes.heads * kStride)),
        copies_(scratch.Take(KeyGroup::kSize * sizes.key_heads *
                             Padded(std::max(sizes.depth, sizes.value_depth)))),
        offsets_(scratch.Take<int64_t>(KeyGroup::kSize * sizes.heads)) {}

  // `softmax` and `sums` have an entry and a padded row for each head.
  void Attend(const Problem& problem, const QuerySet& set, KeyRange range,
              ChunkSoftmax* softmax, float* sums) {
    count_ = 0;
    for (int64_t key = range.begin; key < range.end; ++key) {
      const SeenBy seen = problem.Classify(set, key);
      if (seen == SeenBy::kNone) continue;
      is_seen_by_all_[count_] = seen == SeenBy::kAll;
      indices_[count_++] = key;
    }
    const ops::AttentionOperands<Tensor>& in = problem.operands();
    for (int64_t head = 0; head < sizes_.heads; ++head) {
      offsets_[head] = set.queries[head].index * sizes_.depth;
    }
    routines_.load_rows(
        {in.q->dtype(), in.q->bytes(), offsets_, sizes_.heads, sizes_.depth},
        problem.scale(), queries_, Padded(sizes_.depth));
    ForEachGroup(*in.k, set.batch, [&](const KeyGroup& keys, int64_t first) {
      routines_.score_group(keys, queries_, scores_ + first, kStride);
    });
    ApplyMasks(problem, set);
    for (int64_t head = 0; head < sizes_.heads; ++head) {
      float* const row = scores_ + head * kStride;
      std::fill(row + count_, row + Padded(count_), kNoScore);
      softmax[head].sum = routines_.exponentiate_row(row, Padded(count_),
                                                     softmax[head].largest);
    }
    std::fill_n(sums, sizes_.heads * Padded(sizes_.value_depth), 0.0F);
    ForEachGroup(*in.v, set.batch, [&](const KeyGroup& values, int64_t first) {
      routines_.weigh_group(values, scores_ + first, kStride, sums);
    });
  }

 private:
  static constexpr int64_t kStride = kMaxChunkKeys + kFloatsPerCacheLine;

  int64_t Padded(int64_t count) const {
    return RoundUp(count, routines_.lanes);
  }

  void ApplyMasks(const Problem& problem, const QuerySet& set) {
    for (int64_t i = 0; i < count_; ++i) {
      if (is_seen_by_all_[i] && !problem.has_bias()) continue;
      float* score = scores_ + i;
      for (const Query& query : set.queries) {
        const float bias =
            problem.has_bias() ? problem.BiasAt(query, indices_[i]) : 0;
        const bool is_seen =
            bias != kNoScore &&
            (is_seen_by_all_[i] || problem.Sees(set.batch, query, indices_[i]));
        *score = is_seen ? *score + bias : kNoScore;
        score += kStride;
      }
    }
  }

  // The last key is repeated to fill the last group.
  void ForEachGroup(const Tensor& tensor, int64_t batch,
                    absl::FunctionRef<void(const KeyGroup&, int64_t)> visit) {
    const int64_t depth = tensor.shape()[3];
    const int64_t heads = sizes_.key_heads;
    KeyGroup group{
        .key_heads = heads, .group = sizes_.group(), .depth = Padded(depth)};
    const bool is_direct =
        tensor.dtype() == DataType::kFloat32 && group.depth == depth;
    if (is_direct) {
      group.ahead = FloatBytes(kGroupsAhead * KeyGroup::kSize * heads * depth);
    }
    for (int64_t first = 0; first < count_; first += KeyGroup::kSize) {
      for (int64_t i = 0; i < KeyGroup::kSize; ++i) {
        const int64_t key = indices_[std::min(first + i, count_ - 1)];
        const int64_t start = (batch * sizes_.keys + key) * heads * depth;
        if (is_direct) {
          group.rows[i] = tensor.data<float>() + start;
          continue;
        }
        group.rows[i] = copies_ + i * heads * group.depth;
        for (int64_t head = 0; head < heads; ++head) {
          offsets_[i * heads + head] = start + head * depth;
        }
      }
      if (!is_direct) {
        routines_.load_rows({tensor.dtype(), tensor.bytes(), offsets_,
                             KeyGroup::kSize * heads, depth},
                            1, copies_, group.depth);
      }
      visit(group, first);
    }
  }

  const Routines& routines_;
  const ops::AttentionSizes sizes_;
  float* queries_;
  float* scores_;
  float* copies_;  // Of a group that has halves or needs padding.
  int64_t* offsets_;

  // The keys of the chunk that some head sees.
  int64_t count_ = 0;
  std::array<int64_t, kMaxChunkKeys> indices_ = {};
  std::array<bool, kMaxChunkKeys> is_seen_by_all_ = {};
};

class DecodingPass : public Pass {
 public:
  DecodingPass(const KernelRequest& request, const Routines& routines)
      : Pass("attention_decoding", request, routines),
        threads_(ThreadCount()),
        rows_(sizes_.batch * sizes_.queries),
        chunk_keys_(
            std::clamp<int64_t>(
                kChunkElements / kMaxLanes /
                    (sizes_.key_heads * (sizes_.depth + sizes_.value_depth)),
                1, kMaxChunkKeys / kMaxLanes) *
            kMaxLanes),
        stride_(RoundUp(sizes_.value_depth, routines.lanes)),
        max_results_(rows_ * CeilDiv(sizes_.keys, chunk_keys_) * sizes_.heads) {
    Scratch scratch;
    const DecodingWorker measured(routines_, sizes_, scratch);
    thread_bytes_ = scratch.bytes();
  }

  int64_t scratch_bytes() const override {
    Scratch scratch;
    TakeResults(scratch);
    return threads_ * thread_bytes_ + scratch.bytes();
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* memory) override {
    const Problem problem(attrs_, inputs);
    const int64_t heads = sizes_.heads;
    std::vector<Query> queries(rows_ * heads);
    std::vector<QuerySet> sets;
    std::vector<Chunk> chunks;
    std::vector<int64_t> starts = {0};  // Each row's first chunk.
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t batch = row / sizes_.queries;
      const auto own = absl::MakeSpan(queries).subspan(row * heads, heads);
      for (int64_t head = 0; head < heads; ++head) {
        own[head] = problem.QueryAt(batch, row % sizes_.queries, head);
      }
      sets.push_back(MakeQuerySet(batch, own));
      const auto [begin, end] = problem.RangeOf(sets.back());
      for (int64_t key = begin; key < end; key += chunk_keys_) {
        chunks.push_back({row, {key, std::min(key + chunk_keys_, end)}});
      }
      starts.push_back(std::ssize(chunks));
    }

    Scratch shared(memory + threads_ * thread_bytes_);
    const Results results = TakeResults(shared);
    ParallelFor(std::ssize(chunks), 1, [&](int64_t begin, int64_t end) {
      Scratch scratch(memory + ThreadIndex() * thread_bytes_);
      DecodingWorker worker(routines_, sizes_, scratch);
      for (int64_t i = begin; i < end; ++i) {
        worker.Attend(problem, sets[chunks[i].row], chunks[i].keys,
                      results.softmax + i * heads,
                      results.sums + i * heads * stride_);
      }
    });
    std::vector<float> total(stride_);
    for (int64_t index = 0; index < rows_ * heads; ++index) {
      const int64_t row = index / heads;
      const ChunkSoftmax merged =
          Merge(results, starts[row] * heads + index % heads,
                starts[row + 1] * heads, total);
      StoreLogSumExp(merged.largest, merged.sum, outputs, index);
      StoreRow(total.data(), sizes_.value_depth,
               merged.sum == 0 ? 0 : 1 / merged.sum, outputs[0],
               index * sizes_.value_depth);
    }
    return absl::OkStatus();
  }

 private:
  struct Chunk {
    int64_t row;
    KeyRange keys;
  };

  // For each chunk and head.
  struct Results {
    ChunkSoftmax* softmax;
    float* sums;
  };

  Results TakeResults(Scratch& scratch) const {
    return {scratch.Take<ChunkSoftmax>(max_results_),
            scratch.Take(max_results_ * stride_)};
  }

  // Of one head's results, from `first` to before `end`.
  ChunkSoftmax Merge(const Results& results, int64_t first, int64_t end,
                     std::vector<float>& total) const {
    ChunkSoftmax merged{kNoScore, 0};
    for (int64_t at = first; at < end; at += sizes_.heads) {
      merged.largest = std::max(merged.largest, results.softmax[at].largest);
    }
    std::ranges::fill(total, 0.0F);
    for (int64_t at = first; at < end; at += sizes_.heads) {
      const ChunkSoftmax& chunk = results.softmax[at];
      if (chunk.sum == 0) continue;
      const float weight = std::exp(chunk.largest - merged.largest);
      merged.sum += weight * chunk.sum;
      routines_.multiply({.rows = 1,
                          .columns = stride_,
                          .inner = 1,
                          .a = &weight,
                          .b = results.sums + at * stride_,
                          .c = total.data(),
                          .accumulates = true});
    }
    return merged;
  }

  const int64_t threads_;
  const int64_t rows_;  // Of q, in the whole batch.
  const int64_t chunk_keys_;
  const int64_t stride_;
  const int64_t max_results_;
  int64_t thread_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> MakeDecoding(const KernelRequest& request,
                                     const Routines& routines) {
  return std::make_unique<DecodingPass>(request, routines);
}

}  // namespace regatta::cpu::attention
