#ifndef REGATTA_OPS_MODELS_ROTARY_H_
#define REGATTA_OPS_MODELS_ROTARY_H_

#include "ops/models/architecture.h"
#include "ops/models/config_keys.h"

namespace regatta::models {

// Sets the rotary frequencies, their scale and any limit on positions, from a
// config's old keys or its new ones. It needs `head_width`, and the longest
// context in `sizes.sequence`.
void ReadRotary(ConfigKeys& config, double default_theta,
                Architecture& architecture);

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_ROTARY_H_
