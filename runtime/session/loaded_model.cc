#include "runtime/session/loaded_model.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "ops/import/import.h"

namespace regatta {
namespace {

std::string_view BytesOf(const Tensor& weight) {
  return {weight.data<char>(), static_cast<size_t>(weight.byte_size())};
}

absl::crc32c_t ExtendWithSamples(absl::crc32c_t crc, const Tensor& weight) {
  constexpr size_t kSampleBytes = 1024;
  const std::string_view bytes = BytesOf(weight);
  const size_t last = bytes.size() - std::min(bytes.size(), kSampleBytes);
  for (size_t start : {size_t{0}, last / 2, last}) {
    crc = absl::ExtendCrc32c(crc, bytes.substr(start, kSampleBytes));
  }
  MappedFile::Evict(bytes);
  return crc;
}

}  // namespace

absl::StatusOr<LoadedModel> LoadedModel::Open(const std::string& path) {
  LoadedModel loaded;
  REGATTA_ASSIGN_OR_RETURN(loaded.model_, LoadModel(path));
  REGATTA_RETURN_IF_ERROR(
      Annotate(ops::CheckSupported(ops::UnsupportedOps(loaded.model_)),
               loaded.model_.program_path));
  REGATTA_ASSIGN_OR_RETURN(loaded.weights_, MappedWeights::Open(loaded.model_));
  absl::crc32c_t crc{0};
  for (const NamedTensor& weight : loaded.weights_.tensors) {
    crc = ExtendWithSamples(crc, weight.tensor);
  }
  loaded.fingerprint_ = absl::StrCat(loaded.model_.fingerprint, "-", crc);
  return loaded;
}

std::string LoadedModel::FingerprintWithFiles() const {
  return absl::StrCat(fingerprint_, " ", weights_.Identity());
}

ParameterLoader LoadedModel::ParametersOf(const ir::Function& function) const {
  return [this, &function](int index) -> absl::StatusOr<Tensor> {
    REGATTA_ASSIGN_OR_RETURN(Tensor weight,
                             weights_.Find(function.parameters[index].name));
    // Once it has been packed or cut, its pages need not count as our memory.
    std::shared_ptr<const void> owner(weight.bytes(), [weight](const void*) {
      MappedFile::Evict(BytesOf(weight));
    });
    return Tensor(weight.type(), weight.bytes(), std::move(owner));
  };
}

}  // namespace regatta
