#ifndef REGATTA_FRAMEWORK_IO_SAVE_SAFETENSORS_H_
#define REGATTA_FRAMEWORK_IO_SAVE_SAFETENSORS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/file_parts.h"
#include "framework/io/model.h"

namespace regatta {

// The files that hold `tensors`, as Hugging Face names them: STEM.safetensors,
// or numbered ones and an index if that would have over `max_file_bytes`.
// Writing them holds one tensor at a time, which `fetch` gives by its `var`, in
// any float type. `tensors` must outlive the result.
std::vector<FileToWrite> SafetensorsFiles(
    const std::string& stem, absl::Span<const ModelTensor> tensors,
    int64_t max_file_bytes,
    const std::function<absl::StatusOr<Tensor>(const std::string&)>& fetch);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_SAVE_SAFETENSORS_H_
