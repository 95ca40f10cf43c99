#ifndef REGATTA_OPS_IMPORT_CUSTOM_OPS_H_
#define REGATTA_OPS_IMPORT_CUSTOM_OPS_H_

#include <string_view>

#include "framework/op_desc.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {

// Whether a user registered both a schema and a definition for this op type.
bool IsCustomOp(std::string_view op_type);

// Emits such an op as itself. Operands and results follow its schema's slots.
void LowerCustomOp(Walker& walker, const OpDesc& op);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_CUSTOM_OPS_H_
