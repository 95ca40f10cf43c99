#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>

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
constexpr int64_t kMaxChunkKeys = KeyList::kCapacity;
constexpr int64_t kChunkElements = 128 * 1024;
constexpr int64_t kLeastBytesAhead = 10 * 1024;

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
    problem.TakeKeys(set, range, kMaxChunkKeys, list_);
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
      std::fill(row + list_.count, row + Padded(list_.count), kNoScore);
      softmax[head].sum = routines_.exponentiate_row(row, Padded(list_.count),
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
    for (int64_t i = 0; i < list_.count; ++i) {
      if (list_.is_seen_by_all[i] && !problem.has_bias()) continue;
      float* score = scores_ + i;
      for (const Query& query : set.queries) {
        const float bias =
            problem.has_bias() ? problem.BiasAt(query, list_.indices[i]) : 0;
        const bool is_seen = bias != kNoScore &&
                             (list_.is_seen_by_all[i] ||
                              problem.Sees(set.batch, query, list_.indices[i]));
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
    const auto bytes = static_cast<int64_t>(SizeOf(tensor.dtype()));
    const bool is_direct = group.depth == depth;
    if (is_direct) {
      group.dtype = tensor.dtype();
      group.ahead =
          std::max(KeyGroup::kSize * heads * depth * bytes, kLeastBytesAhead);
    }
    for (int64_t first = 0; first < list_.count; first += KeyGroup::kSize) {
      for (int64_t i = 0; i < KeyGroup::kSize; ++i) {
        const int64_t key = list_.indices[std::min(first + i, list_.count - 1)];
        const int64_t start = (batch * sizes_.keys + key) * heads * depth;
        if (is_direct) {
          group.rows[i] = tensor.bytes() + start * bytes;
          continue;
        }
        group.rows[i] =
            reinterpret_cast<std::byte*>(copies_ + i * heads * group.depth);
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
  float* copies_;  // Of a group that needs padding.
  int64_t* offsets_;

  KeyList list_;  // The keys of the chunk that some head sees.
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
        max_chunks_(rows_ * CeilDiv(sizes_.keys, chunk_keys_)) {
    Scratch scratch;
    const DecodingWorker measured(routines_, sizes_, scratch);
    thread_bytes_ = scratch.bytes();
  }

  int64_t scratch_bytes() const override {
    Scratch scratch;
    TakeShared(scratch);
    return threads_ * thread_bytes_ + scratch.bytes();
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* memory) override {
    const Problem problem(routines_, attrs_, inputs);
    const int64_t heads = sizes_.heads;
    Scratch rest(memory + threads_ * thread_bytes_);
    const Shared shared = TakeShared(rest);
    const int64_t chunks = ListChunks(problem, shared);
    ParallelFor(chunks, 1, [&](int64_t begin, int64_t end) {
      Scratch scratch(memory + ThreadIndex() * thread_bytes_);
      DecodingWorker worker(routines_, sizes_, scratch);
      for (int64_t i = begin; i < end; ++i) {
        const Chunk& chunk = shared.chunks[i];
        worker.Attend(problem, shared.sets[chunk.row], chunk.keys,
                      shared.softmax + i * heads,
                      shared.sums + i * heads * stride_);
      }
    });
    for (int64_t index = 0; index < rows_ * heads; ++index) {
      const int64_t* const starts = shared.starts + index / heads;
      const ChunkSoftmax merged =
          Merge(shared, starts[0] * heads + index % heads, starts[1] * heads);
      StoreLogSumExp(merged.largest, merged.sum, outputs, index);
      StoreRow(shared.total, sizes_.value_depth,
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

  struct Shared {
    Query* queries;
    QuerySet* sets;   // For each row.
    int64_t* starts;  // Each row's first chunk, and then the end.
    Chunk* chunks;
    ChunkSoftmax* softmax;  // These two are for each chunk and head.
    float* sums;
    float* total;  // Of one head's sums.
  };

  Shared TakeShared(Scratch& scratch) const {
    return {scratch.Take<Query>(rows_ * sizes_.heads),
            scratch.Take<QuerySet>(rows_),
            scratch.Take<int64_t>(rows_ + 1),
            scratch.Take<Chunk>(max_chunks_),
            scratch.Take<ChunkSoftmax>(max_chunks_ * sizes_.heads),
            scratch.Take(max_chunks_ * sizes_.heads * stride_),
            scratch.Take(stride_)};
  }

  // Returns how many there are.
  int64_t ListChunks(const Problem& problem, const Shared& shared) const {
    int64_t count = shared.starts[0] = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t batch = row / sizes_.queries;
      const auto own =
          absl::MakeSpan(shared.queries + row * sizes_.heads, sizes_.heads);
      problem.ListQueries(batch, 0, sizes_.heads,
                          row % sizes_.queries * sizes_.heads, own);
      shared.sets[row] = MakeQuerySet(batch, own);
      const auto [begin, end] = problem.RangeOf(shared.sets[row]);
      for (int64_t key = begin; key < end; key += chunk_keys_) {
        shared.chunks[count++] = {row, {key, std::min(key + chunk_keys_, end)}};
      }
      shared.starts[row + 1] = count;
    }
    return count;
  }

  // Of one head's results, from `first` to before `end`, into `total`.
  ChunkSoftmax Merge(const Shared& results, int64_t first, int64_t end) const {
    ChunkSoftmax merged{kNoScore, 0};
    for (int64_t at = first; at < end; at += sizes_.heads) {
      merged.largest = std::max(merged.largest, results.softmax[at].largest);
    }
    std::fill_n(results.total, stride_, 0.0F);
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
                          .c = results.total,
                          .accumulates = true});
    }
    return merged;
  }

  const int64_t threads_;
  const int64_t rows_;  // Of q, in the whole batch.
  const int64_t chunk_keys_;
  const int64_t stride_;
  const int64_t max_chunks_;
  int64_t thread_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> MakeDecoding(const KernelRequest& request,
                                     const Routines& routines) {
  return std::make_unique<DecodingPass>(request, routines);
}

}  // namespace regatta::cpu::attention
