#ifndef REGATTA_OPS_DECODE_DECODER_IO_H_
#define REGATTA_OPS_DECODE_DECODER_IO_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "ir/core/module.h"
#include "ops/import/import.h"

namespace regatta::ops {

// Which of a model's tensors are its tokens and its logits.
struct DecoderIo {
  ModelTensor tokens;  // Integers [batch, sequence].
  ModelTensor logits;  // Floats [batch, sequence, vocabulary].
};

// Goes by the names `input_ids` and `logits`, or else by the types.
absl::StatusOr<DecoderIo> FindDecoderIo(const Model& model);

// The model as a function from tokens of that shape to their logits. A mask of
// padding becomes ones, and the positions count from 0.
absl::StatusOr<ir::Module> ImportDecoder(const Model& model, int64_t rows,
                                         int64_t positions,
                                         const ImportOptions& options = {});

// The inputs of DeriveDecodeStep's step, as the planner takes them.
InputShapes DecodeShapes(const DecoderIo& io, int64_t rows, int64_t count);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DECODE_DECODER_IO_H_
