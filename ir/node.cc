#include "ir/node.h"

#include <memory>
#include <utility>

namespace regatta::ir {

Node::Node(OpDesc op)
    : type_(Type::kOperation), op_(std::make_unique<OpDesc>(std::move(op))) {}

Node::Node(VarDesc var)
    : name_(var.name()),
      type_(Type::kVariable),
      var_(std::make_unique<VarDesc>(std::move(var))) {}

Node::Node(std::string name, Type type) : name_(std::move(name)), type_(type) {}

VarDesc* Node::mutable_var() {
  if (!var_ && declared_) var_ = std::make_unique<VarDesc>(*declared_);
  return var_.get();
}

}  // namespace regatta::ir
