#ifndef REGATTA_OPS_IMPORT_BATCH_MEAN_H_
#define REGATTA_OPS_IMPORT_BATCH_MEAN_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/program_desc.h"
#include "ir/node.h"

namespace regatta::ops {

// Paddle 3.3 saves kl_div's "batchmean" over a batch of unknown size as its sum
// over -1, and training on that would maximise the divergence. The file cannot
// be told from one that negates the sum on purpose, so this refuses both, among
// `ops` and in their sub-blocks.
absl::Status RefuseBatchMeanOfUnknownSize(const ProgramDesc& program,
                                          absl::Span<ir::Node* const> ops);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_BATCH_MEAN_H_
