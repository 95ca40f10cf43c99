#include "ops/models/rotary.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

// An angle is a frequency times a position of up to millions, so a frequency's
// last bit counts. Each step here rounds to float32 where `transformers` does.

namespace regatta::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeastFactor = 1e-6;
constexpr double kMostFactor = 1e9;
constexpr int64_t kExactPositions = 1 << 24;  // In float32.
constexpr char kOriginalContext[] = "original_max_position_embeddings";

float Rounded(double x) { return static_cast<float>(x); }

class Scaling {
 public:
  Scaling(ConfigKeys& keys, double theta, double original_context,
          Architecture& architecture)
      : keys_(keys),
        theta_(theta),
        original_context_(original_context),
        width_(static_cast<double>(architecture.head_width)),
        context_(static_cast<double>(architecture.sizes.sequence)),
        rotary_(architecture.rotary),
        frequencies_(rotary_.frequencies) {
    frequencies_.resize(architecture.head_width / 2);
    for (size_t i = 0; i < frequencies_.size(); ++i) {
      frequencies_[i] = 1 / Period(i);
    }
  }

  double Factor(std::string_view key, std::optional<double> fallback = {}) {
    return keys_.Number(key, fallback, kLeastFactor, kMostFactor);
  }

  void Linear(double factor) {
    for (float& frequency : frequencies_) frequency /= Rounded(factor);
  }

  // Only a share of the pairs turn.
  void Proportional(double share) {
    const auto turning = static_cast<int64_t>(share * width_ / 2);
    std::fill(frequencies_.begin() + turning, frequencies_.end(), 0.0F);
    Linear(Factor("factor", 1));
  }

  // Long waves are stretched, short ones kept, and those between are blended.
  void Llama3() {
    const float factor = Rounded(Factor("factor"));
    const double low = Factor("low_freq_factor");
    const double high = Factor("high_freq_factor");
    for (float& frequency : frequencies_) {
      const float wave = 1 / frequency * Rounded(kTurn);
      if (wave > Rounded(original_context_ / low)) {
        frequency /= factor;
      } else if (wave >= Rounded(original_context_ / high)) {
        const float turns = 1 / wave * Rounded(original_context_);
        const float blend = (turns - Rounded(low)) / Rounded(high - low);
        const float kept = blend * frequency;
        frequency = (1 - blend) * frequency / factor + kept;
      }
    }
  }

  void Yarn() {
    const double factor = Factor("factor", context_ / original_context_);
    // The pair that turns so often within the original context.
    const auto pair_with = [&](double turns) {
      return width_ * std::log(original_context_ / (turns * kTurn)) /
             (2 * std::log(theta_));
    };
    double first = pair_with(Factor("beta_fast", 32));
    double last = pair_with(Factor("beta_slow", 1));
    if (keys_.Bool("truncate", !keys_.Get("truncate").exists())) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, width_ - 1);
    if (first == last) last += 0.001;
    for (size_t i = 0; i < frequencies_.size(); ++i) {
      const float ramp =
          (static_cast<float>(i) - Rounded(first)) / Rounded(last - first);
      const float share_kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
      const float stretched =
          1 / (Rounded(factor) * Period(i)) * (1 - share_kept);
      const float kept = frequencies_[i] * share_kept;
      frequencies_[i] = stretched + kept;
    }

