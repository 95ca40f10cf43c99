#ifndef REGATTA_OPS_IMPORT_REMAINDER_H_
#define REGATTA_OPS_IMPORT_REMAINDER_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/import/journal.h"
#include "ops/import/walker.h"

namespace regatta::ops {

// The ops of a program that wait for a later segment, and the values they read.
class Remainder {
 public:
  // Ends the walker's function with the answers to its questions, followed by
  // the other values that `ops` and the `wanted` vars need.
  Remainder(std::shared_ptr<const ir::Graph> program,
            std::vector<ir::Node*> ops, absl::Span<const std::string> wanted,
            lowering::Walker& walker);

  const std::shared_ptr<const ir::Graph>& program() const { return program_; }
  const std::vector<ir::Node*>& ops() const { return ops_; }
  absl::Span<const TensorType> answer_types() const { return answer_types_; }

  // Gives a new walker the values, as constants, parameters and inputs.
  void Resume(absl::Span<const Tensor> answers, lowering::Walker& walker) const;

 private:
  struct Source {
    enum class Kind : uint8_t { kAnswer, kConstant, kParameter, kInput };
    Kind kind = Kind::kInput;
    std::string name;  // Of a parameter.
    TensorType type;
    Tensor constant;
  };
  using Indices = std::vector<int>;  // Into `sources_`.
  class Collector;

  std::shared_ptr<const ir::Graph> program_;
  std::vector<ir::Node*> ops_;
  std::vector<TensorType> answer_types_;
  std::vector<Source> sources_;  // The answers come first.
  std::vector<std::pair<std::string, Indices>> vars_;
  std::vector<std::pair<lowering::Journal::Key, Indices>> entries_;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_REMAINDER_H_
