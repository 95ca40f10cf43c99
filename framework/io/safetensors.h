#ifndef REGATTA_FRAMEWORK_IO_SAFETENSORS_H_
#define REGATTA_FRAMEWORK_IO_SAFETENSORS_H_

// A safetensors file is the length of its header in 8 bytes, that header in
// JSON, and the tensors' bytes with no gaps. An index is JSON that says which
// of several such files holds each tensor.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta {

class MappedFile;

// As a header spells it, such as "BF16". Empty if the format lacks the type.
std::string_view SafetensorsDtypeName(DataType dtype);

struct Safetensor {
  // What Map gives. For an 8-bit float that is bfloat16, which holds it
  // exactly. Empty for a type that Regatta cannot read.
  std::optional<DataType> MappedDtype() const;

  // Aliases the file and keeps it mapped, so the data is read-only and MAY BE
  // UNALIGNED. Only 8-bit floats are read here, to widen them.
  absl::StatusOr<Tensor> Map() const;

  std::string dtype;  // As the header spells it.
  Shape shape;
  std::string_view bytes;
  std::shared_ptr<const MappedFile> file;
};

struct Safetensors {
  // Maps one file, or those of an index, whose name ends in ".json". It reads
  // and checks only headers. Errors name the file and the tensor.
  static absl::StatusOr<Safetensors> Open(const std::string& path);

  struct File {
    std::string path;
    std::string format;  // From its metadata, such as "pt". May be empty.
    std::shared_ptr<const MappedFile> mapping;
  };
  const File& FileOf(const Safetensor& tensor) const;

  std::map<std::string, Safetensor> tensors;
  std::vector<File> files;  // Sorted by path.
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_SAFETENSORS_H_
