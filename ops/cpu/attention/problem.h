#ifndef REGATTA_OPS_CPU_ATTENTION_PROBLEM_H_
#define REGATTA_OPS_CPU_ATTENTION_PROBLEM_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ops/cpu/attention/routines.h"
#include "ops/defs/attention.h"

// One call of attention or its gradient, and which keys its queries see.

namespace regatta::cpu::attention {

// One head of one row of q.
struct Query {
  int64_t index = 0;  // In [B,S,H].
  int64_t position = 0;
  int64_t document = 0;
  uint64_t counter = 0;  // Dropout's, but for the key's part.

  // Of the first key's elements in these operands.
  int64_t bias_offset = 0;
  int64_t mask_offset = 0;
  int64_t hidden_offset = 0;
};

// Some queries of one row of the batch, with the bounds that settle most keys
// for all of them at once.
struct QuerySet {
  int64_t batch = 0;
  absl::Span<const Query> queries;
  Query least;  // Field by field.
  Query most;

  bool shares_bias() const { return least.bias_offset == most.bias_offset; }
};

QuerySet MakeQuerySet(int64_t batch, absl::Span<const Query> queries);

// At most kPanel queries, with the fields that routines read as vectors. The
// last query fills the lanes that are left.
struct Panel : QuerySet {
  Panel(int64_t batch, absl::Span<const Query> queries);

  int64_t positions[kPanel];
  int64_t documents[kPanel];
  uint64_t counters[kPanel];
};

// Of consecutive panels.
QuerySet JoinPanels(absl::Span<const Panel> panels);

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;
};

// Keys in order, which need not be consecutive.
struct KeyList {
  static constexpr int64_t kCapacity = 128;

  int64_t count = 0;
  std::array<int64_t, kCapacity> indices;
  std::array<bool, kCapacity> is_seen_by_all;
};

// Of a tensor of float32 or halves.
float FloatAt(const Tensor& tensor, int64_t index);

class Problem {
 public:
  // No tensor is empty.
  Problem(const Routines& routines, const ir::Attrs& attrs,
          absl::Span<const Tensor> inputs);

  const ops::AttentionOperands<Tensor>& operands() const { return in_; }
  const ops::AttentionSizes& sizes() const { return sizes_; }
  float scale() const { return scale_; }
  bool has_bias() const { return in_.bias.has_value(); }
  bool has_dropout() const { return in_.key_counters.has_value(); }

  // What dropout multiplies the kept probabilities by.
  float dropout_gain() const { return dropout_gain_; }

  // Counts from `first` through the rows, and in each through `heads` heads
  // from `first_head`.
  void ListQueries(int64_t batch, int64_t first_head, int64_t heads,
                   int64_t first, absl::Span<Query> queries) const;

  // The queries see no key outside it.
  KeyRange RangeOf(const QuerySet& set) const;

  // Takes keys from the start of `range` until it has `most` that the queries
  // may see. A bias of minus infinity is left to the scores, unless all the
  // queries have the same one.
  void TakeKeys(const QuerySet& set, KeyRange& range, int64_t most,
                KeyList& keys) const;

  bool Sees(int64_t batch, const Query& query, int64_t key) const;

  // These give bits for each key. The keys were taken for a set that has the
  // panel's queries.
  void WhichSee(const Panel& panel, const KeyList& keys, PanelBits* seen) const;
  void WhichKeep(const Panel& panel, absl::Span<const int64_t> keys,
                 PanelBits* kept) const;

  int64_t BiasOffset(const Query& query, int64_t key) const {
    return query.bias_offset + key * bias_.key;
  }
  float BiasAt(const Query& query, int64_t key) const {
    const int64_t offset = BiasOffset(query, key);
    return bias_floats_ != nullptr ? bias_floats_[offset]
                                   : FloatAt(*in_.bias, offset);
  }
  bool bias_varies_by_key() const { return bias_.key != 0; }

 private:
  enum class SeenBy : uint8_t { kNone, kPerhapsSome, kAll };

  // An operand of int32 or int64, whose rows are those of the batch.
  struct Integers {
    Integers() = default;
    explicit Integers(const std::optional<Tensor>& tensor);

    explicit operator bool() const { return data != nullptr; }
    int64_t operator[](int64_t index) const {
      return is_wide ? static_cast<const int64_t*>(data)[index]
                     : static_cast<const int32_t*>(data)[index];
    }
    int64_t At(int64_t batch, int64_t column) const {
      return (*this)[batch * batch_stride + column];
    }

    const void* data = nullptr;
    bool is_wide = false;
    int64_t batch_stride = 0;
  };

  // Of an operand with four dimensions. Those that are broadcast have 0.
  struct Strides {
    Strides(const std::optional<Tensor>& tensor, int64_t heads);

    int64_t OfHead(int64_t batch_index, int64_t head_index) const {
      return batch_index * batch +
             (head == 0 ? 0 : head_index / heads_per_entry * head);
    }

    int64_t batch = 0;
    int64_t head = 0;
    int64_t row = 0;
    int64_t key = 0;
    int64_t heads_per_entry = 1;
  };

  int64_t KeyPosition(int64_t batch, int64_t key) const;
  SeenBy ClassifyByHiddenRows(const Query& least, const Query& most,
                              int64_t key) const;
  SeenBy Classify(const QuerySet& set, int64_t key) const;

  // Each clears the bits that one kind of mask hides.
  void HideByPositions(const Panel& panel, const KeyList& keys,
                       PanelBits* seen) const;
  void HideByDocuments(const Panel& panel, const KeyList& keys,
                       PanelBits* seen) const;
  void HideByRows(const Panel& panel, const KeyList& keys,
                  PanelBits* seen) const;
  void HideByMask(const Panel& panel, const KeyList& keys,
                  PanelBits* seen) const;

  const Routines& routines_;
  ops::AttentionOperands<Tensor> in_;
  ops::AttentionSizes sizes_;
  float scale_;
  float dropout_;
  float dropout_gain_;
  uint64_t random_key_;
  int64_t query_offset_;
  int64_t key_offset_;

  // A query sees keys from this far behind it to this far, both included.
  int64_t least_behind_;
  int64_t most_behind_;

  Integers query_positions_{in_.query_positions};
  Integers key_positions_{in_.key_positions};
  Integers query_documents_{in_.query_documents};
  Integers key_documents_{in_.key_documents};
  Integers hidden_rows_{in_.hidden_rows};
  Strides bias_{in_.bias, sizes_.heads};
  Strides mask_{in_.mask, sizes_.heads};
  Strides hidden_{in_.hidden_rows, sizes_.heads};
  int64_t hidden_bounds_ = 0;           // For each key.
  const float* bias_floats_ = nullptr;  // Unless it has halves.
  const bool* mask_data_ = nullptr;
  const bool* key_mask_data_ = nullptr;
  int64_t key_mask_stride_ = 0;
};

}  // namespace regatta::cpu::attention

#endif  // REGATTA_OPS_CPU_ATTENTION_PROBLEM_H_
