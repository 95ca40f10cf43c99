#ifndef REGATTA_RUNTIME_CHECKPOINT_READER_H_
#define REGATTA_RUNTIME_CHECKPOINT_READER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/selection.h"
#include "framework/base/tensor.h"
#include "framework/io/file.h"
#include "runtime/checkpoint/manifest.h"

namespace regatta {

// Reads any part of a checkpoint's tensors, whatever the mesh that wrote it.
// It trusts nothing in the files, and every fault in them is bad input.
class CheckpointReader {
 public:
  // Reads only the manifest.
  static absl::StatusOr<CheckpointReader> Open(const std::string& checkpoint);

  const Manifest& manifest() const { return manifest_; }

  bool Has(const std::string& parameter, const std::string& slot) const {
    return entries_.contains({parameter, slot});
  }

  // The selected elements of a tensor that must have this `type`. It touches
  // only the pieces that hold them, and compares each one's checksum.
  absl::StatusOr<Tensor> Read(const std::string& parameter,
                              const std::string& slot, const TensorType& type,
                              const Selection& selection);

 private:
  struct ShardFile {
    int64_t size = 0;
    std::shared_ptr<const MappedFile> mapping;
  };
  struct Entry {
    size_t index = 0;
    std::vector<int64_t> offsets;  // Of each piece, in its file.
  };

  CheckpointReader(std::string checkpoint, Manifest manifest);

  absl::StatusOr<std::string_view> ContentsOf(int rank);

  std::string checkpoint_;
  Manifest manifest_;
  std::map<std::pair<std::string, std::string>, Entry> entries_;
  std::map<int, ShardFile> files_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CHECKPOINT_READER_H_
