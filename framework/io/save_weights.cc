#include "framework/io/save_weights.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/framework.pb.h"
#include "framework/paddle_types.h"

namespace regatta {
namespace {

std::string HeaderOf(const TensorType& type) {
  proto::TensorDesc desc;
  desc.set_dtype(static_cast<int32_t>(ToPaddleDataType(type.dtype)));
  desc.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  const auto size = static_cast<uint32_t>(desc.ByteSizeLong());
  // Two versions and the count of LoD levels between them, which are all 0.
  std::string header(2 * sizeof(uint32_t) + sizeof(uint64_t), '\0');
  header.append(reinterpret_cast<const char*>(&size), sizeof(size));
  return header + desc.SerializeAsString();
}

}  // namespace

absl::Status SaveWeights(
    const std::string& path, absl::Span<const ModelTensor> parameters,
    absl::FunctionRef<absl::StatusOr<Tensor>(const std::string&)> fetch) {
  return WriteFileInParts(path, [&](AppendBytes append) {
    return AppendWeights(parameters, fetch, append);
  });
}

absl::Status AppendWeights(
    absl::Span<const ModelTensor> parameters,
    absl::FunctionRef<absl::StatusOr<Tensor>(const std::string&)> fetch,
    AppendBytes append) {
  for (const ModelTensor& parameter : parameters) {
    REGATTA_ASSIGN_OR_RETURN(const Tensor tensor, fetch(parameter.name));
    if (tensor.type() != parameter.type) {
      return absl::InvalidArgumentError(absl::StrCat(
          "weight '", parameter.name, "' is ", tensor.type().ToString(),
          ", but the program needs ", parameter.type.ToString()));
    }
    REGATTA_RETURN_IF_ERROR(append(HeaderOf(tensor.type())));
    REGATTA_RETURN_IF_ERROR(
        append(std::string_view(tensor.data<char>(), tensor.byte_size())));
  }
  return absl::OkStatus();
}

}  // namespace regatta
