#ifndef REGATTA_FRAMEWORK_ATTRIBUTE_PROTO_H_
#define REGATTA_FRAMEWORK_ATTRIBUTE_PROTO_H_

#include "framework/attribute.h"
#include "framework/framework.pb.h"

namespace regatta {

// A type that Paddle added after we wrote this gives an OpaqueValue.
Attribute AttributeFromProto(const proto::Attr& message);

// The message has no name. For an OpaqueValue it is empty.
proto::Attr AttributeToProto(const Attribute& attribute);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_ATTRIBUTE_PROTO_H_
