#include "ir/graph.h"

#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ir/graph_to_program.h"
#include "ir/graph_traversal.h"

namespace regatta::ir {
namespace {

using Names = std::vector<std::string>;

OpDesc* AddOp(BlockDesc& block, const std::string& type, const Names& inputs,
              const Names& outputs) {
  OpDesc* op = block.AppendOp(OpDesc(type));
  op->SetInput("X", inputs);
  op->SetOutput("Out", outputs);
  return op;
}

struct OpSpec {
  std::string type;
  Names inputs;
  Names outputs;
};

// Declares every var that the ops name.
ProgramDesc MakeProgram(const std::vector<OpSpec>& ops) {
  ProgramDesc program;
  BlockDesc& block = *program.mutable_block(0);
  for (const auto& [type, inputs, outputs] : ops) {
    for (const std::string& name : inputs) block.Var(name);
    for (const std::string& name : outputs) block.Var(name);
    AddOp(block, type, inputs, outputs);
  }
  return program;
}

// A control dependency shows as "^".
Names NamesOf(const std::vector<Node*>& nodes) {
  Names names;
  for (const Node* node : nodes) {
    names.push_back(node->IsCtrlVar() ? "^" : node->name());
  }
  return names;
}

Node* Find(const Graph& graph, const std::string& name) {
  for (Node* node : graph.Nodes()) {
    if (node->name() == name) return node;
  }
  return nullptr;
}

Names Needed(const Graph& graph, const Names& vars) {
  return NamesOf(OpsNeededFor(graph, FindLastVersions(graph, vars)).value());
}

// `loop` runs a block whose `branch` runs one that reads w and writes y.
ProgramDesc NestedProgram() {
  ProgramDesc program = MakeProgram({{"make_w", {}, {"w"}},
                                     {"make_y", {}, {"y"}},
                                     {"unused", {}, {"u"}},
                                     {"loop", {"cond"}, {}},
                                     {"clobber", {}, {"w"}}});
  BlockDesc& body = *program.AppendBlock(program.block(0));
  BlockDesc& branch = *program.AppendBlock(body);
  program.mutable_block(0)->mutable_op(3)->SetAttr("sub_block", BlockRef{1});
  body.Var("local");
  AddOp(body, "make_local", {}, {"local"});
  AddOp(body, "branch", {}, {})->SetAttr("sub_block", BlockRef{2});
  AddOp(branch, "add", {"w", "local"}, {"y"});
  return program;
}

TEST(GraphTest, SumHasFiveNodes) {
  ProgramDesc program = MakeProgram({{"sum", {"a", "b", "c"}, {"out"}}});
  program.mutable_block(0)->Var("unused");
  const Graph graph(program);
  const std::vector<Node*> nodes = graph.Nodes();
  ASSERT_EQ(NamesOf(nodes), (Names{"sum", "a", "b", "c", "out"}));
  for (int id = 0; id < 5; ++id) EXPECT_EQ(nodes[id]->id(), id);
  EXPECT_TRUE(nodes[0]->IsOp());
  EXPECT_EQ(NamesOf(nodes[0]->inputs()), (Names{"a", "b", "c"}));
  EXPECT_EQ(NamesOf(nodes[0]->outputs()), Names{"out"});
  for (const Node* input : nodes[0]->inputs()) {
    EXPECT_TRUE(input->inputs().empty());
    EXPECT_EQ(NamesOf(input->outputs()), Names{"sum"});
  }
  EXPECT_EQ(NamesOf(nodes[4]->inputs()), Names{"sum"});
  EXPECT_TRUE(nodes[4]->outputs().empty());
}

TEST(GraphTest, OrdersAWriteAfterAReadOrAWrite) {
  for (const char* overwritten : {"a", "b"}) {
    const Graph graph(MakeProgram(
        {{"first", {"a"}, {"b"}}, {"second", {"c"}, {overwritten}}}));
    EXPECT_EQ(NamesOf(graph.Nodes()),
              (Names{"first", "a", "b", "second", "c", overwritten, "^"}));
    const Node* dependency = graph.Nodes().back();
    EXPECT_EQ(NamesOf(dependency->inputs()), Names{"first"});
    EXPECT_EQ(NamesOf(dependency->outputs()), Names{"second"});
  }
}

TEST(GraphTest, AddsNoDependencyThatDataAlreadyGives) {
  const Graph graph(
      MakeProgram({{"f", {"a"}, {"b"}}, {"g", {"b"}, {"a", "b"}}}));
  EXPECT_EQ(NamesOf(graph.Nodes()), (Names{"f", "a", "b", "g", "a", "b"}));
}

TEST(GraphTest, AnOpMayNameUndeclaredAndAbsentVars) {
  ProgramDesc program;
  AddOp(*program.mutable_block(0), "f", {"ghost", "@EMPTY@"}, {"@EMPTY@"});
  const Graph graph(program);
  EXPECT_EQ(NamesOf(graph.Nodes()), (Names{"f", "ghost"}));
  EXPECT_EQ(Find(graph, "ghost")->var(), nullptr);
}

TEST(GraphTest, CreatesRemovesAndReleasesNodes) {
  Graph graph((ProgramDesc()));
  Node* op = graph.CreateOpNode(OpDesc("f"));
  Node* var = graph.CreateVarNode(VarDesc("x"));
  EXPECT_TRUE(graph.CreateControlDepVar()->IsCtrlVar());
  EXPECT_EQ(graph.CreateEmptyNode("e", Node::Type::kOperation)->op(), nullptr);
  ASSERT_OK(graph.Link(op, var));
  EXPECT_EQ(graph.RetrieveNode(1), var);

  ASSERT_OK_AND_ASSIGN(std::unique_ptr<Node> removed, graph.RemoveNode(var));
  EXPECT_TRUE(op->outputs().empty());
  EXPECT_EQ(graph.RetrieveNode(1), nullptr);
  EXPECT_FALSE(graph.RemoveNode(var).ok());
  EXPECT_EQ(graph.AddNode(std::move(removed)).value()->id(), 4);

  EXPECT_EQ(graph.ReleaseNodes().size(), 4);
  EXPECT_TRUE(graph.Nodes().empty());
  EXPECT_EQ(graph.CreateControlDepVar()->id(), 0);
}

TEST(GraphTest, RefusesNullAndForeignNodes) {
  Graph graph(MakeProgram({{"f", {"a"}, {"b"}}}));
  const Graph other(graph.program());
  for (Node* node : {static_cast<Node*>(nullptr), Find(other, "a")}) {
    EXPECT_TRUE(FailsWith(graph.RemoveNode(node), "not in this graph"));
    EXPECT_FALSE(graph.Link(node, Find(graph, "f")).ok());
    EXPECT_FALSE(OpsNeededFor(graph, {node}).ok());
  }
  EXPECT_FALSE(graph.AddNode(nullptr).ok());
  EXPECT_FALSE(graph.Link(Find(graph, "a"), Find(graph, "b")).ok());
  EXPECT_EQ(graph.RetrieveNode(-1), nullptr);
  EXPECT_EQ(graph.RetrieveNode(3), nullptr);
}

TEST(GraphTest, HoldsTypedAttributes) {
  Graph graph((ProgramDesc()));
  const auto token = std::make_shared<int>();
  int borrowed = 4;
  ASSERT_OK(graph.Set("owned", token));
  ASSERT_OK(graph.Set("move_only", std::make_unique<int>(3)));
  ASSERT_OK(graph.SetNotOwned("borrowed", &borrowed));
  EXPECT_EQ(graph.Get<int>("borrowed").value(), &borrowed);
  EXPECT_EQ(**graph.Get<std::unique_ptr<int>>("move_only").value(), 3);
  ++*graph.GetOrInit<int>("count").value();
  EXPECT_EQ(*graph.GetOrInit<int>("count").value(), 1);

  EXPECT_TRUE(FailsWith(graph.Get<float>("count"), "another type"));
  EXPECT_TRUE(FailsWith(graph.GetOrInit<float>("count"), "another type"));
  EXPECT_TRUE(FailsWith(graph.Set("count", 2), "already set"));
  EXPECT_TRUE(FailsWith(graph.SetNotOwned<int>("none", nullptr), "null"));
  EXPECT_EQ(token.use_count(), 2);
  ASSERT_OK(graph.Erase("owned"));
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_FALSE(graph.Has("owned"));
  EXPECT_TRUE(FailsWith(graph.Erase("owned"), "'owned' is not set"));

  Graph other((ProgramDesc()));
  ASSERT_OK(CopyGraphAttrIfExists<int>(graph, other, "borrowed"));
  ASSERT_OK(CopyGraphAttrIfExists<int>(graph, other, "missing"));
  EXPECT_FALSE(CopyGraphAttrIfExists<float>(graph, other, "count").ok());
  borrowed = 5;
  EXPECT_EQ(*other.Get<int>("borrowed").value(), 4);
  EXPECT_FALSE(other.Has("missing"));
}

TEST(GraphTest, HasASubGraphForEachBlock) {
  Graph graph(NestedProgram());
  EXPECT_TRUE(graph.IsMainGraph());
  ASSERT_EQ(graph.SubGraphsSize(), 3);
  EXPECT_EQ(graph.GetSubGraph(0).value()->Nodes(), graph.Nodes());
  const Graph& branch = *graph.GetSubGraph(2).value();
  EXPECT_FALSE(branch.IsMainGraph());
  EXPECT_EQ(NamesOf(branch.Nodes()), (Names{"add", "w", "local", "y"}));
  EXPECT_FALSE(graph.GetSubGraph(3).ok());
  EXPECT_FALSE(GraphToProgram(branch).ok());

  const Graph flat(NestedProgram(), {.convert_all_blocks = false});
  EXPECT_EQ(flat.SubGraphsSize(), 0);
  EXPECT_EQ(NamesOf(flat.Nodes()), NamesOf(graph.Nodes()));
  EXPECT_EQ(GraphToProgram(flat)->CountOps(), 8);
}

TEST(GraphTest, CloneIsDeep) {
  auto graph = std::make_unique<Graph>(NestedProgram());
  ASSERT_OK(graph->RemoveNode(Find(*graph, "u")).status());
  const Names names = NamesOf(graph->Nodes());
  const int loop_id = Find(*graph, "loop")->id();
  const std::unique_ptr<Graph> clone = graph->Clone();
  Find(*graph->GetSubGraph(2).value(), "add")->mutable_op()->set_type("mul");
  graph.reset();

  EXPECT_EQ(NamesOf(clone->Nodes()), names);
  EXPECT_EQ(Find(*clone, "loop")->id(), loop_id);
  EXPECT_TRUE(clone->Contains(Find(*clone, "loop")->inputs()[0]));
  EXPECT_EQ(clone->GetSubGraph(0).value()->Nodes(), clone->Nodes());
  EXPECT_EQ(GraphToProgram(*clone)->block(2).ops()[0].type(), "add");
}

TEST(GraphTest, AVarsVersionsChangeAloneAndOutliveTheGraph) {
  auto graph = std::make_unique<Graph>(MakeProgram({{"bump", {"v"}, {"v"}}}));
  std::unique_ptr<Graph> clone = graph->Clone();
  Node* before = Find(*graph, "bump")->inputs()[0];
  Node* after = Find(*graph, "bump")->outputs()[0];
  after->mutable_var()->set_shape({7});
  EXPECT_EQ(after->var()->shape().size(), 1);
  EXPECT_EQ(GraphToProgram(*graph)->block(0).FindVar("v")->shape().size(), 1);
  EXPECT_TRUE(graph->program().block(0).FindVar("v")->shape().empty());
  EXPECT_TRUE(clone->RetrieveNode(after->id())->var()->shape().empty());

  const auto nodes = graph->ReleaseNodes();
  graph.reset();
  clone.reset();
  EXPECT_EQ(before->var()->name(), "v");
  EXPECT_TRUE(before->var()->shape().empty());
}

TEST(GraphTest, AControlFlowOpUsesWhatItsBlocksDo) {
  const Graph graph(NestedProgram());
  EXPECT_EQ(NamesOf(Find(graph, "loop")->inputs()), (Names{"cond", "w", "y"}));
  EXPECT_EQ(NamesOf(Find(graph, "loop")->outputs()), (Names{"y", "^"}));
  EXPECT_EQ(Needed(graph, {"y"}), (Names{"make_w", "make_y", "loop"}));
  EXPECT_EQ(Needed(graph, {"w"}), Names{"clobber"});
}

TEST(GraphTraversalTest, FollowsAttributeVarsAndEarlierArrayWrites) {
  ProgramDesc program = MakeProgram({{"make_axis", {}, {"axis"}},
                                     {"write_0", {}, {"array"}},
                                     {"write_1", {}, {"array"}},
                                     {"concat", {"array"}, {"out"}}});
  BlockDesc& block = *program.mutable_block(0);
  block.Var("array")->set_type(VarType::kLodTensorArray);
  block.mutable_op(3)->SetAttr("axis", VarRef{"axis"});
  const Graph graph(program);
  EXPECT_EQ(Needed(graph, {"out"}),
            (Names{"make_axis", "write_0", "write_1", "concat"}));
  EXPECT_EQ(FindLastVersions(graph, {"missing"})[0], nullptr);
}

TEST(GraphTraversalTest, WalksALongChainAndFindsACycle) {
  constexpr int kOps = 100'000;
  ProgramDesc program;
  for (int i = 0; i < kOps; ++i) {
    AddOp(*program.mutable_block(0), "f", {"x", "w"}, {"x"});
  }
  Graph graph(std::move(program));
  EXPECT_EQ(Needed(graph, {"x"}).size(), kOps);
  ASSERT_OK(graph.Link(graph.Nodes().back(), graph.Nodes().front()));
  EXPECT_TRUE(FailsWith(TopologicalOrder(graph), "cycle"));
}

TEST(GraphToProgramTest, KeepsEdits) {
  Graph graph(MakeProgram({{"read", {"x"}, {"y"}}, {"clobber", {}, {"x"}}}));
  Node* old_x = Find(graph, "x");
  Node* added = graph.CreateOpNode(OpDesc("added"));
  ASSERT_OK(graph.Link(old_x, added));
  ASSERT_OK(graph.Link(added, graph.CreateVarNode(VarDesc("z"))));
  EXPECT_TRUE(FailsWith(GraphToProgram(graph), "'x' after it is overwritten"));

  Node* dependency = graph.CreateControlDepVar();
  ASSERT_OK(graph.Link(added, dependency));
  ASSERT_OK(graph.Link(dependency, Find(graph, "clobber")));
  ASSERT_OK_AND_ASSIGN(const ProgramDesc program, GraphToProgram(graph));
  EXPECT_EQ(NamesOf(TopologicalOrder(Graph(program)).value()),
            (Names{"read", "added", "clobber"}));
  EXPECT_NE(program.block(0).FindVar("z"), nullptr);
}

// Each op's result depends on its type and on every input.
void Execute(const OpDesc& op, std::map<std::string, size_t>& values) {
  size_t result = std::hash<std::string>()(op.type());
  for (const std::string& name : op.Input("X")) {
    result = result * 31 + values.at(name);
  }
  values.at(op.Output("Out")[0]) = result;
}

// Runs the ops in a random order that the edges allow.
void ExecuteInAnyOrder(const Graph& graph, std::mt19937& random,
                       std::map<std::string, size_t>& values) {
  std::map<const Node*, size_t> waiting;
  std::vector<const Node*> ready;
  for (const Node* node : graph.Nodes()) {
    waiting[node] = node->inputs().size();
    if (node->inputs().empty()) ready.push_back(node);
  }
  while (!ready.empty()) {
    std::swap(ready[random() % ready.size()], ready.back());
    const Node* node = ready.back();
    ready.pop_back();
    if (node->IsOp()) Execute(*node->op(), values);
    for (const Node* next : node->outputs()) {
      if (--waiting[next] == 0) ready.push_back(next);
    }
  }
}

TEST(GraphToProgramTest, RandomProgramsComputeTheSame) {
  std::mt19937 random(1);
  const auto var = [&] { return std::to_string(random() % 4); };
  const std::map<std::string, size_t> start = {
      {"0", 2}, {"1", 3}, {"2", 5}, {"3", 7}};
  for (int round = 0; round < 200; ++round) {
    std::vector<OpSpec> ops;
    for (int i = 0; i < 12; ++i) {
      ops.push_back({"op" + std::to_string(i), {var(), var()}, {var()}});
    }
    const Graph graph(MakeProgram(ops));
    auto expected = start;
    for (const OpDesc& op : graph.program().block(0).ops())
      Execute(op, expected);

    auto shuffled = start;
    ExecuteInAnyOrder(graph, random, shuffled);
    EXPECT_EQ(shuffled, expected);

    auto converted = start;
    ASSERT_OK_AND_ASSIGN(const ProgramDesc back, GraphToProgram(graph));
    for (const OpDesc& op : back.block(0).ops()) Execute(op, converted);
    EXPECT_EQ(converted, expected);

    const Names wanted = ops[5].outputs;
    ASSERT_OK_AND_ASSIGN(const auto needed,
                         OpsNeededFor(graph, FindLastVersions(graph, wanted)));
    auto pruned = start;
    for (const Node* op : needed) Execute(*op->op(), pruned);
    EXPECT_EQ(pruned[wanted[0]], expected[wanted[0]]);
  }
}

}  // namespace
}  // namespace regatta::ir
