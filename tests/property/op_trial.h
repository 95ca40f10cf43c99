#ifndef REGATTA_TESTS_PROPERTY_OP_TRIAL_H_
#define REGATTA_TESTS_PROPERTY_OP_TRIAL_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/process_mesh.h"
#include "ops/defs/op_def.h"
#include "tests/property/trial.h"

namespace regatta {

// One random use of an op, once for each way in which its factors let it be
// split. A mesh axis of size 4 is tried as two parts.
absl::StatusOr<Trial> OpTrial(const ops::OpDef& def, const ProcessMesh& mesh,
                              uint64_t seed);

}  // namespace regatta

#endif  // REGATTA_TESTS_PROPERTY_OP_TRIAL_H_
