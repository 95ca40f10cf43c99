#ifndef REGATTA_OPS_IMPORT_TRAINING_PROGRAM_H_
#define REGATTA_OPS_IMPORT_TRAINING_PROGRAM_H_

#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "framework/program_desc.h"
#include "ops/import/training.h"

namespace regatta::ops::lowering {

// The model's program with each layer in its mode, and with a stop wherever a
// gradient ends. Saving can lose either, so this refuses where the file could
// have come from models that train differently, unless `training` says which.
absl::StatusOr<ProgramDesc> ProgramToTrain(const Model& model,
                                           const TrainingImport& training);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_TRAINING_PROGRAM_H_
