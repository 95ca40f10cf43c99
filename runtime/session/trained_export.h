#ifndef REGATTA_RUNTIME_SESSION_TRAINED_EXPORT_H_
#define REGATTA_RUNTIME_SESSION_TRAINED_EXPORT_H_

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/data_type.h"
#include "runtime/checkpoint/export.h"
#include "runtime/checkpoint/export_folder.h"

namespace regatta {

class Trainer;

struct ExportRequest {
  // A prefix for a saved program. A folder for a model that came as one, and
  // for an adapter.
  std::string path;

  // Only what LoRA has trained. Otherwise the factors are merged.
  bool is_adapter = false;

  std::optional<DataType> dtype;  // Of a folder's tensors.

  // Of a saved program: the outputs to keep, if not all, and another program
  // with the same weights to write in its place.
  std::vector<std::string> outputs;
  std::string program;
};

// What a training has learnt, in the form that its model came in or as an
// adapter. Prepare it before training, so as not to fail afterwards.
class TrainedExport {
 public:
  static absl::StatusOr<TrainedExport> Prepare(const Trainer& trainer,
                                               const ExportRequest& request);

  absl::Status Write(Trainer& trainer) const;

  // Its files or its folder, for a message.
  std::string Describe() const;

 private:
  explicit TrainedExport(std::variant<Export, FolderExport> target)
      : target_(std::move(target)) {}

  std::variant<Export, FolderExport> target_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_TRAINED_EXPORT_H_
