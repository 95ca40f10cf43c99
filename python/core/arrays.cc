#include "python/core/arrays.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "nanobind/ndarray.h"
#include "python/core/call.h"

namespace regatta::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Given = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

// All that NumPy has of Regatta's types.
constexpr std::pair<DataType, Code> kCodes[] = {
    {DataType::kBool, Code::Bool},
    {DataType::kInt8, Code::Int},
    {DataType::kUInt8, Code::UInt},
    {DataType::kInt16, Code::Int},
    {DataType::kInt32, Code::Int},
    {DataType::kInt64, Code::Int},
    {DataType::kFloat16, Code::Float},
    {DataType::kFloat32, Code::Float},
    {DataType::kFloat64, Code::Float},
    {DataType::kComplex64, Code::Complex},
    {DataType::kComplex128, Code::Complex},
};

nb::dlpack::dtype DlpackType(const std::pair<DataType, Code>& entry) {
  return {static_cast<uint8_t>(entry.second),
          static_cast<uint8_t>(8 * SizeOf(entry.first)), 1};
}

Tensor TensorOf(const std::string& name, const Given& array) {
  const auto* entry = std::ranges::find(kCodes, array.dtype(), DlpackType);
  if (entry == std::end(kCodes)) {
    RaiseIfError(absl::UnimplementedError(
        absl::StrCat("the dtype of '", name, "' is not supported")));
  }
  Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  RaiseIfError(Annotate(CheckShape(shape), name));
  return Tensor({entry->first, std::move(shape)},
                const_cast<void*>(array.data()),
                std::make_shared<const Given>(array));
}

nb::object ArrayOf(const std::string& name, const Tensor& tensor) {
  const auto* entry = std::ranges::find(kCodes, tensor.dtype(),
                                        &std::pair<DataType, Code>::first);
  if (entry == std::end(kCodes)) {
    RaiseIfError(absl::UnimplementedError(
        absl::StrCat(name, ": NumPy has no ", DataTypeName(tensor.dtype()))));
  }
  auto* kept = new Tensor(tensor);
  const nb::capsule owner(
      kept, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(kept->bytes(), shape.size(), shape.data(),
                                owner, nullptr, DlpackType(*entry))
      .cast();
}

}  // namespace

Dataset DatasetFrom(const nb::dict& arrays, bool copies) {
  Dataset data = DatasetOf({});
  for (const auto& [key, given] : arrays) {
    const std::string name = FromPython(key);
    if (nb::isinstance<nb::str>(given)) {
      data.arrays.emplace(name, absl::InvalidArgumentError(FromPython(given)));
      continue;
    }
    const auto pair = nb::borrow<nb::tuple>(given);
    const Tensor tensor = TensorOf(name, nb::cast<Given>(pair[0]));
    ArrayRows array = RowsOf(copies ? tensor.Clone() : tensor);
    array.stored_dtype = FromPython(pair[1]);
    data.arrays.emplace(name, std::move(array));
  }
  return data;
}

std::vector<NamedTensor> CopiesOf(const nb::dict& arrays) {
  std::vector<NamedTensor> tensors;
  for (const auto& [key, given] : arrays) {
    const std::string name = FromPython(key);
    const auto array = nb::cast<Given>(nb::cast<nb::tuple>(given)[0]);
    tensors.push_back({name, TensorOf(name, array).Clone()});
  }
  return tensors;
}

nb::dict ArraysOf(absl::Span<const NamedTensor> tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    arrays[ToPython(name)] = ArrayOf(name, tensor);
  }
  return arrays;
}

}  // namespace regatta::python
