#include "ops/autodiff/match_weights.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/match_names.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"

namespace regatta::ops {

std::string ListNames(absl::Span<const ModelTensor> tensors) {
  constexpr size_t kMost = 8;
  return absl::StrCat(
      absl::StrJoin(tensors.subspan(0, kMost), ", ",
                    [](std::string* out, const ModelTensor& tensor) {
                      out->append(tensor.name);
                    }),
      tensors.size() > kMost ? ", ..." : "");
}

absl::Status MatchWeights(
    absl::Span<const ModelTensor> parameters, std::string_view flag,
    absl::Span<const std::string> globs,
    absl::FunctionRef<void(size_t, const std::string&)> found) {
  NameList patterns;
  NameList weights;
  for (const std::string& glob : globs) patterns.push_back(&glob);
  for (const ModelTensor& weight : parameters) {
    weights.push_back(&weight.name);
  }
  std::vector<bool> matches(globs.size());
  const auto note = [&](size_t glob, size_t weight) {
    matches[glob] = true;
    found(glob, *weights[weight]);
  };
  REGATTA_RETURN_IF_ERROR(Annotate(MatchNames(patterns, weights, note), flag));
  for (size_t i = 0; i < globs.size(); ++i) {
    if (matches[i]) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(flag, ": '", globs[i], "' matches no weight",
                     DidYouMean(globs[i], parameters, &ModelTensor::name),
                     "; the weights are: ", ListNames(parameters)));
  }
  return absl::OkStatus();
}

}  // namespace regatta::ops
