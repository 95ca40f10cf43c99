#ifndef REGATTA_OPS_MODELS_SEEDED_WEIGHTS_H_
#define REGATTA_OPS_MODELS_SEEDED_WEIGHTS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ops/models/program_writer.h"

namespace regatta::models {

// Writes a .pdiparams file as a decoder's training would start: small noise in
// matrices, ones in norms, zeros in biases, and the rotary tables.
absl::Status WriteSeededWeights(std::vector<ProgramWriter::Weight> weights,
                                const std::string& path);

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_SEEDED_WEIGHTS_H_
