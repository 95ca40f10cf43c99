#ifndef REGATTA_TESTS_PROPERTY_PADDLE_PROGRAM_H_
#define REGATTA_TESTS_PROPERTY_PADDLE_PROGRAM_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/attribute.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"

namespace regatta {

// A small program of Paddle's ops with its float32 inputs, built in place and
// run on ranks that are threads.
class PaddleProgram {
 public:
  using Slots = std::vector<std::pair<std::string, std::vector<std::string>>>;
  using Attributes = std::vector<std::pair<std::string, Attribute>>;

  void Input(const std::string& name, const Shape& shape,
             absl::Span<const double> data);
  void Op(const std::string& type, const Slots& inputs, const Slots& outputs,
          const Attributes& attrs = {});
  void Unary(const std::string& type, const std::string& x,
             const std::string& out, const Attributes& attrs = {});

  absl::StatusOr<StepPlan> Plan(std::string_view mesh, std::string_view pins,
                                const std::vector<std::string>& outputs);

  // The whole outputs.
  absl::StatusOr<std::vector<Tensor>> Run(const StepPlan& compiled,
                                          bool fuse = true) const;

 private:
  Model model_;
  std::vector<Tensor> inputs_;
};

}  // namespace regatta

#endif  // REGATTA_TESTS_PROPERTY_PADDLE_PROGRAM_H_
