#ifndef REGATTA_OPS_IMPORT_ATTRIBUTES_H_
#define REGATTA_OPS_IMPORT_ATTRIBUTES_H_

#include <string>
#include <string_view>

#include "framework/attribute.h"

namespace regatta::ops::lowering {

// Whether a lowering may leave this attribute unread: it only says where or how
// fast the op runs, or it asks for an extra that does nothing at this value.
bool IsIgnorable(std::string_view name, const Attribute& value);

bool IsList(const Attribute& value);
bool IsEmptyList(const Attribute& value);

// For messages, such as `"relu"` or `[1, 2]`.
std::string DescribeValue(const Attribute& value);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_ATTRIBUTES_H_
