#ifndef REGATTA_OPS_IMPORT_DATA_FLOW_H_
#define REGATTA_OPS_IMPORT_DATA_FLOW_H_

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "framework/block_desc.h"
#include "framework/io/model.h"
#include "framework/op_desc.h"
#include "framework/program_desc.h"

namespace regatta::ops::lowering {

// Which vars of a program follow from which, through branches and loops too.
// It is for questions that must be answered before the program is lowered.
class DataFlow {
 public:
  using Var = size_t;
  using Set = std::vector<bool>;  // By var.

  // One result of an op.
  struct Step {
    const OpDesc* op;
    int32_t block;
    size_t position;
    std::vector<Var> inputs;
    Var output;
    bool passes_gradient;
  };
  using Filter = absl::FunctionRef<bool(const Step&)>;

  // `stops` pass no gradient.
  DataFlow(const Model& model, const ProgramDesc& program,
           const std::set<std::string>& stops);

  // In the order of the file.
  const std::vector<Step>& steps() const { return steps_; }
  const std::string& name(Var var) const { return names_[var]; }
  Set SetOf(const std::set<std::string>& names) const;

  // `vars`, with all that follows from them by such steps.
  Set Forward(Set vars, Filter follows = Any) const;
  // `vars`, with all that they follow from.
  Set Backward(Set vars, Filter follows = Any) const;

  static bool Any(const Step&) { return true; }
  static bool PassesGradient(const Step& step) { return step.passes_gradient; }

  // The model's inputs, and all that follows from them.
  const Set& from_data() const { return from_data_; }
  // Whether the step reads one of `vars` that does not depend on the data.
  bool ReadsWeight(const Step& step, const Set& vars) const;
  // The inputs of the steps that apply such a weight, on the way to `reached`.
  Set InputsOfLayers(const Set& vars, const Set& reached) const;

 private:
  Var Intern(const std::string& name);
  void Visit(const ProgramDesc& program, const BlockDesc& block);
  void Add(const BlockDesc& block, size_t position,
           absl::Span<const std::string> inputs, const std::string& output);
  Set Reach(Set vars, bool is_forward, Filter follows) const;

  absl::flat_hash_map<std::string, Var> vars_;
  std::vector<std::string> names_;
  size_t num_parameters_ = 0;  // They are the first vars.
  std::vector<Step> steps_;
  std::vector<std::vector<size_t>> readers_;
  std::vector<std::vector<size_t>> writers_;
  Set from_data_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_DATA_FLOW_H_
