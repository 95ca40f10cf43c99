#ifndef REGATTA_OPS_MODELS_HARMLESS_KEYS_H_
#define REGATTA_OPS_MODELS_HARMLESS_KEYS_H_

#include "ops/models/config_keys.h"

namespace regatta::models {

// Fails for the first key that nothing read, unless it is known to leave the
// model's numbers as they are.
void RefuseUnreadKeys(ConfigKeys& config);

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_HARMLESS_KEYS_H_
