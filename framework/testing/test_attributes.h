#ifndef REGATTA_FRAMEWORK_TESTING_TEST_ATTRIBUTES_H_
#define REGATTA_FRAMEWORK_TESTING_TEST_ATTRIBUTES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "framework/attribute.h"

namespace regatta {

// One attribute of each of Paddle's types, in the order of their numbers.
inline std::vector<Attribute> AttributeOfEachType() {
  return {
      -7,
      0.5F,
      "text",
      std::vector<int32_t>{1, -2},
      std::vector<float>{1.5F},
      std::vector<std::string>{"a", ""},
      true,
      std::vector<bool>{true, false},
      BlockRef{1},
      int64_t{1} << 40,
      std::vector<BlockRef>{{2}, {3}},
      std::vector<int64_t>{int64_t{-1} << 40},
      std::vector<double>{0.1},
      VarRef{"v"},
      std::vector<VarRef>{{"v"}, {"w"}},
      0.1,
      Scalar(Complex{1, -2}),
      std::vector<Scalar>{true, int64_t{3}, 2.5, Complex{0, 1}},
  };
}

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_TESTING_TEST_ATTRIBUTES_H_
