#include "ops/cpu/attention/problem.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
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

// Widens the bounds `least` and `most` to take in `low` and `high`.
[[gnu::always_inline]] inline void Include(const Query& low, const Query& high,
                                           Query& least, Query& most) {
  const auto include = [&](int64_t Query::* field) {
    least.*field = std::min(least.*field, low.*field);
    most.*field = std::max(most.*field, high.*field);
  };
  include(&Query::position);
  include(&Query::document);
  include(&Query::bias_offset);
  include(&Query::mask_offset);
  include(&Query::hidden_offset);
}

}  // namespace

float FloatAt(const Tensor& tensor, int64_t index) {
  if (!IsHalf(tensor.dtype())) return tensor.data<float>()[index];
  float value = 0;
  HalvesToFloats(tensor.dtype(), tensor.bytes() + 2 * index, 1, &value);
  return value;
}

QuerySet MakeQuerySet(int64_t batch, absl::Span<const Query> queries) {
  Query least = queries[0];
  Query most = least;
  for (const Query& query : queries) Include(query, query, least, most);
  return {batch, queries, least, most};
}

QuerySet JoinPanels(absl::Span<const Panel> panels) {
  QuerySet set = panels[0];
  for (const Panel& panel : panels)
    Include(panel.least, panel.most, set.least, set.most);
  set.queries =
      absl::MakeConstSpan(set.queries.data(), panels.back().queries.end());
  return set;
}

Panel::Panel(int64_t batch, absl::Span<const Query> queries)
    : QuerySet(MakeQuerySet(batch, queries)) {
  for (size_t i = 0; i < kPanel; ++i) {
    const Query& query = queries[std::min(i, queries.size() - 1)];
    positions[i] = query.position;
    documents[i] = query.document;
    counters[i] = query.counter;
  }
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

Problem::Problem(const Routines& routines, const ir::Attrs& attrs,
                 absl::Span<const Tensor> inputs)
    : routines_(routines),
      in_(ops::AttentionOperands<Tensor>::Unpack(inputs, attrs)),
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
  if (in_.bias && !IsHalf(in_.bias->dtype()))
    bias_floats_ = in_.bias->data<float>();
  if (in_.mask) mask_data_ = in_.mask->data<bool>();
  if (in_.key_mask) {
    key_mask_data_ = in_.key_mask->data<bool>();
    key_mask_stride_ = BatchStride(*in_.key_mask);
  }
}

