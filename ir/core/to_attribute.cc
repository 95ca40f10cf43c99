#include "ir/core/to_attribute.h"

#include <cstdint>
#include <vector>

#include "framework/attribute.h"
#include "ir/core/attrs.h"

namespace regatta::ir {

Attribute ToAttribute(const Attr& attr) {
  switch (attr.kind()) {
    case Attr::Kind::kInt:
      return attr.AsInt();
    case Attr::Kind::kFloat:
      return attr.AsFloat();
    case Attr::Kind::kInts:
      return std::vector<int64_t>(attr.AsInts().begin(), attr.AsInts().end());
    case Attr::Kind::kString:
      return attr.AsString();
    case Attr::Kind::kTensor:
      break;
  }
  return attr.AsTensor().ToDoubles();
}

}  // namespace regatta::ir
