#ifndef REGATTA_OPS_DEFS_SELECTION_OPS_H_
#define REGATTA_OPS_DEFS_SELECTION_OPS_H_

#include <vector>

#include "ops/defs/op_def.h"

// The core ops behind results whose size depends on the data. Their own shapes
// are static: results are padded with zeros to their largest size, and the
// importer cuts them once it knows the count. See core_ops.h for the notation.

namespace regatta::ops {

// true_indices(mask) -> int64 like mask, int64 scalar
//   The places at which a bool vector is true, in order, and how many they are.
// sort_rows(x) -> int64 vector            bool and numbers
//   The rows of a matrix in dictionary order. Equal ones keep their order, and
//   NaN is above all numbers.
// viterbi(potentials, transitions, lengths; [include_bos_eos]) -> scores, paths
//   Floats [B, T, N] and [N, N], and int64 [B] of at most T. Gives the score
//   [B] and the int64 tags [B, T] of each best path. With `include_bos_eos`,
//   the last row of `transitions` starts a path, and the one before it ends
//   one.
std::vector<OpDef> SelectionOps();

// Floats. A box is x1, y1, x2, y2.
//
// nms(boxes; threshold) -> bool [M]
//   For each of [M, 4], whether it overlaps no earlier box that is kept by more
//   than `threshold`, as intersection over union.
// multiclass_nms(boxes, scores; score_threshold, nms_top_k, keep_top_k,
//     background, normalized, nms_threshold, eta, [by_index])
// matrix_nms(boxes, scores; score_threshold, nms_top_k, keep_top_k,
//     background, normalized, post_threshold, use_gaussian, sigma)
//   Paddle's ops of those names, for each image. Boxes are [N, 1 or C, M, 4]
//   and scores [N, C, M]. They give rows [N, K, 6] of class, score and box;
//   int64 [N, K], which of the M each is; and int64 [N], how many are in use. A
//   top_k of -1 is no limit. With `by_index`, a class's rows are in order of
//   index.
std::vector<OpDef> NmsOps();

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_SELECTION_OPS_H_