void Problem::ListQueries(int64_t batch, int64_t first_head, int64_t heads,
                          int64_t first, absl::Span<Query> queries) const {
  int64_t row = first / heads;
  int64_t head = first_head + first % heads;
  for (Query& query : queries) {
    query.index = (batch * sizes_.queries + row) * sizes_.heads + head;
    query.position = query_positions_ ? Bounded(query_positions_.At(batch, row))
                                      : row + query_offset_;
    query.document = query_documents_ ? query_documents_.At(batch, row) : 0;
    query.bias_offset = bias_.OfHead(batch, head) + row * bias_.row;
    query.mask_offset = mask_.OfHead(batch, head) + row * mask_.row;
    query.hidden_offset = hidden_.OfHead(batch, head);
    query.counter = 0;
    if (has_dropout()) {
      query.counter += in_.batch_counters->data<int64_t>()[batch];
      query.counter += in_.head_counters->data<int64_t>()[head];
      query.counter += in_.query_counters->data<int64_t>()[row];
    }
    if (++head == first_head + heads) {
      head = first_head;
      ++row;
    }
  }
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

Problem::SeenBy Problem::ClassifyByHiddenRows(const Query& least,
                                              const Query& most,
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

[[gnu::always_inline]] inline Problem::SeenBy Problem::Classify(
    const QuerySet& set, int64_t key) const {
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

void Problem::TakeKeys(const QuerySet& set, KeyRange& range, int64_t most,
                       KeyList& keys) const {
  auto [key, end] = range;
  int64_t count = 0;
  for (; key < end && count < most; ++key) {
    const SeenBy seen = Classify(set, key);
    if (seen == SeenBy::kNone) continue;
    keys.is_seen_by_all[count] = seen == SeenBy::kAll;
    keys.indices[count++] = key;
  }
  keys.count = count;
  range.begin = key;
}

void Problem::HideByPositions(const Panel& panel, const KeyList& keys,
                              PanelBits* seen) const {
  for (int64_t i = 0; i < keys.count; ++i) {
    const int64_t position = KeyPosition(panel.batch, keys.indices[i]);
    const int64_t first = position + least_behind_;
    const int64_t last = position + most_behind_;
    if (panel.most.position < first || panel.least.position > last) {
      seen[i] = 0;
    } else if (panel.least.position < first || panel.most.position > last) {
      seen[i] &= routines_.which_within(panel.positions, first, last);
    }
  }
}

void Problem::HideByDocuments(const Panel& panel, const KeyList& keys,
                              PanelBits* seen) const {
  for (int64_t i = 0; i < keys.count; ++i) {
    const int64_t document = key_documents_.At(panel.batch, keys.indices[i]);
    if (document < panel.least.document || document > panel.most.document) {
      seen[i] = 0;
    } else if (panel.least.document != panel.most.document) {
      seen[i] &= routines_.which_within(panel.documents, document, document);
    }
  }
}

void Problem::HideByRows(const Panel& panel, const KeyList& keys,
                         PanelBits* seen) const {
  // The queries of a panel may be of several heads, each with its own ranges.
  for (PanelBits left = ~PanelBits{0} >> (kPanel - panel.queries.size());
       left != 0;) {
    const int64_t offset = panel.queries[std::countr_zero(left)].hidden_offset;
    PanelBits heads = 0;
    for (size_t q = 0; q < panel.queries.size(); ++q) {
      heads |= PanelBits{panel.queries[q].hidden_offset == offset} << q;
    }
    left &= ~heads;
    for (int64_t i = 0; i < keys.count; ++i) {
      const int64_t first = offset + keys.indices[i] * hidden_bounds_;
      for (int64_t at = first; at < first + hidden_bounds_; at += 2) {
        const int64_t begin = std::max(hidden_rows_[at], panel.least.position);
        const int64_t end =
            std::min(hidden_rows_[at + 1], panel.most.position + 1);
        if (begin >= end || seen[i] == 0) continue;
        seen[i] &=
            ~(heads & routines_.which_within(panel.positions, begin, end - 1));
      }
    }
  }
}

void Problem::HideByMask(const Panel& panel, const KeyList& keys,
                         PanelBits* seen) const {
  const size_t count = panel.queries.size();
  for (int64_t i = 0; i < keys.count;) {
    // Eight consecutive keys are read at once, a byte of a word for each.
    const bool is_run = mask_.key != 0 && i + 8 <= keys.count &&
                        keys.indices[i + 7] - keys.indices[i] == 7;
    const bool* const mask = mask_data_ + keys.indices[i] * mask_.key;
    uint64_t words[kPanel / 8] = {};  // A word for eight queries.
    for (size_t first = 0; first < count; first += 8) {
      uint64_t word = 0;
      for (size_t q = std::min(first + 8, count); q-- > first;) {
        const bool* const flags = mask + panel.queries[q].mask_offset;
        uint64_t bytes = *flags;
        if (is_run) std::memcpy(&bytes, flags, sizeof(bytes));
        word = 2 * word + bytes;
      }
      words[first / 8] = word;
    }
    for (int shift = 0; shift < (is_run ? 64 : 8); shift += 8) {
      const auto byte = [&](int at) {
        return static_cast<PanelBits>(words[at] >> shift & 0xFF) << 8 * at;
      };
      seen[i++] &= byte(0) | byte(1) | byte(2) | byte(3);
    }
  }
}

void Problem::WhichSee(const Panel& panel, const KeyList& keys,
                       PanelBits* seen) const {
  std::fill_n(seen, keys.count, ~PanelBits{0});
  if (std::memchr(keys.is_seen_by_all.data(), 0, keys.count) == nullptr) return;
  if (least_behind_ != -kAnyDistance) HideByPositions(panel, keys, seen);
  if (key_documents_) HideByDocuments(panel, keys, seen);
  if (hidden_rows_) HideByRows(panel, keys, seen);
  if (mask_data_ != nullptr) HideByMask(panel, keys, seen);
  const PanelBits queries = ~PanelBits{0} >> (kPanel - panel.queries.size());
  if (queries == ~PanelBits{0}) return;
  for (int64_t i = 0; i < keys.count; ++i) {
    seen[i] = (seen[i] & queries) == 0 ? 0 : seen[i] | ~queries;
  }
}

void Problem::WhichKeep(const Panel& panel, absl::Span<const int64_t> keys,
                        PanelBits* kept) const {
  const int64_t* const counters = in_.key_counters->data<int64_t>();
  for (const int64_t key : keys) {
    *kept++ = routines_.which_draw(panel.counters, counters[key], random_key_,
                                   dropout_);
  }
}

}  // namespace regatta::cpu::attention
