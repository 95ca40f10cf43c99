#ifndef REGATTA_IR_NODE_H_
#define REGATTA_IR_NODE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "framework/op_desc.h"
#include "framework/var_desc.h"

namespace regatta::ir {

// An op, or one version of a var. Edges join ops to vars, and a Graph makes
// them. Changing a node's desc changes no other node, nor the program.
class Node {
 public:
  enum class Type : uint8_t { kOperation, kVariable };

  explicit Node(OpDesc op);
  explicit Node(VarDesc var);
  Node(std::string name, Type type);  // With no desc.

  // Unique in its graph, counting from 0 in order of creation; -1 outside one.
  int id() const { return id_; }
  // An op's type or a var's name.
  const std::string& name() const { return op_ ? op_->type() : name_; }
  Type type() const { return type_; }
  bool IsOp() const { return type_ == Type::kOperation; }
  bool IsVar() const { return type_ == Type::kVariable; }
  // A var that holds nothing, and only orders two ops.
  bool IsCtrlVar() const { return is_control_; }

  // Null for the other type of node, and for a node with no desc.
  const OpDesc* op() const { return op_.get(); }
  OpDesc* mutable_op() { return op_.get(); }
  const VarDesc* var() const { return var_ ? var_.get() : declared_.get(); }
  VarDesc* mutable_var();  // May move the desc, so call var() again after it.

  // An op's are the vars of its slots, in order and with repeats; then those
  // that it uses by other means; then control dependencies.
  const std::vector<Node*>& inputs() const { return inputs_; }
  const std::vector<Node*>& outputs() const { return outputs_; }

 private:
  friend class Graph;

  int id_ = -1;
  std::string name_;
  Type type_;
  bool is_control_ = false;
  std::unique_ptr<OpDesc> op_;
  std::unique_ptr<VarDesc> var_;
  // The program's desc, which serves until the node needs its own. A copy for
  // each version would take memory quadratic in the size of the file.
  std::shared_ptr<const VarDesc> declared_;
  std::vector<Node*> inputs_;
  std::vector<Node*> outputs_;
};

}  // namespace regatta::ir

#endif  // REGATTA_IR_NODE_H_
