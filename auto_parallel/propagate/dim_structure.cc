#include "auto_parallel/propagate/dim_structure.h"

#include <algorithm>
#include <utility>

#include "ir/core/control_flow.h"
#include "ops/defs/queries.h"

namespace regatta {

DimStructure::DimStructure(const ir::Function& function, const Plan& plan) {
  for (const TensorType& type : function.values) {
    first_dim_.push_back(static_cast<int>(nodes_.size()));
    for (int64_t size : type.shape) AddNode(size, false);
  }
  std::vector<std::pair<int, Nodes>> products;
  for (size_t index = 0; index < function.ops.size(); ++index) {
    // Every device can take any part of a constant.
    if (ir::IsControlFlow(function.ops[index]) ||
        ops::ConstantValue(function.ops[index]) != nullptr) {
      continue;
    }
    const ops::Signature& signature = plan.SignatureOf(index);
    const int first_factor = static_cast<int>(nodes_.size());
    for (const ops::Factor& factor : signature.factors) {
      AddNode(factor.size, factor.kind == ops::FactorKind::kWhole);
    }
    const auto relate = [&](ir::ValueId value, const ops::TensorFactors& dims) {
      int dim = first_dim_[value];
      for (const ops::DimFactors& factors : dims) {
        Nodes parts;
        for (int factor : factors) {
          const ops::Factor& info = signature.factors[factor];
          // An empty dimension is a multiple of anything.
          if (info.size > 1 && !info.window && nodes_[dim].size > 0) {
            parts.push_back(first_factor + factor);
          }
        }
        if (parts.size() == 1) {
          const int kept = Find(dim);
          const int merged = Find(parts[0]);
          nodes_[merged].parent = kept;
          nodes_[kept].is_whole |= nodes_[merged].is_whole;
        } else if (parts.size() > 1) {
          products.emplace_back(dim, std::move(parts));
        }
        ++dim;
      }
    };
    const ir::Op& op = function.ops[index];
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      relate(op.inputs[i], signature.operands[i]);
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      relate(op.outputs[i], signature.results[i]);
    }
  }
  for (auto& [dim, parts] : products) {
    products_.try_emplace(Find(dim), std::move(parts));
  }
}

int DimStructure::AddNode(int64_t size, bool is_whole) {
  const int node = static_cast<int>(nodes_.size());
  nodes_.push_back({node, is_whole, size});
  return node;
}

int DimStructure::Find(int node) {
  while (nodes_[node].parent != node) {
    node = nodes_[node].parent = nodes_[nodes_[node].parent].parent;
  }
  return node;
}

// A factor is at most half of its product, so this recursion is shallow.
void DimStructure::AppendAtoms(int node, Nodes& atoms) {
  const int set = Find(node);
  const auto product = products_.find(set);
  if (product == products_.end() ||
      nodes_[product->second[0]].size >= nodes_[set].size) {
    atoms.push_back(set);
    return;
  }
  for (int part : product->second) AppendAtoms(part, atoms);
}

DimLayout DimStructure::AlignDim(int node, const Axes& axes) {
  const int64_t size = nodes_[node].size;
  const int64_t devices = DeviceCount(axes);
  Nodes atoms;
  AppendAtoms(node, atoms);
  int64_t major = 1;
  for (int atom : atoms) {
    const Node& factor = nodes_[atom];
    const int64_t rest = size / major;
    if (!factor.is_whole) {
      // With fewer indices than devices, an even split goes on into the next
      // factor, and an uneven one is worth it if it keeps most devices busy.
      if (devices % factor.size == 0 && rest % devices == 0) {
        return {{major}, {rest, axes}};
      }
      if (2 * factor.size > devices) {
        return {{major}, {factor.size, axes}, {rest / factor.size}};
      }
    }
    major *= factor.size;
  }
  return {{size, axes}};
}

Ints DimStructure::FactorsOf(ir::ValueId value, int dim) {
  Nodes atoms;
  AppendAtoms(first_dim_[value] + dim, atoms);
  Ints sizes;
  for (int atom : atoms) sizes.push_back(nodes_[atom].size);
  return sizes;
}

Layout DimStructure::Align(ir::ValueId value, const Layout& layout) {
  std::vector<DimLayout> dims = layout.dims();
  for (int i = 0; i < layout.rank(); ++i) {
    const Piece& piece = dims[i][0];
    if (dims[i].size() == 1 && piece.size > 1 && !piece.axes.empty()) {
      dims[i] = AlignDim(first_dim_[value] + i, piece.axes);
    }
  }
  return Layout(std::move(dims), layout.partial(), layout.reduction());
}

}  // namespace regatta
