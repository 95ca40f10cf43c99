#ifndef REGATTA_AUTO_PARALLEL_DIST_ATTR_OPERATOR_DIST_ATTR_H_
#define REGATTA_AUTO_PARALLEL_DIST_ATTR_OPERATOR_DIST_ATTR_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "auto_parallel/dist_attr/annotated_fields.h"
#include "auto_parallel/dist_attr/tensor_dist_attr.h"
#include "auto_parallel/layout/process_mesh.h"

namespace regatta {

class OpDesc;

// By the name of the var.
using TensorDistAttrs = std::map<std::string, TensorDistAttr, std::less<>>;

// How an op is distributed: how it reads and writes its tensors, and when and
// where it runs.
class OperatorDistAttr {
 public:
  static constexpr std::string_view kDefault = "default";

  OperatorDistAttr() = default;
  // Every var is replicated. One that no enclosing block declares, and any
  // input of create_py_reader, gets an empty attr.
  explicit OperatorDistAttr(const OpDesc& op);

  const TensorDistAttrs& input_dist_attrs() const { return inputs_; }
  const TensorDistAttrs& output_dist_attrs() const { return outputs_; }
  // Null if there is none.
  const TensorDistAttr* input_dist_attr(std::string_view name) const;
  const TensorDistAttr* output_dist_attr(std::string_view name) const;
  TensorDistAttr* mutable_input_dist_attr(std::string_view name);
  TensorDistAttr* mutable_output_dist_attr(std::string_view name);
  // The attr takes the op's mesh.
  void set_input_dist_attr(std::string_view name, TensorDistAttr attr);
  void set_output_dist_attr(std::string_view name, TensorDistAttr attr);
  // An attr that has the new name is replaced. A missing old name is an error.
  absl::Status rename_input(std::string_view from, std::string_view to);
  absl::Status rename_output(std::string_view from, std::string_view to);

  const ProcessMesh& process_mesh() const { return process_mesh_; }
  void set_process_mesh(ProcessMesh mesh);  // Sets the tensors' too.

  const std::string& op_type() const { return op_type_; }
  void set_op_type(std::string type) { op_type_ = std::move(type); }

  // Paddle's choice among distributed kernels, and its virtual pipeline stage.
  const std::string& impl_type() const { return impl_type_; }
  void set_impl_type(std::string type) { impl_type_ = std::move(type); }
  int64_t impl_idx() const { return impl_idx_; }
  void set_impl_idx(int64_t index) { impl_idx_ = index; }
  int64_t chunk_id() const { return chunk_id_; }
  void set_chunk_id(int64_t id) { chunk_id_ = id; }

  // The runtime reads these three through ir::Origin.
  bool is_recompute() const { return is_recompute_; }
  void set_is_recompute(bool value) { is_recompute_ = value; }
  const std::string& execution_stream() const { return execution_stream_; }
  void set_execution_stream(std::string stream) {
    execution_stream_ = std::move(stream);
  }
  int64_t scheduling_priority() const { return scheduling_priority_; }
  void set_scheduling_priority(int64_t value) { scheduling_priority_ = value; }

  const AnnotatedFields& annotated() const { return annotated_; }
  bool is_annotated(std::string_view field) const;
  // Marking "process_mesh", and clearing, reach the tensors too.
  void mark_annotated(std::string_view field);
  void clear_annotated();

  // Each checks its argument as a new value. `op` may be null; what needs it,
  // such as a var's shape, is then not checked.
  absl::Status verify_input_dist_attr(std::string_view name,
                                      const TensorDistAttr& attr,
                                      const OpDesc* op) const;
  absl::Status verify_output_dist_attr(std::string_view name,
                                       const TensorDistAttr& attr,
                                       const OpDesc* op) const;
  absl::Status verify_process_mesh(const ProcessMesh& mesh) const;
  static absl::Status verify_annotated(const AnnotatedFields& annotated);

  absl::Status verify(const OpDesc* op = nullptr) const;

  std::string ToString() const;

  // Ignores annotations.
  bool operator==(const OperatorDistAttr& other) const;

 private:
  TensorDistAttrs inputs_;
  TensorDistAttrs outputs_;
  ProcessMesh process_mesh_;
  std::string op_type_{kDefault};
  std::string impl_type_{kDefault};
  int64_t impl_idx_ = 0;
  int64_t chunk_id_ = 0;
  bool is_recompute_ = false;
  std::string execution_stream_{kDefault};
  int64_t scheduling_priority_ = 0;
  AnnotatedFields annotated_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_DIST_ATTR_OPERATOR_DIST_ATTR_H_
