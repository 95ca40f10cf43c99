#ifndef REGATTA_OPS_MODELS_DECODER_H_
#define REGATTA_OPS_MODELS_DECODER_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Language models of any size, as the Paddle programs that compute their loss
// from `ids` and `labels`. tests/conformance/decoders.py has the same layers.

namespace regatta::models {

enum class Family : uint8_t {
  kGpt,    // Layer norm, one QKV weight, GELU, and a head tied to the tokens.
  kLlama,  // RMS norm, rotary positions, grouped queries, SwiGLU or experts.
};

struct Decoder {
  Family family = Family::kGpt;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // 0 for as many as `heads`.
  int64_t ffn = 0;       // 0 for the family's usual multiple of `hidden`.
  int64_t vocabulary = 0;
  int64_t sequence = 0;
  int64_t batch = 0;  // -1 leaves it open.
  double dropout = 0;
  int64_t experts = 0;
  int64_t experts_per_token = 2;
};

// Such as "llama3-8b". The error lists the names.
absl::StatusOr<Decoder> FindDecoder(std::string_view name);

// Writes PREFIX.json, and returns the number of trainable parameters.
// `with_weights` adds PREFIX.pdiparams, whose values depend only on the sizes.
absl::StatusOr<int64_t> WriteDecoder(const Decoder& decoder,
                                     const std::string& prefix,
                                     bool with_weights = false);

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_DECODER_H_
