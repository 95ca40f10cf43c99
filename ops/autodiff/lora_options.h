#ifndef REGATTA_OPS_AUTODIFF_LORA_OPTIONS_H_
#define REGATTA_OPS_AUTODIFF_LORA_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace regatta::ops {

// Low-rank adaptation. A frozen matrix W gets trained factors A [rank, in] and
// B [out, rank], and a product W x becomes W x + scale B A dropout(x).
struct LoraOptions {
  double scale() const {
    return alpha ? *alpha / static_cast<double>(rank) : 1;
  }

  int64_t rank = 0;               // 0 for no LoRA.
  std::optional<double> alpha;    // By default the rank.
  std::optional<double> dropout;  // By default none.

  // Globs of weights or of their layers. By default, all linear layers but the
  // head.
  std::vector<std::string> targets;

  // A folder that PEFT saved, whose factors training starts from.
  std::string adapter;
};

// A weight that has factors, and their names.
struct LoraTarget {
  std::string weight;
  std::string a;
  std::string b;
  bool is_in_by_out = false;  // As Paddle stores a linear layer, and GPT-2.
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_LORA_OPTIONS_H_
