#include "ops/models/seeded_weights.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>

#include "absl/strings/match.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "framework/io/save_weights.h"

namespace regatta::models {
namespace {

using Weight = ProgramWriter::Weight;

// So that a slip in a size does not fill the disk.
constexpr int64_t kMaxElements = int64_t{1} << 32;

Tensor InitialValues(const Weight& weight, std::mt19937& random) {
  Tensor tensor = Tensor::Full({DataType::kFloat32, weight.shape}, 0);
  const absl::Span<float> values(tensor.data<float>(), tensor.num_elements());
  if (!weight.trainable) {
    const int64_t width = weight.shape[1];
    const bool is_cos = absl::EndsWith(weight.name, "cos");
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t position = i / width;
      const auto pair = static_cast<double>(i % (width / 2));
      const double angle =
          static_cast<double>(position) *
          std::pow(1e4, -2 * pair / static_cast<double>(width));
      values[i] =
          static_cast<float>(is_cos ? std::cos(angle) : std::sin(angle));
    }
  } else if (weight.shape.size() > 1) {
    // Uniform, with a standard deviation of 0.02.
    for (float& value : values) {
      value = (static_cast<float>(random()) * 0x1p-31F - 1) * 0.0346F;
    }
  } else if (absl::EndsWith(weight.name, ".w")) {
    std::ranges::fill(values, 1.0F);
  }
  return tensor;
}

}  // namespace

absl::Status WriteSeededWeights(std::vector<Weight> weights,
                                const std::string& path) {
  int64_t elements = 0;
  for (const Weight& weight : weights) elements += NumElements(weight.shape);
  if (elements > kMaxElements) {
    return absl::InvalidArgumentError(
        "weights are written only up to 16 GiB; planning needs none");
  }
  std::ranges::sort(weights, {}, &Weight::name);
  std::mt19937 random(weights.size());
  std::vector<ModelTensor> parameters;
  for (const Weight& weight : weights) {
    parameters.push_back(
        {weight.name, weight.name, {DataType::kFloat32, weight.shape}});
  }
  auto next = weights.begin();
  return SaveWeights(path, parameters, [&](const std::string&) {
    return InitialValues(*next++, random);
  });
}

}  // namespace regatta::models
