#include "framework/var_desc.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {

absl::StatusOr<TensorType> VarDesc::tensor_type() const {
  const auto about_me = [this](const absl::Status& status) {
    return Annotate(status, absl::StrCat("var '", name_, "'"));
  };
  if (type_ != VarType::kLodTensor) {
    return about_me(absl::UnimplementedError(absl::StrCat(
        "its type is ", VarTypeName(type_), ", not a dense tensor")));
  }
  const absl::StatusOr<DataType> dtype = FromPaddleDataType(dtype_);
  if (!dtype.ok()) return about_me(dtype.status());

  TensorType type{*dtype, {}};
  Shape smallest;
  for (const int64_t size : shape_) {
    // Paddle multiplies by unknown sizes, so any negative one is unknown.
    type.shape.push_back(std::max(size, kUnknownSize));
    smallest.push_back(size < 0 ? 1 : size);
  }
  if (absl::Status fits = CheckShape(smallest); !fits.ok()) {
    return about_me(fits);
  }
  return type;
}

}  // namespace regatta
