#ifndef REGATTA_CLI_COMPLETE_OPTIONS_H_
#define REGATTA_CLI_COMPLETE_OPTIONS_H_

// The rules that tie options to each other and to the model.

#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "cli/options.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "runtime/device/open_device.h"
#include "runtime/session/session.h"

namespace regatta::cli {

// Refuses with the message of the first rule that does not hold.
absl::Status Require(
    std::initializer_list<std::pair<bool, std::string_view>> rules);

absl::StatusOr<ProcessMesh> RequiredMesh(const Options& options);

// For a program that is its own ranks: refuses a device that it was built
// without, before any work. It is inline so that the Python module, which does
// not call it, links no device.
inline absl::Status CheckDeviceIsBuilt(DeviceKind device) {
  if (device == DeviceKind::kCpu) return absl::OkStatus();
  return Annotate(RequireGpuSupport(), "--device");
}

// Refuses an input whose sizes neither the model nor `shapes` has, and advises
// --shape or the `other_way`.
absl::Status CheckSizesAreKnown(const Model& model,
                                const ops::InputShapes& shapes,
                                std::string_view other_way);

// Unless something else gives a language model its sizes, each device and
// microbatch gets one row of `tokens`, or of as many as the model takes.
absl::Status DefaultTokenShape(const Model& model, int64_t tokens,
                               Options& options);

// Reads --plan, which gives what no option does, and checks the result. With
// `may_train`, a plan for training implies --train.
absl::Status CompletePlanOptions(const Model& model, Options& options,
                                 bool may_train = false);

// These do that too, and set the default tolerance.
absl::StatusOr<SessionOptions> SessionOptionsFor(const Model& model,
                                                 Options& options);
absl::StatusOr<TrainerOptions> TrainerOptionsFor(const Model& model,
                                                 Options& options);

// CompletePlanOptions for generating, which takes one device unless told
// otherwise.
absl::Status CompleteGenerateOptions(const Model& model, Options& options);

// Refuses options for sampling that would do nothing.
absl::Status CheckSampling(const Options& options);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_COMPLETE_OPTIONS_H_
