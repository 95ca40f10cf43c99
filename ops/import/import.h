#ifndef REGATTA_OPS_IMPORT_IMPORT_H_
#define REGATTA_OPS_IMPORT_IMPORT_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/io/model.h"
#include "ir/core/function.h"

namespace regatta::ops {

using InputShapes = std::map<std::string, Shape>;

// Lowers what the model's outputs need to core ops, without reading weights.
// `shapes` needs an entry for each input that has an unknown size.
//
// The function's inputs and outputs are the model's, in order. Its parameters
// are those of the model's that it reads. Folding leaves dead ops behind.
absl::StatusOr<ir::Function> Import(const Model& model,
                                    const InputShapes& shapes);

// How often each op type that Import would refuse occurs among the ops that
// the outputs need, or among all ops if there are no outputs.
std::map<std::string, int64_t> UnsupportedOps(const Model& model);

// Whether Import accepts this op type: a .pdmodel's ("elementwise_add"), or a
// .json's with its dialect ("pd_op.add"). Ops that a user registered count.
bool IsSupportedOp(std::string_view type);

// The types with a built-in lowering, in order and without in-place variants.
std::vector<std::string> LoweredOpTypes();

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_IMPORT_H_
