// Fused equals unfused, on random programs of Paddle's ops. The fused side also
// counts its axes from the end, and is split.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"
#include "runtime/step/compare.h"
#include "tests/property/paddle_program.h"

namespace regatta {
namespace {

// A seed gives the same program whichever way its axes are counted.
class RandomChain {
 public:
  RandomChain(uint64_t seed, bool from_end)
      : random_(seed), from_end_(from_end), shape_(random_.RandomShape(1, 4)) {
    vars.push_back(Input(shape_));
    for (int step = 0; step < 6; ++step) Grow();
    vars.erase(vars.begin());
  }

  PaddleProgram program;
  std::vector<std::string> vars;

 private:
  std::string Input(const Shape& shape) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    std::vector<double> data =
        random_.Data({DataType::kFloat32, shape}, -1, 1).ToDoubles();
    for (double& value : data) {
      if (!random_.OneIn(40)) continue;
      value = random_.Pick(
          {kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()});
    }
    std::string name = absl::StrCat("input", vars.size());
    program.Input(name, shape, data);
    return name;
  }

  void Grow() {
    const std::string x = vars.back();
    const std::string out = absl::StrCat("v", vars.size());
    const int64_t dim = random_.Int(0, std::ssize(shape_) - 1);
    const auto axis =
        static_cast<int32_t>(from_end_ ? dim - std::ssize(shape_) : dim);
    switch (random_.Int(0, 6)) {
      case 0:
        program.Unary(random_.Pick({"relu", "tanh", "sigmoid", "abs"}), x, out);
        break;
      case 1: {
        Shape other = shape_;
        other[dim] = 1;
        const char* type = random_.Pick(
            {"elementwise_add", "elementwise_mul", "elementwise_max"});
        program.Op(type, {{"X", {x}}, {"Y", {Input(other)}}}, {{"Out", {out}}});
        break;
      }
      case 2:
        program.Unary(random_.Pick({"softmax", "log_softmax", "cumsum"}), x,
                      out, {{"axis", axis}});
        break;
      case 3:
        program.Op("concat", {{"X", {x, x}}}, {{"Out", {out}}},
                   {{"axis", axis}});
        shape_[dim] *= 2;
        break;
      case 4:
        Transpose(x, out);
        break;
      default:
        Reduce(x, out, dim, axis);
    }
    vars.push_back(out);
  }

  void Transpose(const std::string& x, const std::string& out) {
    const Shape before = shape_;
    std::vector<int32_t> perm;
    for (int64_t dim : random_.Permutation(static_cast<int>(before.size()))) {
      shape_[perm.size()] = before[dim];
      perm.push_back(static_cast<int32_t>(dim));
    }
    program.Unary("transpose2", x, out, {{"axis", perm}});
  }

  void Reduce(const std::string& x, const std::string& out, int64_t dim,
              int32_t axis) {
    const char* type = shape_[dim] == 0
                           ? "reduce_sum"
                           : random_.Pick({"reduce_sum", "reduce_mean",
                                           "reduce_max", "reduce_min"});
    const bool keep = shape_.size() == 1 || random_.Bool();
    program.Unary(type, x, out,
                  {{"dim", std::vector{axis}}, {"keep_dim", keep}});
    shape_[dim] = 1;
    if (!keep) shape_.erase(shape_.begin() + dim);
  }

  ops::ExampleSource random_;
  bool from_end_;
  Shape shape_;
};

absl::StatusOr<std::vector<Tensor>> RunChain(uint64_t seed, bool fuse) {
  RandomChain chain(seed, /*from_end=*/fuse);
  REGATTA_ASSIGN_OR_RETURN(
      const StepPlan compiled,
      chain.program.Plan(fuse && seed % 2 == 0 ? "2" : "1", "",
                         {chain.vars[2], chain.vars.back()}));
  return chain.program.Run(compiled, fuse);
}

TEST(FusedTest, EqualsUnfusedWithNegativeAxesEmptySizesAndNans) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_OK_AND_ASSIGN(const auto fused, RunChain(seed, true));
    ASSERT_OK_AND_ASSIGN(const auto unfused, RunChain(seed, false));
    for (size_t i = 0; i < unfused.size(); ++i) {
      const Difference difference = Compare(fused[i], unfused[i]);
      EXPECT_LE(difference.max_abs_error,
                1e-5 * std::max(difference.largest_value, 1.0));
    }
  }
}

}  // namespace
}  // namespace regatta
