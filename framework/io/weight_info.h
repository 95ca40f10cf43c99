#ifndef REGATTA_FRAMEWORK_IO_WEIGHT_INFO_H_
#define REGATTA_FRAMEWORK_IO_WEIGHT_INFO_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "framework/io/model.h"

namespace regatta {

// The .pdiparams.info that paddle.jit.save writes beside a .pdmodel.
struct WeightInfo {
  std::set<std::string> trainable;  // Of the model's parameters.
  std::string contents;             // Of the file, which holds only data.
};

// Fails unless the file is there and covers all the model's float weights. The
// message is a clause, such as "there is no m.pdiparams.info".
absl::StatusOr<WeightInfo> ReadWeightInfo(const Model& model);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_WEIGHT_INFO_H_
