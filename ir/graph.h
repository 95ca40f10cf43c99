#ifndef REGATTA_IR_GRAPH_H_
#define REGATTA_IR_GRAPH_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/program_desc.h"
#include "ir/graph_attributes.h"
#include "ir/node.h"

namespace regatta::ir {

struct GraphOptions {
  // Whether each block gets a sub-graph. Otherwise only block 0 is converted.
  bool convert_all_blocks = true;
};

// The ops of a block and the vars between them, in SSA form: each write makes a
// new var node, and control-dependency vars put it after the previous write and
// its readers. A var that no op uses has no node; nor has kEmptyVarName.
//
// Besides its slots, an op reads the vars that its attributes name, and a
// control-flow op reads and writes the outer vars that its sub-blocks do. Since
// such a write may not happen, and a write to a tensor array changes one item,
// both also read the var's previous version.
//
// A main graph's nodes are those of block 0, which it shares with sub-graph 0.
class Graph : public GraphAttributes {
 public:
  explicit Graph(ProgramDesc program, GraphOptions options = {});
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // The program as it was given, and the block that these nodes came from.
  const ProgramDesc& program() const { return *program_; }
  int32_t block_index() const { return block_index_; }

  bool IsMainGraph() const { return is_main_; }
  int32_t SubGraphsSize() const {
    return static_cast<int32_t>(sub_graphs_.size());
  }
  // The graph of block `index`.
  absl::StatusOr<Graph*> GetSubGraph(int32_t index);
  absl::StatusOr<const Graph*> GetSubGraph(int32_t index) const;

  // Copies the nodes, with their ids, and the sub-graphs. Attributes may not be
  // copyable, so they are left to CopyGraphAttrIfExists.
  std::unique_ptr<Graph> Clone() const;

  // In order of id.
  std::vector<Node*> Nodes() const;
  // Every node's id is below this.
  int NodeIdLimit() const { return static_cast<int>(nodes_->size()); }
  bool Contains(const Node* node) const;
  // Null if there is none.
  Node* RetrieveNode(int id) const;

  Node* CreateOpNode(OpDesc op);
  Node* CreateVarNode(VarDesc var);
  // With the desc that this graph's block sees under that name, if any.
  Node* CreateVersionOf(const std::string& name);
  Node* CreateControlDepVar();
  Node* CreateEmptyNode(std::string name, Node::Type type);
  // Gives the node a new id, and no edges.
  absl::StatusOr<Node*> AddNode(std::unique_ptr<Node> node);
  // Adds an edge from an op to a var, or from a var to an op.
  absl::Status Link(Node* from, Node* to);
  // Removes the node and its edges. Its id is not used again.
  absl::StatusOr<std::unique_ptr<Node>> RemoveNode(Node* node);
  // Empties the graph. The nodes keep their edges, and ids start again at 0.
  std::vector<std::unique_ptr<Node>> ReleaseNodes();

 private:
  // By id, with null for a node that was removed.
  using NodeList = std::vector<std::unique_ptr<Node>>;

  Graph(std::shared_ptr<const ProgramDesc> program, int32_t block_index,
        std::shared_ptr<NodeList> nodes);
  Node* Adopt(std::unique_ptr<Node> node);
  std::shared_ptr<NodeList> CloneNodes() const;

  std::shared_ptr<const ProgramDesc> program_;
  int32_t block_index_ = 0;
  bool is_main_ = false;
  std::shared_ptr<NodeList> nodes_;
  std::vector<std::unique_ptr<Graph>> sub_graphs_;
};

}  // namespace regatta::ir

#endif  // REGATTA_IR_GRAPH_H_
