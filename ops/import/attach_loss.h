#ifndef REGATTA_OPS_IMPORT_ATTACH_LOSS_H_
#define REGATTA_OPS_IMPORT_ATTACH_LOSS_H_

#include "ops/import/import.h"
#include "ops/import/training.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {

// The loss of `output` by the criterion of `training`. Labels that the model
// does not take become a new input. Errors go to the walker's builder.
Value AttachLoss(const TrainingImport& training, const InputShapes& shapes,
                 Value output, Walker& walker);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_ATTACH_LOSS_H_
