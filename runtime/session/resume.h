#ifndef REGATTA_RUNTIME_SESSION_RESUME_H_
#define REGATTA_RUNTIME_SESSION_RESUME_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/manifest.h"

namespace regatta {

// Of the program and of every byte of its mapped `weights`.
std::string FingerprintModel(const Model& model,
                             absl::Span<const NamedTensor> weights);

inline constexpr char kDataSetting[] = "data set";

// Where the newest checkpoint left off, or the start if there is none. It must
// have been written with the same `settings`, but for changed data if that is
// accepted.
absl::StatusOr<RunRecord> FindResumePoint(
    const CheckpointFolder& folder, std::map<std::string, std::string> settings,
    bool accepts_changed_data);

// Adds what the user can do, to an error from reading the newest checkpoint.
absl::Status AdviseOnDamage(const CheckpointFolder& folder,
                            const absl::Status& error);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RESUME_H_
