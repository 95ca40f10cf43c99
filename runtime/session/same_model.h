#ifndef REGATTA_RUNTIME_SESSION_SAME_MODEL_H_
#define REGATTA_RUNTIME_SESSION_SAME_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "ops/collective/communicator.h"
#include "runtime/session/loaded_model.h"

namespace regatta {

// A collective that opens the model whose FingerprintWithFiles was `planned` on
// rank 0's machine. Ranks that find other files at `path`, as on another
// machine, compare all of their weights.
absl::StatusOr<LoadedModel> OpenOnRanks(const std::string& path,
                                        const std::string& planned,
                                        Communicator& world);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_SAME_MODEL_H_
