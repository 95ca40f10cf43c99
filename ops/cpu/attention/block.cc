#include "ops/cpu/attention/block.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>

#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"

namespace regatta::cpu::attention {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr double kMultiplyAddsPerThread = 1 << 16;

void MultiplySkippingZeros(const Product& product) {
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; ++column) {
      float sum = 0;
      for (int64_t i = 0; i < product.inner; ++i) {
        const float a =
            product.a[row * product.a_row_stride + i * product.a_inner_stride];
        const float b = product.b[i * product.b_stride + column];
        if (a != 0 && b != 0) sum += a * b;
      }
      float& c = product.c[row * product.c_stride + column];
      const float decay = product.decay == nullptr ? 1 : product.decay[row];
      c = product.accumulates ? c * decay + sum : sum;
    }
  }
}

}  // namespace

Block::Block(const Routines& routines, const ops::AttentionSizes& sizes,
             int64_t max_panels, Scratch& scratch)
    : routines_(routines),
      sizes_(sizes),
      value_stride_(RowStride(sizes.value_depth)),
      key_stride_(RowStride(sizes.depth)),
      queries_(scratch.Take<Query>(max_panels * kPanel)),
      panels_(scratch.Take<Panel>(max_panels)),
      query_rows_(scratch.Take(max_panels * kPanel * key_stride_)),
      query_columns_(scratch.Take(max_panels * kPanel * key_stride_)),
      keys_(scratch.Take(kBlockKeys * key_stride_)),
      values_(scratch.Take(kBlockKeys * value_stride_)),
      scores_(scratch.Take(kBlockKeys * kPanel)),
      bias_(scratch.Take((kBlockKeys + 4) * kPanel)),
      bias_rows_(scratch.Take(kPanel * RowStride(kBlockKeys))) {}

void Block::Start(const Problem& problem, const BlockIndex& index) {
  problem_ = &problem;
  index_ = index;
  const int64_t group = sizes_.group();
  problem.ListQueries(index.batch, index.key_head * group, group, index.first,
                      absl::MakeSpan(queries_, index.count));
  num_panels_ = CeilDiv(index.count, kPanel);
  const absl::Span<const Query> all(queries_, index.count);
  for (int64_t panel = 0; panel < num_panels_; ++panel) {
    std::construct_at(panels_ + panel, index.batch,
                      all.subspan(panel * kPanel, kPanel));
    const int64_t start = panel * kPanel * key_stride_;
    LoadPanel(panel, *problem.operands().q, problem.scale(),
              query_rows_ + start, query_columns_ + start);
  }
}

const float* Block::QueryRows(int64_t panel) const {
  return query_rows_ + panel * kPanel * key_stride_;
}

void Block::LoadPanel(int64_t panel, const Tensor& tensor, float scale,
                      float* rows, float* columns) {
  const int64_t depth = tensor.shape()[3];
  const int64_t stride = RowStride(depth);
  int64_t count = 0;
  for (const Query& query : panels_[panel].queries) {
    offsets_[count++] = query.index * depth;
  }
  routines_.load_rows(
      {tensor.dtype(), tensor.bytes(), offsets_.data(), count, depth}, scale,
      rows, stride);
  const int64_t width = RoundUp(count, routines_.lanes);
  std::fill(rows + count * stride, rows + width * stride, 0.0F);
  Transpose(rows, stride, width, depth, columns, kPanel);
}

void Block::ForEachTile(absl::FunctionRef<void(const Tile&)> visit) {
  const QuerySet all = JoinPanels(panels());
  shares_bias_ = problem_->has_bias() && all.shares_bias();
  for (KeyRange range = problem_->RangeOf(all); range.begin < range.end;) {
    problem_->TakeKeys(all, range, kBlockKeys, list_);
    are_loaded_ = false;
    are_finite_.reset();
    for (int64_t panel = 0; panel < num_panels_; ++panel) {
      VisitPanel(panel, visit);
    }
  }
}

void Block::LoadKeys() {
  const auto load = [&](const Tensor& tensor, float* to) {
    const int64_t depth = tensor.shape()[3];
    for (int64_t i = 0; i < list_.count; ++i) {
      const int64_t row = index_.batch * sizes_.keys + list_.indices[i];
      offsets_[i] = (row * sizes_.key_heads + index_.key_head) * depth;
    }
    routines_.load_rows(
        {tensor.dtype(), tensor.bytes(), offsets_.data(), list_.count, depth},
        1, to, RowStride(depth));
  };
  load(*problem_->operands().k, keys_);
  load(*problem_->operands().v, values_);
  are_loaded_ = true;
}

bool Block::AreKeysFinite() {
  if (!are_finite_) {
    are_finite_ =
        routines_.are_finite(keys_, list_.count, sizes_.depth, key_stride_) &&
        routines_.are_finite(values_, list_.count, sizes_.value_depth,
                             value_stride_);
  }
  return *are_finite_;
}