    const auto gain = [&](double weight) {
      return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
    };
    const double above = keys_.Number("mscale", 0, 0, kMostFactor);
    const double below = keys_.Number("mscale_all_dim", 0, 0, kMostFactor);
    SetScale(above > 0 && below > 0 ? gain(above) / gain(below) : gain(1));
  }

  // As it is within the original context.
  void LongRope() {
    keys_.Get("long_factor");
    const std::vector<JsonValue> factors = keys_.Get("short_factor").items();
    if (factors.size() != frequencies_.size() ||
        !absl::c_all_of(factors, [](JsonValue x) { return x.number() > 0; })) {
      keys_.Fail("short_factor", absl::StrCat("must list ", frequencies_.size(),
                                              " positive numbers"));
      return;
    }
    for (size_t i = 0; i < factors.size(); ++i) {
      frequencies_[i] =
          1 / (Rounded(factors[i].number().value_or(1)) * Period(i));
    }
    const double factor = Factor("factor", context_ / original_context_);
    SetScale(factor <= 1 ? 1
                         : std::sqrt(1 + std::log(factor) /
                                             std::log(original_context_)));
  }

 private:
  // The positions in which an unscaled pair turns by one radian.
  float Period(size_t pair) const {
    const float exponent = static_cast<float>(2 * pair) / Rounded(width_);
    return Rounded(std::pow(double{Rounded(theta_)}, double{exponent}));
  }

  void SetScale(double fallback) {
    rotary_.scale = Rounded(Factor("attention_factor", fallback));
  }

  ConfigKeys& keys_;
  const double theta_;
  const double original_context_;
  const double width_;
  const double context_;
  Rotary& rotary_;
  std::vector<float>& frequencies_;
};

double Theta(ConfigKeys& keys, double fallback) {
  return keys.Number("rope_theta", fallback, 1, 1e30);
}

}  // namespace

void ReadRotary(ConfigKeys& config, double default_theta,
                Architecture& architecture) {
  // The old spelling replaces the new one whole.
  ConfigKeys old_keys = config.Object("rope_scaling");
  ConfigKeys new_keys = config.Object("rope_parameters");
  ConfigKeys& keys = old_keys.empty() ? new_keys : old_keys;
  const double theta = Theta(keys, Theta(config, default_theta));
  if (Theta(new_keys, theta) != theta) {
    new_keys.Fail("rope_theta",
                  "would be lost, as 'rope_scaling' replaces its object; move "
                  "the scaling into 'rope_parameters'");
  }
  const auto context = [](ConfigKeys& source, int64_t fallback) {
    return source.Int(kOriginalContext, fallback, 1, int64_t{1} << 40);
  };
  const int64_t original =
      context(config, context(keys, architecture.sizes.sequence));
  constexpr char kShare[] = "partial_rotary_factor";
  const double share =
      keys.Number(kShare, config.Number(kShare, 1, 0, 1), 0, 1);

  Scaling scaling(keys, theta, static_cast<double>(original), architecture);
  const std::string_view type =
      keys.String("rope_type", keys.String("type", "default"));
  // Past their first context, dynamic and longrope turn every token of a batch
  // by angles that depend on its longest row. Packing or a cache would change
  // those, so such positions are refused.
  if (type == "dynamic") {
    scaling.Factor("factor");
    architecture.position_limit =
        std::min(architecture.sizes.sequence, kExactPositions);
  } else if (type == "longrope") {
    scaling.LongRope();
    architecture.position_limit = std::min(original, kExactPositions);
  } else if (type == "linear") {
    scaling.Linear(scaling.Factor("factor"));
  } else if (type == "llama3") {
    scaling.Llama3();
  } else if (type == "yarn") {
    scaling.Yarn();
  } else if (type == "proportional") {
    scaling.Proportional(share);
  } else if (type != "default") {
    keys.Fail(keys.Has("rope_type") ? "rope_type" : "type",
              absl::StrCat("is '", type,
                           "', but must be default, linear, dynamic, yarn, "
                           "longrope, llama3 or proportional"));
  }
  if (share != 1 && type != "proportional") {
    // `transformers` ignores it or fails, and other libraries honour it.
    config.Fail(kShare, "is supported only with the rope_type 'proportional'");
  }
  if (!absl::c_all_of(architecture.rotary.frequencies,
                      [](float x) { return std::isfinite(x); })) {
    keys.Fail("rope_type", "gives frequencies that are not finite");
  }
  keys.Get("finetuned");  // A note in YaRN's own configs.
  for (const auto& [key, value] : keys.Unread()) {
    keys.Fail(key,
              absl::StrCat("is not supported with the rope_type '", type, "'"));
  }
}

}  // namespace regatta::models
