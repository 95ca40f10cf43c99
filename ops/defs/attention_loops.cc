#include "ops/defs/attention_loops.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/attention.h"
#include "ops/defs/random.h"

namespace regatta::ops {
namespace {

struct QueryIndex {
  int64_t batch;
  int64_t row;
  int64_t head;
};

// A key that a query sees.
struct SeenKey {
  int64_t index;
  int64_t row;  // Of k and v, as matrices with a row for each key and head.
  double score;
  double dropout_gain;
};

// The softmax of a row is exp(score - largest) / sum.
struct RowSoftmax {
  double largest = Lowest<double>();
  double sum = 0;
};

RowSoftmax SoftmaxOfKeys(const std::vector<SeenKey>& keys) {
  RowSoftmax row;
  for (const SeenKey& key : keys) row.largest = Max(row.largest, key.score);
  for (const SeenKey& key : keys) row.sum += std::exp(key.score - row.largest);
  return row;
}

int64_t IntegerAt(const Tensor& tensor, int64_t index) {
  return tensor.dtype() == DataType::kInt32 ? tensor.data<int32_t>()[index]
                                            : tensor.data<int64_t>()[index];
}

// Of element [batch, column] of a [B?,N].
int64_t RowOffset(const Tensor& tensor, int64_t batch, int64_t column) {
  return batch % tensor.shape()[0] * tensor.shape()[1] + column;
}

template <typename T>
double DotProduct(const T* a, const T* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

template <typename T>
void AddScaledRow(double scale, const T* x, int64_t count, double* sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += scale * x[i];
}

template <typename T>
class AttentionLoops {
 public:
  AttentionLoops(const ir::Attrs& attrs, Inputs inputs)
      : in_(AttentionOperands<Tensor>::Unpack(inputs, attrs)),
        q_(inputs[0].data<T>()),
        k_(inputs[1].data<T>()),
        v_(inputs[2].data<T>()),
        sizes_(AttentionSizes::Of(inputs[0].shape(), inputs[2].shape())),
        scale_(attrs.Float("scale")),
        dropout_(attrs.Float("dropout")),
        random_key_(RandomKey(attrs.Int("seed"))),
        window_(attrs.Int("window")),
        query_offset_(attrs.Int("query_offset")),
        key_offset_(attrs.Int("key_offset")),
        is_causal_(attrs.Bool("causal")) {}

  void Forward(Outputs outputs) const {
    const int64_t width = sizes_.value_depth;
    std::vector<double> sums(width);
    ForEachQuery([&](int64_t at, QueryIndex, const std::vector<SeenKey>& keys) {
      const RowSoftmax row = SoftmaxOfKeys(keys);
      std::ranges::fill(sums, 0);
      for (const SeenKey& key : keys) {
        const double p = std::exp(key.score - row.largest) / row.sum;
        AddScaledRow(p * key.dropout_gain, v_ + key.row * width, width,
                     sums.data());
      }
      std::ranges::copy(sums, outputs[0].data<T>() + at * width);
      const auto log = static_cast<T>(row.largest + std::log(row.sum));
      outputs[1].data<T>()[at] = log;
      if (!in_.bias) return;
      outputs[2].data<T>()[at] = static_cast<T>(
          keys.empty() ? 0 : (row.largest - log) + std::log(row.sum));
    });
  }

  void Backward(Outputs outputs) const {
    std::vector<std::vector<double>> sums;
    for (const Tensor& result : outputs) {
      sums.emplace_back(result.num_elements());
    }
    const int64_t depth = sizes_.depth;
    const int64_t width = sizes_.value_depth;
    ForEachQuery(
        [&](int64_t at, QueryIndex query, const std::vector<SeenKey>& keys) {
          const T* g = in_.g->data<T>() + at * width;
          RowSoftmax row{in_.log_sum_exp->data<T>()[at], 1};
          if (row.largest == Lowest<double>()) return;
          if (in_.bias)
            row.sum = std::exp(double{in_.log_remainder->data<T>()[at]});
          for (const SeenKey& key : keys) {
            const double p = std::exp(key.score - row.largest) / row.sum;
            const double of_p =
                DotProduct(g, v_ + key.row * width, width) * key.dropout_gain;
            const double of_score = p * (of_p - in_.delta->data<T>()[at]);
            AddScaledRow(of_score * scale_, k_ + key.row * depth, depth,
                         sums[0].data() + at * depth);
            AddScaledRow(of_score * scale_, q_ + at * depth, depth,
                         sums[1].data() + key.row * depth);
            AddScaledRow(p * key.dropout_gain, g, width,
                         sums[2].data() + key.row * width);
            if (sums.size() > 3) {
              sums[3][ScoreOffset(outputs[3], query, key.index)] += of_score;
            }
          }
        });
    for (size_t i = 0; i < sums.size(); ++i) {
      std::ranges::copy(sums[i], outputs[i].data<T>());
    }
  }

 private:
  // Of [batch, head] among the first two dimensions of a [B?,H?,...].
  int64_t HeadOffset(const Shape& shape, QueryIndex query) const {
    return query.batch % shape[0] * shape[1] +
           query.head / (sizes_.heads / shape[1]);
  }

  int64_t ScoreOffset(const Tensor& tensor, QueryIndex query,
                      int64_t key) const {
    const Shape& shape = tensor.shape();
    return (HeadOffset(shape, query) * shape[2] + query.row % shape[2]) *
               shape[3] +
           key % shape[3];
  }

  bool IsInHiddenRows(QueryIndex query, int64_t position, int64_t key) const {
    if (!in_.hidden_rows) return false;
    const Shape& shape = in_.hidden_rows->shape();
    const int64_t first =
        (HeadOffset(shape, query) * shape[2] + key) * shape[3];
    for (int64_t at = first; at < first + shape[3]; at += 2) {
      if (IntegerAt(*in_.hidden_rows, at) <= position &&
          position < IntegerAt(*in_.hidden_rows, at + 1)) {
        return true;
      }
    }
    return false;
  }

  bool Sees(QueryIndex query, int64_t key) const {
    const auto read = [&](const std::optional<Tensor>& tensor, int64_t column,
                          int64_t otherwise) {
      return tensor
                 ? IntegerAt(*tensor, RowOffset(*tensor, query.batch, column))
                 : otherwise;
    };
    const int64_t position =
        read(in_.query_positions, query.row, query.row + query_offset_);
    const int64_t behind =
        Subtract(position, read(in_.key_positions, key, key + key_offset_));
    if (is_causal_ && behind < 0) return false;
    if (window_ > 0 && (behind >= window_ || behind <= -window_)) return false;
    if (in_.key_mask &&
        !in_.key_mask
             ->data<bool>()[RowOffset(*in_.key_mask, query.batch, key)]) {
      return false;
    }
    if (in_.mask &&
        !in_.mask->data<bool>()[ScoreOffset(*in_.mask, query, key)]) {
      return false;
    }
    return read(in_.query_documents, query.row, 0) ==
               read(in_.key_documents, key, 0) &&
           !IsInHiddenRows(query, position, key);
  }

  double DropoutGain(QueryIndex query, int64_t key) const {
    if (dropout_ == 0) return 1;
    const auto read = [](const std::optional<Tensor>& counters, int64_t index) {
      return counters ? static_cast<uint64_t>(IntegerAt(*counters, index)) : 0;
    };
    const uint64_t counter = read(in_.batch_counters, query.batch) +
                             read(in_.head_counters, query.head) +
                             read(in_.query_counters, query.row) +
                             read(in_.key_counters, key);
    const bool is_kept = static_cast<float>(dropout_) <=
                         RandomUniform<float>(random_key_, counter);
    return is_kept ? 1 / (1 - dropout_) : 0;
  }

  // `at` counts the queries of all heads.
  void FindKeys(int64_t at, QueryIndex query,
                std::vector<SeenKey>& keys) const {
    keys.clear();
    for (int64_t key = 0; key < sizes_.keys; ++key) {
      const T bias =
          in_.bias ? in_.bias->data<T>()[ScoreOffset(*in_.bias, query, key)]
                   : 0;
      if (bias == Lowest<T>() || !Sees(query, key)) continue;
      const int64_t row = (query.batch * sizes_.keys + key) * sizes_.key_heads +
                          query.head / sizes_.group();
      const double product = DotProduct(q_ + at * sizes_.depth,
                                        k_ + row * sizes_.depth, sizes_.depth);
      // Rounded, as a large bias then swallows the product in Paddle too.
      const T score = static_cast<T>(scale_ * product) + bias;
      if (score == Lowest<T>()) continue;
      keys.push_back({key, row, score, DropoutGain(query, key)});
    }
  }

  void ForEachQuery(absl::FunctionRef<void(int64_t at, QueryIndex,
                                           const std::vector<SeenKey>&)>
                        visit) const {
    std::vector<SeenKey> keys;
    const int64_t rows = sizes_.queries * sizes_.heads;
    for (int64_t at = 0; at < sizes_.batch * rows; ++at) {
      const QueryIndex query{at / rows, at % rows / sizes_.heads,
                             at % sizes_.heads};
      FindKeys(at, query, keys);
      visit(at, query, keys);
    }
  }

  AttentionOperands<Tensor> in_;
  const T* q_;
  const T* k_;
  const T* v_;
  AttentionSizes sizes_;
  double scale_;
  double dropout_;
  uint64_t random_key_;
  int64_t window_;
  int64_t query_offset_;
  int64_t key_offset_;
  bool is_causal_;
};

}  // namespace

absl::Status EvaluateAttention(const ir::Attrs& attrs, Inputs inputs,
                               Outputs outputs) {
  VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
    AttentionLoops<T>(attrs, inputs).Forward(outputs);
  });
  return absl::OkStatus();
}

absl::Status EvaluateAttentionGrad(const ir::Attrs& attrs, Inputs inputs,
                                   Outputs outputs) {
  VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
    AttentionLoops<T>(attrs, inputs).Backward(outputs);
  });
  return absl::OkStatus();
}

}  // namespace regatta::ops