// Fills bias_ for keys `first` to `end`: one number each if the block shares
// it, or else a row of a tile.
void Block::LoadBias(const QuerySet& set, int64_t first, int64_t end) {
  const int64_t count = end - first;
  const int64_t* const keys = &list_.indices[first];
  const int64_t rows = shares_bias_ ? 1 : std::ssize(set.queries);
  if (!shares_bias_ && !problem_->bias_varies_by_key()) {
    std::array<float, kPanel> terms = {};
    for (int64_t row = 0; row < rows; ++row) {
      terms[row] = problem_->BiasAt(set.queries[row], 0);
    }
    for (int64_t i = 0; i < count; ++i)
      std::ranges::copy(terms, bias_ + i * kPanel);
    return;
  }
  const int64_t stride = RowStride(kBlockKeys);
  float* const to = shares_bias_ ? bias_ : bias_rows_;
  if (problem_->bias_varies_by_key() && keys[count - 1] - keys[0] < count) {
    const Tensor& bias = *problem_->operands().bias;
    for (int64_t row = 0; row < rows; ++row) {
      offsets_[row] = problem_->BiasOffset(set.queries[row], keys[0]);
    }
    routines_.load_rows(
        {bias.dtype(), bias.bytes(), offsets_.data(), rows, count}, 1, to,
        stride);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < count; ++i) {
        to[row * stride + i] = problem_->BiasAt(set.queries[row], keys[i]);
      }
    }
  }
  if (shares_bias_) return;
  const int64_t width = RoundUp(rows, routines_.lanes);
  std::fill(to + rows * stride, to + width * stride, 0.0F);
  Transpose(to, stride, width, count, bias_, kPanel);
}

void Block::VisitPanel(int64_t panel,
                       absl::FunctionRef<void(const Tile&)> visit) {
  const Panel& set = panels_[panel];
  problem_->WhichSee(set, list_, seen_.data());
  int64_t first = 0;
  int64_t end = list_.count;
  const auto trim = [&](auto is_hidden) {
    while (first < end && is_hidden(first)) ++first;
    while (first < end && is_hidden(end - 1)) --end;
  };
  trim([&](int64_t i) { return seen_[i] == 0; });
  if (first == end) return;

  const int64_t count = std::ssize(set.queries);
  const bool has_bias_tile = problem_->has_bias() && !shares_bias_;
  const int64_t bias_start = first;
  if (problem_->has_bias()) LoadBias(set, first, end);
  if (has_bias_tile) {
    trim([&](int64_t i) {
      const float* const row = bias_ + (i - bias_start) * kPanel;
      return std::all_of(row, row + count,
                         [](float x) { return x == kHidden; });
    });
    if (first == end) return;
  }

  if (!are_loaded_) LoadKeys();
  const bool hides = std::any_of(seen_.begin() + first, seen_.begin() + end,
                                 [](PanelBits bits) { return ~bits != 0; });
  Tile tile{.panel = panel,
            .queries = &set,
            .scores = {scores_, end - first, RoundUp(count, routines_.lanes)},
            .indices = &list_.indices[first],
            .keys = keys_ + first * key_stride_,
            .values = values_ + first * value_stride_,
            .may_hide = hides || has_bias_tile};
  routines_.multiply({.rows = end - first,
                      .columns = tile.scores.width,
                      .inner = sizes_.depth,
                      .a = tile.keys,
                      .a_row_stride = key_stride_,
                      .b = query_columns_ + panel * kPanel * key_stride_,
                      .c = scores_,
                      .row_terms = shares_bias_ ? bias_ : nullptr});
  if (has_bias_tile) {
    routines_.add_bias(tile.scores, bias_ + (first - bias_start) * kPanel);
  }
  if (hides) routines_.fill_others(tile.scores, &seen_[first], kHidden);
  if (problem_->has_dropout()) {
    problem_->WhichKeep(set, absl::MakeConstSpan(tile.indices, end - first),
                        kept_.data());
    tile.kept = kept_.data();
  }
  visit(tile);
}

void Block::Multiply(const Product& product, bool skips_zeros) const {
  (skips_zeros ? MultiplySkippingZeros : routines_.multiply)(product);
}

void ShareTasks(
    int64_t threads, int64_t count,
    absl::FunctionRef<void(int64_t, absl::FunctionRef<int64_t()>)> work) {
  std::atomic<int64_t> taken = 0;
  ParallelFor(threads, 1, [&](int64_t thread, int64_t) {
    work(thread, [&] {
      const int64_t task = taken++;
      return task < count ? task : -1;
    });
  });
}

int64_t UsefulThreads(const ops::AttentionSizes& sizes) {
  const double work =
      static_cast<double>(sizes.batch * sizes.queries * sizes.heads) *
      static_cast<double>(sizes.keys) *
      static_cast<double>(sizes.depth + sizes.value_depth);
  return static_cast<int64_t>(
      std::clamp<double>(work / kMultiplyAddsPerThread, 1, ThreadCount()));
}

}  // namespace regatta::cpu::attention
