#include "ops/rewrite/flash_attention.h"

#include <cstdint>
#include <iterator>
#include <utility>

#include "ops/defs/queries.h"

namespace regatta::rewrite {
namespace {

bool PassesScoresOn(const ir::Op& op) {
  using enum ops::OpKind;
  const ops::OpKind kind = ops::KindOf(op);
  return kind == kElementwise || kind == kCast || kind == kAlias ||
         op.type == "softmax";
}

}  // namespace

std::vector<std::vector<int>> FindFlashAttention(const ir::Function& function) {
  const std::vector<int> uses = function.UseCounts();
  std::vector<int> sole_readers(function.values.size(), -1);
  for (int index = 0; index < std::ssize(function.ops); ++index) {
    for (const ir::ValueId input : function.ops[index].inputs) {
      if (uses[input] == 1) sole_readers[input] = index;
    }
  }
  const auto elements = [&](int index) {
    return function.TypeOf(function.ops[index].outputs[0]).num_elements();
  };
  std::vector<std::vector<int>> found;
  for (int first = 0; first < std::ssize(function.ops); ++first) {
    if (function.ops[first].type != "matmul") continue;
    std::vector<int> chain = {first};
    bool has_softmax = false;
    int next = 0;
    while ((next = sole_readers[function.ops[chain.back()].outputs[0]]) >= 0 &&
           PassesScoresOn(function.ops[next]) &&
           elements(next) == elements(first)) {
      has_softmax |= function.ops[next].type == "softmax";
      chain.push_back(next);
    }
    if (has_softmax && next >= 0 && function.ops[next].type == "matmul") {
      found.emplace_back(std::move(chain)).push_back(next);
    }
  }
  return found;
}

}  // namespace regatta::rewrite
