#ifndef REGATTA_OPS_REWRITE_EPILOGUE_H_
#define REGATTA_OPS_REWRITE_EPILOGUE_H_

#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Gives each matmul and channels-last convolution the ops that follow it as its
// epilogue, folding a scale for each column into its weights. A matmul reads
// slices and transposes as strides.
void FuseEpilogues(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_EPILOGUE_H_
