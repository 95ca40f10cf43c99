#ifndef REGATTA_IR_CORE_TO_ATTRIBUTE_H_
#define REGATTA_IR_CORE_TO_ATTRIBUTE_H_

#include "framework/attribute.h"
#include "ir/core/attrs.h"

namespace regatta::ir {

// A core op's attribute as an OpDesc holds it. A tensor becomes a list of
// doubles.
Attribute ToAttribute(const Attr& attr);

}  // namespace regatta::ir

#endif  // REGATTA_IR_CORE_TO_ATTRIBUTE_H_
