#ifndef REGATTA_AUTO_PARALLEL_DIST_ATTR_TENSOR_DIST_ATTR_H_
#define REGATTA_AUTO_PARALLEL_DIST_ATTR_TENSOR_DIST_ATTR_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/dist_attr/annotated_fields.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"

namespace regatta {

class VarDesc;

// The shape that a var's TensorDistAttr describes. Readers, tensor arrays, step
// scopes, and feed and fetch lists have no dimensions.
Shape DistributedShapeOf(const VarDesc& var);

// How a tensor is distributed, in Paddle's words. Unlike a Layout it needs no
// shape, and may be built up through states that `verify` would reject.
class TensorDistAttr {
 public:
  // A dims_mapping's entry for a dimension that is not split.
  static constexpr int64_t kReplicated = -1;
  // The size of an AxisPart that is all of its axis, on whatever mesh.
  static constexpr int kWholeAxis = 0;

  TensorDistAttr();
  explicit TensorDistAttr(const VarDesc& var);  // Fully replicated.
  TensorDistAttr(ProcessMesh mesh, absl::Span<const int64_t> dims_mapping);
  // Loses nothing: ToLayout(layout.shape()) is `layout`, which is on `mesh`.
  static TensorDistAttr FromLayout(const Layout& layout, ProcessMesh mesh);

  TensorDistAttr(const TensorDistAttr&);
  TensorDistAttr(TensorDistAttr&&) noexcept;
  TensorDistAttr& operator=(const TensorDistAttr&);
  TensorDistAttr& operator=(TensorDistAttr&&) noexcept;
  ~TensorDistAttr();

  // Verifies first. Anything split or partial needs a mesh.
  absl::StatusOr<Layout> ToLayout(absl::Span<const int64_t> shape) const;

  const ProcessMesh& process_mesh() const { return process_mesh_; }
  void set_process_mesh(ProcessMesh mesh) { process_mesh_ = std::move(mesh); }

  // Three views of the split, each saying more than the one before. Setting any
  // replaces all three.
  //
  // For each dimension, the major mesh axis that splits it, or kReplicated.
  std::vector<int64_t> dims_mapping() const;
  void set_dims_mapping(absl::Span<const int64_t> mapping);
  // All the axes, from major to minor.
  std::vector<std::vector<int64_t>> multi_dims_mapping() const;
  void set_multi_dims_mapping(const std::vector<std::vector<int64_t>>& mapping);
  // Also inner factors and parts of axes. A dimension's only piece has the size
  // kUnknownSize, and a whole axis has the size kWholeAxis.
  const std::vector<DimLayout>& dims() const { return dims_; }
  void set_dims(std::vector<DimLayout> dims);

  // The tensor is the reduction of what the devices along these axes hold.
  bool is_partial() const { return !partial_.empty(); }
  std::vector<int64_t> partial_dims() const;
  const Axes& partial_axes() const { return partial_; }
  Reduction partial_reduction() const { return reduction_; }
  void set_partial_status(absl::Span<const int64_t> axes,
                          Reduction reduction = Reduction::kSum);
  void set_partial_axes(Axes axes, Reduction reduction);
  void clean_partial_status() { set_partial_status({}); }

  int64_t batch_dim() const { return batch_dim_; }
  void set_batch_dim(int64_t dim) { batch_dim_ = dim; }

  // Which sizes may change between runs. Empty if none does.
  const std::vector<bool>& dynamic_dims() const { return dynamic_dims_; }
  void set_dynamic_dims(std::vector<bool> dims) {
    dynamic_dims_ = std::move(dims);
  }

  // Paddle's number for a virtual pipeline stage.
  int64_t chunk_id() const { return chunk_id_; }
  void set_chunk_id(int64_t id) { chunk_id_ = id; }

  const AnnotatedFields& annotated() const { return annotated_; }
  bool is_annotated(std::string_view field) const;
  void mark_annotated(std::string_view field);
  void clear_annotated();

  // Each checks its argument as a new value for the field.
  absl::Status verify_process_mesh(const ProcessMesh& mesh) const;
  absl::Status verify_dims_mapping(absl::Span<const int64_t> mapping,
                                   absl::Span<const int64_t> shape) const;
  static absl::Status verify_batch_dim(int64_t dim,
                                       absl::Span<const int64_t> shape);
  static absl::Status verify_dynamic_dims(const std::vector<bool>& dims,
                                          absl::Span<const int64_t> shape);
  static absl::Status verify_annotated(const AnnotatedFields& annotated);

  // Checks every field, for a tensor whose sizes may be unknown.
  absl::Status verify(absl::Span<const int64_t> shape) const;

  std::string ToString() const;

  // Ignores annotations.
  bool operator==(const TensorDistAttr& other) const;

 private:
  ProcessMesh process_mesh_;
  std::vector<DimLayout> dims_;
  Axes partial_;
  Reduction reduction_ = Reduction::kSum;
  int64_t batch_dim_ = 0;
  std::vector<bool> dynamic_dims_;
  int64_t chunk_id_ = 0;
  AnnotatedFields annotated_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_DIST_ATTR_TENSOR_DIST_ATTR_H_
