#ifndef REGATTA_OPS_AUTODIFF_NARROW_WEIGHTS_H_
#define REGATTA_OPS_AUTODIFF_NARROW_WEIGHTS_H_

#include <map>
#include <string>

#include "framework/base/data_type.h"
#include "ir/core/module.h"

namespace regatta::ops {

// Gives each float32 parameter that the step leaves unchanged the dtype that it
// is `stored` in, if that is a 16-bit float. Each reader widens it anew, so no
// number changes and no wide copy lasts.
void NarrowFrozenWeights(const std::map<std::string, DataType>& stored,
                         ir::Module& module);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_NARROW_WEIGHTS_H_
