#ifndef REGATTA_OPS_PASSES_FLOAT32_OPS_H_
#define REGATTA_OPS_PASSES_FLOAT32_OPS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/core/function.h"

namespace regatta::ops {

bool IsProduct(const ir::Op& op);

// The parameters whose next values are outputs, by having their names.
ir::ValueIds StateOf(const ir::Function& function);

// The ops that must stay in float32 because of what their numbers mean. A
// layer's activations bear a relative error. A position, an angle or a counter
// does not: bfloat16 has no 257, and the cosine of 256 is quite another number.
class Float32Ops {
 public:
  // `function` is read only here.
  static Float32Ops Find(const ir::Function& function);

  bool Contains(size_t op) const { return kept_[op]; }
  const Float32Ops& OfRegion(size_t op, size_t region) const {
    return regions_[op][region];
  }

 private:
  // What went into a float32 value: a set of these.
  using Sources = unsigned;
  static constexpr Sources kLayer = 1;  // A product, or an embedding.
  static constexpr Sources kCount = 2;  // Integers, or state.
  static constexpr Sources kData = 4;   // An input.

  // How many of its digits a value's readers need.
  enum class Need : uint8_t {
    kFew,
    kUnlessLayer,  // All, unless only layers went into it.
    kAll,
  };

  explicit Float32Ops(const ir::Function& function);

  Sources SourcesOfOperands(const ir::Op& op) const;
  void FindSources(const ir::Function& function);
  void FindSourcesInRegions(const ir::Op& op, std::vector<Float32Ops>& inner);

  // Decides on one op, and returns what that needs of its operands.
  Need Decide(const ir::Function& function, size_t index);
  void FindNeeds(const ir::Function& function);
  void FindNeedsInRegions(const ir::Op& op, std::vector<Float32Ops>& inner);

  std::vector<Sources> sources_;  // For each value.
  std::vector<Need> needs_;
  std::vector<bool> kept_;  // For each op.
  std::vector<std::vector<Float32Ops>> regions_;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_FLOAT32_OPS_H_
