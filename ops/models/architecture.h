#ifndef REGATTA_OPS_MODELS_ARCHITECTURE_H_
#define REGATTA_OPS_MODELS_ARCHITECTURE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/models/decoder.h"

namespace regatta::models {

enum class Activation : uint8_t {
  kSilu,
  kGelu,
  kTanhGelu,
  kQuickGelu,
  kRelu,
  kSquaredRelu,
};

// Rotary positions turn each pair of a head's elements by position x frequency.
struct Rotary {
  std::vector<float> frequencies;  // One for each pair.
  float scale = 1;                 // Of the cosines and sines.
  // A pair is two neighbours, and not one element from each half of the head.
  bool is_interleaved = false;
};

// All that decides what a decoder computes.
struct Architecture {
  // With no 0 for `kv_heads` or `ffn`. A GPT has `sequence` learned positions.
  Decoder sizes;
  int64_t head_width = 0;

  Activation activation = Activation::kSilu;
  float norm_epsilon = 1e-5F;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_mlp_bias = false;
  bool normalizes_heads = false;  // An RMS norm of each query and key.
  bool ties_head = false;

  bool scales_by_width = true;   // Scores, by 1 / sqrt(head_width).
  bool scales_by_depth = false;  // Scores, by 1 / (layer + 1).
  // For each layer, how many keys a query sees, or 0 for all. May be empty.
  std::vector<int64_t> windows;
  Rotary rotary;
  std::optional<int64_t> position_limit;

  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  // Looking up this token passes no gradient to the table.
  std::optional<int64_t> padding_token;
};

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_ARCHITECTURE_H_
