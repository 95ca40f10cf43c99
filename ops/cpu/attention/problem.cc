#include "ops/cpu/attention/problem.h"

#include <algorithm>
#include <cstddef>
#include <limits>

#include "framework/base/half.h"
#include "ops/defs/random.h"

namespace regatta::cpu::attention {
namespace {

// Positions are held within this, so that their differences cannot overflow.
constexpr int64_t kFarthest = int64_t{1} << 60;
constexpr int64_t kAnyDistance = 2 * kFarthest;

int64_t Bounded(int64_t position) {
  return std::clamp(position, -kFarthest, kFarthest);
}

int64_t BatchStride(const Tensor& tensor) {
  const int64_t batch = tensor.shape()[0];
  return batch == 1 ? 0 : tensor.num_elements() / batch;
}

}  // namespace

float FloatAt(const Tensor& tensor, int64_t index) {
  if (!IsHalf(tensor.dtype())) return tensor.data<float>()[index];
  float value = 0;
  HalvesToFloats(tensor.dtype(), tensor.bytes() + 2 * index, 1, &value);
  return value;
}

QuerySet MakeQuerySet(int64_t batch, absl::Span<const Query> queries) {
  QuerySet set{batch, queries, queries[0], queries[0]};
  for (const auto field :
       {&Query::position, &Query::document, &Query::bias_offset,
        &Query::mask_offset, &Query::hidden_offset}) {
    int64_t least = queries[0].*field;
    int64_t most = least;
    for (const Query& query : queries) {
      least = std::min(least, query.*field);
      most = std::max(most, query.*field);
    }
    set.least.*field = least;
    set.most.*field = most;
  }
  return set;
}

Problem::Integers::Integers(const std::optional<Tensor>& tensor) {
  if (!tensor) return;
  data = tensor->bytes();
  is_wide = tensor->dtype() == DataType::kInt64;
  batch_stride = BatchStride(*tensor);
}

Problem::Strides::Strides(const std::optional<Tensor>& tensor, int64_t heads) {
  if (!tensor) return;
  const Shape& shape = tensor->shape();
  batch = BatchStride(*tensor);
  head = shape[1] == 1 ? 0 : shape[2] * shape[3];
  row = shape[2] == 1 ? 0 : shape[3];
  key = shape[3] == 1 ? 0 : 1;
  heads_per_entry = heads / shape[1];
}

Problem::Problem(const ir::Attrs& attrs, absl::Span<const Tensor> inputs)
    : in_(ops::AttentionOperands<Tensor>::Unpack(inputs, attrs)),
      sizes_(ops::AttentionSizes::Of(inputs[0].shape(), inputs[2].shape())),
      scale_(static_cast<float>(attrs.Float("scale"))),
      dropout_(static_cast<float>(attrs.Float("dropout"))),
      dropout_gain_(dropout_ == 1
                        ? 0
                        : static_cast<float>(1 / (1 - attrs.Float("dropout")))),
      random_key_(ops::RandomKey(attrs.Int("seed"))),
      query_offset_(attrs.Int("query_offset")),
      key_offset_(attrs.Int("key_offset")) {
  const int64_t window = attrs.Int("window");
  most_behind_ = window > 0 ? window - 1 : kAnyDistance;
  least_behind_ = attrs.Bool("causal") ? 0 : -most_behind_;
  if (in_.hidden_rows) hidden_bounds_ = in_.hidden_rows->shape()[3];
  if (in_.mask) mask_data_ = in_.mask->data<bool>();
  if (in_.key_mask) {
    key_mask_data_ = in_.key_mask->data<bool>();
    key_mask_stride_ = BatchStride(*in_.key_mask);
  }
}

Query Problem::QueryAt(int64_t batch, int64_t row, int64_t head) const {
  Query query{
      .index = (batch * sizes_.queries + row) * sizes_.heads + head,
      .position = query_positions_ ? Bounded(query_positions_.At(batch, row))
                                   : row + query_offset_,
      .document = query_documents_ ? query_documents_.At(batch, row) : 0,
      .bias_offset = bias_.OfHead(batch, head) + row * bias_.row,
      .mask_offset = mask_.OfHead(batch, head) + row * mask_.row,
      .hidden_offset = hidden_.OfHead(batch, head)};
  if (has_dropout()) {
    query.counter += in_.batch_counters->data<int64_t>()[batch];
    query.counter += in_.head_counters->data<int64_t>()[head];
    query.counter += in_.query_counters->data<int64_t>()[row];
  }
  return query;
}

int64_t Problem::KeyPosition(int64_t batch, int64_t key) const {
  return key_positions_ ? Bounded(key_positions_.At(batch, key))
                        : key + key_offset_;
}

KeyRange Problem::RangeOf(const QuerySet& set) const {
  if (key_positions_) return {0, sizes_.keys};
  const auto key_at = [&](int64_t position) {
    return std::clamp<int64_t>(position - key_offset_, 0, sizes_.keys);
  };
  return {key_at(set.least.position - most_behind_),
          key_at(set.most.position - least_behind_ + 1)};
}

SeenBy Problem::ClassifyByHiddenRows(const Query& least, const Query& most,
                                     int64_t key) const {
  if (least.hidden_offset != most.hidden_offset) return SeenBy::kPerhapsSome;
  SeenBy seen = SeenBy::kAll;
  const int64_t first = least.hidden_offset + key * hidden_bounds_;
  for (int64_t at = first; at < first + hidden_bounds_; at += 2) {
    const int64_t begin = hidden_rows_[at];
    const int64_t end = hidden_rows_[at + 1];
    if (begin <= least.position && most.position < end) return SeenBy::kNone;
    if (begin < end && begin <= most.position && least.position < end) {
      seen = SeenBy::kPerhapsSome;
    }
  }
  return seen;
}

SeenBy Problem::Classify(const QuerySet& set, int64_t key) const {
  const Query& least = set.least;
  const Query& most = set.most;
  if (key_mask_data_ && !key_mask_data_[set.batch * key_mask_stride_ + key]) {
    return SeenBy::kNone;
  }
  const int64_t position = KeyPosition(set.batch, key);
  if (most.position - position < least_behind_ ||
      least.position - position > most_behind_) {
    return SeenBy::kNone;
  }
  bool by_all = least.position - position >= least_behind_ &&
                most.position - position <= most_behind_;
  if (key_documents_) {
    const int64_t document = key_documents_.At(set.batch, key);
    if (document < least.document || document > most.document) {
      return SeenBy::kNone;
    }
    by_all &= least.document == most.document;
  }
  if (mask_data_ != nullptr) {
    const bool is_shared = least.mask_offset == most.mask_offset;
    if (is_shared && !mask_data_[least.mask_offset + key * mask_.key]) {
      return SeenBy::kNone;
    }
    by_all &= is_shared;
  }
  if (has_bias() && set.shares_bias() &&
      BiasAt(least, key) == -std::numeric_limits<float>::infinity()) {
    return SeenBy::kNone;
  }
  const SeenBy seen =
      hidden_rows_ ? ClassifyByHiddenRows(least, most, key) : SeenBy::kAll;
  return seen == SeenBy::kAll && !by_all ? SeenBy::kPerhapsSome : seen;
}

bool Problem::Sees(int64_t batch, const Query& query, int64_t key) const {
  return Classify({batch, {}, query, query}, key) == SeenBy::kAll;
}

PanelBits Problem::WhichSee(const QuerySet& set, int64_t key) const {
  const SeenBy seen = Classify(set, key);
  if (seen == SeenBy::kNone) return 0;
  PanelBits bits = ~PanelBits{0};
  if (seen == SeenBy::kAll) return bits;
  const auto require = [&](auto holds) {
    PanelBits found = 0;
    for (size_t i = set.queries.size(); i-- > 0;) {
      found = 2 * found + PanelBits{holds(set.queries[i])};
    }
    bits &= found;
  };
  if (mask_data_ != nullptr) {
    const bool* const mask = mask_data_ + key * mask_.key;
    require([&](const Query& query) { return mask[query.mask_offset]; });
  }
  if (least_behind_ != -kAnyDistance) {
    const int64_t first = KeyPosition(set.batch, key) + least_behind_;
    const auto span = static_cast<uint64_t>(most_behind_ - least_behind_);
    require([&](const Query& query) {
      return static_cast<uint64_t>(query.position - first) <= span;
    });
  }
  if (set.least.document != set.most.document) {
    const int64_t document = key_documents_.At(set.batch, key);
    require([&](const Query& query) { return query.document == document; });
  }
  if (hidden_rows_) {
    require([&](const Query& query) {
      return ClassifyByHiddenRows(query, query, key) == SeenBy::kAll;
    });
  }
  return bits;
}

PanelBits Problem::WhichKeep(const QuerySet& set, int64_t key) const {
  const auto counter =
      static_cast<uint64_t>(in_.key_counters->data<int64_t>()[key]);
  PanelBits bits = 0;
  for (size_t i = set.queries.size(); i-- > 0;) {
    const auto draw = ops::RandomUniform<float>(
        random_key_, set.queries[i].counter + counter);
    bits = 2 * bits + PanelBits{dropout_ <= draw};
  }
  return bits;
}

float Problem::BiasAt(const Query& query, int64_t key) const {
  return FloatAt(*in_.bias, BiasOffset(query, key));
}

}  // namespace regatta::cpu::attention
