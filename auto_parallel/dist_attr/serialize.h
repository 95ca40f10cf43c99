#ifndef REGATTA_AUTO_PARALLEL_DIST_ATTR_SERIALIZE_H_
#define REGATTA_AUTO_PARALLEL_DIST_ATTR_SERIALIZE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "auto_parallel/dist_attr/operator_dist_attr.h"
#include "auto_parallel/dist_attr/tensor_dist_attr.h"
#include "auto_parallel/layout/process_mesh.h"

// To and from the bytes of Paddle's auto_parallel.proto. A round trip keeps
// every field. Paddle skips the ones that it lacks, so it does not see partial
// status, inner factors or parts of axes.

namespace regatta {

std::string SerializeToString(const ProcessMesh& mesh);
std::string SerializeToString(const TensorDistAttr& attr);
std::string SerializeToString(const OperatorDistAttr& attr);

absl::StatusOr<ProcessMesh> ParseProcessMesh(std::string_view bytes);
absl::StatusOr<TensorDistAttr> ParseTensorDistAttr(std::string_view bytes);
absl::StatusOr<OperatorDistAttr> ParseOperatorDistAttr(std::string_view bytes);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_DIST_ATTR_SERIALIZE_H_
