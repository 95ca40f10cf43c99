#include "ir/graph.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ir/block_to_graph.h"

namespace regatta::ir {
namespace {

absl::Status CheckIndex(int32_t index, int32_t size) {
  if (index >= 0 && index < size) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "there is no sub-graph ", index, " in a graph that has ", size));
}

}  // namespace

Graph::Graph(ProgramDesc program, GraphOptions options)
    : Graph(std::make_shared<const ProgramDesc>(std::move(program)), 0,
            std::make_shared<NodeList>()) {
  is_main_ = true;
  const std::vector<OuterVars> outer_vars = FindOuterVars(*program_);
  if (!options.convert_all_blocks) {
    BlockToGraph(outer_vars, *this);
    return;
  }
  for (int32_t index = 0; index < program_->num_blocks(); ++index) {
    sub_graphs_.push_back(std::unique_ptr<Graph>(new Graph(
        program_, index, index == 0 ? nodes_ : std::make_shared<NodeList>())));
    BlockToGraph(outer_vars, *sub_graphs_.back());
  }
}

Graph::Graph(std::shared_ptr<const ProgramDesc> program, int32_t block_index,
             std::shared_ptr<NodeList> nodes)
    : program_(std::move(program)),
      block_index_(block_index),
      nodes_(std::move(nodes)) {}

Graph::~Graph() = default;

absl::StatusOr<Graph*> Graph::GetSubGraph(int32_t index) {
  REGATTA_RETURN_IF_ERROR(CheckIndex(index, SubGraphsSize()));
  return sub_graphs_[index].get();
}

absl::StatusOr<const Graph*> Graph::GetSubGraph(int32_t index) const {
  REGATTA_RETURN_IF_ERROR(CheckIndex(index, SubGraphsSize()));
  return sub_graphs_[index].get();
}

std::unique_ptr<Graph> Graph::Clone() const {
  std::unique_ptr<Graph> clone(new Graph(program_, block_index_, CloneNodes()));
  clone->is_main_ = is_main_;
  for (const auto& sub_graph : sub_graphs_) {
    const int32_t index = sub_graph->block_index_;
    clone->sub_graphs_.push_back(std::unique_ptr<Graph>(
        new Graph(program_, index,
                  index == 0 ? clone->nodes_ : sub_graph->CloneNodes())));
  }
  return clone;
}

std::shared_ptr<Graph::NodeList> Graph::CloneNodes() const {
  const std::vector<Node*> originals = Nodes();
  NodeList copies(nodes_->size());
  for (const Node* node : originals) {
    auto copy = std::make_unique<Node>(node->name_, node->type_);
    copy->id_ = node->id_;
    copy->is_control_ = node->is_control_;
    if (node->op_) copy->op_ = std::make_unique<OpDesc>(*node->op_);
    if (node->var_) copy->var_ = std::make_unique<VarDesc>(*node->var_);
    copy->declared_ = node->declared_;
    copies[node->id_] = std::move(copy);
  }
  for (const Node* node : originals) {
    Node& copy = *copies[node->id_];
    for (const Node* input : node->inputs_) {
      copy.inputs_.push_back(copies[input->id_].get());
    }
    for (const Node* output : node->outputs_) {
      copy.outputs_.push_back(copies[output->id_].get());
    }
  }
  return std::make_shared<NodeList>(std::move(copies));
}

std::vector<Node*> Graph::Nodes() const {
  std::vector<Node*> nodes;
  nodes.reserve(nodes_->size());
  for (const auto& node : *nodes_) {
    if (node != nullptr) nodes.push_back(node.get());
  }
  return nodes;
}

bool Graph::Contains(const Node* node) const {
  return node != nullptr && RetrieveNode(node->id()) == node;
}

Node* Graph::RetrieveNode(int id) const {
  return id >= 0 && id < NodeIdLimit() ? (*nodes_)[id].get() : nullptr;
}

Node* Graph::Adopt(std::unique_ptr<Node> node) {
  node->id_ = NodeIdLimit();
  return nodes_->emplace_back(std::move(node)).get();
}

Node* Graph::CreateOpNode(OpDesc op) {
  return Adopt(std::make_unique<Node>(std::move(op)));
}

Node* Graph::CreateVarNode(VarDesc var) {
  return Adopt(std::make_unique<Node>(std::move(var)));
}

Node* Graph::CreateVersionOf(const std::string& name) {
  Node* node = CreateEmptyNode(name, Node::Type::kVariable);
  const VarDesc* var = program_->block(block_index_).FindVarRecursive(name);
  // It keeps the program alive, since a node may outlive its graph.
  if (var != nullptr) node->declared_ = {program_, var};
  return node;
}

Node* Graph::CreateControlDepVar() {
  Node* node = CreateEmptyNode(absl::StrCat("__control_var@", NodeIdLimit()),
                               Node::Type::kVariable);
  node->is_control_ = true;
  return node;
}

Node* Graph::CreateEmptyNode(std::string name, Node::Type type) {
  return Adopt(std::make_unique<Node>(std::move(name), type));
}

absl::StatusOr<Node*> Graph::AddNode(std::unique_ptr<Node> node) {
  if (node == nullptr) {
    return absl::InvalidArgumentError("cannot add a null node");
  }
  node->inputs_.clear();
  node->outputs_.clear();
  return Adopt(std::move(node));
}

absl::Status Graph::Link(Node* from, Node* to) {
  if (!Contains(from) || !Contains(to)) {
    return absl::InvalidArgumentError(
        "cannot link a node that is null or not in this graph");
  }
  if (from->type() == to->type()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot link '", from->name(), "' to '", to->name(),
                     "': an edge joins an op and a var"));
  }
  from->outputs_.push_back(to);
  to->inputs_.push_back(from);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Node>> Graph::RemoveNode(Node* node) {
  if (!Contains(node)) {
    return absl::InvalidArgumentError(
        "cannot remove a node that is null or not in this graph");
  }
  for (Node* input : std::exchange(node->inputs_, {})) {
    std::erase(input->outputs_, node);
  }
  for (Node* output : std::exchange(node->outputs_, {})) {
    std::erase(output->inputs_, node);
  }
  return std::move((*nodes_)[std::exchange(node->id_, -1)]);
}

std::vector<std::unique_ptr<Node>> Graph::ReleaseNodes() {
  NodeList nodes = std::exchange(*nodes_, NodeList());
  std::erase(nodes, nullptr);
  for (const auto& node : nodes) node->id_ = -1;
  return nodes;
}

}  // namespace regatta::ir
