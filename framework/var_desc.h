#ifndef REGATTA_FRAMEWORK_VAR_DESC_H_
#define REGATTA_FRAMEWORK_VAR_DESC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/paddle_types.h"

namespace regatta {

// A variable of a program. New, it is a dense float32 tensor of rank 0.
class VarDesc {
 public:
  explicit VarDesc(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }

  VarType type() const { return type_; }
  void set_type(VarType type) { type_ = type; }

  // Whether it outlives a run, as weights do.
  bool persistable() const { return persistable_; }
  void set_persistable(bool value) { persistable_ = value; }

  // The element type and sizes (-1 is unknown) of a tensor, of selected rows or
  // of a tensor array's items. They mean nothing for other types of var.
  PaddleDataType dtype() const { return dtype_; }
  void set_dtype(PaddleDataType dtype) { dtype_ = dtype; }
  void set_dtype(DataType dtype) { dtype_ = ToPaddleDataType(dtype); }
  const std::vector<int64_t>& shape() const { return shape_; }
  void set_shape(std::vector<int64_t> shape) { shape_ = std::move(shape); }

  // The dtype and shape together. Unimplemented, naming the var, unless it is a
  // dense tensor whose dtype is a DataType.
  absl::StatusOr<TensorType> tensor_type() const;

  // Above 0, the tensor holds variable-length sequences.
  int32_t lod_level() const { return lod_level_; }
  void set_lod_level(int32_t level) { lod_level_ = level; }

  // Empty where the file does not say, as a .pdmodel often does not.
  std::optional<bool> stop_gradient() const { return stop_gradient_; }
  void set_stop_gradient(bool value) { stop_gradient_ = value; }
  std::optional<bool> trainable() const { return trainable_; }
  void set_trainable(bool value) { trainable_ = value; }

  // The items of a PIR vector, whose type is kTuple.
  const std::vector<VarDesc>& elements() const { return elements_; }
  void set_elements(std::vector<VarDesc> elements) {
    elements_ = std::move(elements);
  }

  // What else the file said, in wire format, for writing it back.
  const std::string& other_fields() const { return other_fields_; }
  void set_other_fields(std::string bytes) { other_fields_ = std::move(bytes); }

 private:
  std::string name_;
  VarType type_ = VarType::kLodTensor;
  PaddleDataType dtype_ = PaddleDataType::kFloat32;
  std::vector<int64_t> shape_;
  int32_t lod_level_ = 0;
  bool persistable_ = false;
  std::optional<bool> stop_gradient_;
  std::optional<bool> trainable_;
  std::vector<VarDesc> elements_;
  std::string other_fields_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_VAR_DESC_H_
