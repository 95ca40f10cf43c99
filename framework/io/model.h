#ifndef REGATTA_FRAMEWORK_IO_MODEL_H_
#define REGATTA_FRAMEWORK_IO_MODEL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "framework/program_desc.h"

namespace regatta {

enum class ModelFormat : uint8_t {
  kProgramDesc,  // Paddle 1 and 2: .pdmodel or __model__.
  kPir,          // Paddle 3: .json. See framework/pir_names.h.
};

// An input, output or parameter of a model.
struct ModelTensor {
  std::string name;  // As Paddle's predictor reports it.
  std::string var;   // The var of block 0. Only a PIR output's is not `name`.
  TensorType type;   // As the program declares it; -1 is an unknown size.
};

// A model that Paddle saved.
struct Model {
  ProgramDesc program;
  ModelFormat format = ModelFormat::kProgramDesc;
  // In the predictor's order. A training program has neither.
  std::vector<ModelTensor> inputs;
  std::vector<ModelTensor> outputs;
  // What the weights hold, sorted by name. All their sizes are known.
  std::vector<ModelTensor> parameters;
  // 16 hex digits that depend on the program's contents, and not on its path,
  // line endings or weights. It detects mistakes, not forgery.
  std::string fingerprint;

  std::string program_path;
  // One file of all the weights, or the folder that has a file for each. Empty
  // if none was found: such a model can be inspected and planned, but not run.
  std::string weights_path;
};

// Reads a model's program, and finds its weights without opening them. `path`
// is a .pdmodel, .json or __model__ file, the prefix that was given to
// paddle.jit.save, or a folder that holds one model.
absl::StatusOr<Model> LoadModel(const std::string& path);

// Maps the weights and checks them against the program. The result follows
// `model.parameters`. Each tensor aliases the mapping and keeps it alive, and
// none of its data has been read, so a rank pays only for the shard it copies.
//
// The data is read-only and MAY BE UNALIGNED, as Paddle does not pad it: copy
// it out with memcpy, and never read it through a typed pointer.
absl::StatusOr<std::vector<NamedTensor>> MapWeights(const Model& model);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_MODEL_H_
