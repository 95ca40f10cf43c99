#ifndef REGATTA_OPS_IMPORT_TESTING_TEST_MODEL_H_
#define REGATTA_OPS_IMPORT_TESTING_TEST_MODEL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "framework/op_desc.h"
#include "ir/core/function.h"

namespace regatta::ops {

// A model that a test writes by hand, with the values of its inputs.
class TestModel {
 public:
  Model& model() { return model_; }

  void Input(const std::string& name, const Shape& shape,
             const std::vector<double>& values,
             DataType dtype = DataType::kFloat32);

  OpDesc& Op(const std::string& type, const std::vector<OpDesc::Slot>& inputs,
             const std::vector<OpDesc::Slot>& outputs,
             const std::vector<OpDesc::NamedAttribute>& attrs = {});

  // Imports the model, with these vars as its outputs.
  absl::StatusOr<ir::Function> Import(const std::vector<std::string>& outputs);

  // The value of a var, by the interpreter.
  absl::StatusOr<Tensor> Run(const std::string& output);

 private:
  Model model_;
  std::vector<Tensor> inputs_;
};

int64_t CountOps(const ir::Function& function, const std::string& type);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_TESTING_TEST_MODEL_H_
