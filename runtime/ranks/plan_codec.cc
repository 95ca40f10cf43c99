#include "runtime/ranks/plan_codec.h"

#include <string>
#include <utility>
#include <vector>

// The parts of a plan that are not aggregates. Those with public members list
// them in a structured binding, so that a new one fails to compile here.

namespace regatta {
namespace {

template <typename... Ts>
void ReadInto(Decoder& in, Ts&... fields) {
  ((fields = in.Read<Ts>()), ...);
}

}  // namespace

template <>
struct Codec<ir::Attr> {
  using Kind = ir::Attr::Kind;

  static void Write(Encoder& out, const ir::Attr& attr) {
    out.Write(attr.kind());
    switch (attr.kind()) {
      case Kind::kInt:
        return out.Write(attr.AsInt());
      case Kind::kFloat:
        return out.Write(attr.AsFloat());
      case Kind::kInts:
        return out.Write(attr.AsInts());
      case Kind::kString:
        return out.Write(attr.AsString());
      case Kind::kTensor:
        return out.Write(attr.AsTensor());
    }
  }
  static ir::Attr Read(Decoder& in) {
    switch (in.Read<Kind>()) {
      case Kind::kInt:
        return in.Read<int64_t>();
      case Kind::kFloat:
        return in.Read<double>();
      case Kind::kInts:
        return in.Read<Ints>();
      case Kind::kString:
        return in.Read<std::string>();
      case Kind::kTensor:
        return in.Read<Tensor>().Clone();
    }
    return in.Require(false);
  }
};

template <>
struct Codec<ir::Attrs> {
  static void Write(Encoder& out, const ir::Attrs& attrs) {
    out.Write(attrs.entries());
  }
  static ir::Attrs Read(Decoder& in) {
    ir::Attrs attrs;
    for (size_t left = in.ReadCount(); left > 0; --left) {
      auto [name, value] = in.Read<ir::Attrs::Entry>();
      attrs.Set(name, std::move(value));
    }
    return attrs;
  }
};

template <>
struct Codec<ir::Function> {
  static void Write(Encoder& out, const ir::Function& function) {
    const auto& [values, ops, inputs, weights, outputs, activations] = function;
    out.Write(values, ops, inputs, weights, outputs, activations);
  }
  static ir::Function Read(Decoder& in) {
    ir::Function function;
    auto& [values, ops, inputs, weights, outputs, activations] = function;
    ReadInto(in, values, ops, inputs, weights, outputs, activations);
    return function;
  }
};

template <>
struct Codec<ProcessMesh> {
  static void Write(Encoder& out, const ProcessMesh& mesh) {
    out.Write(mesh.shape(), mesh.process_ids(), mesh.dim_names());
  }
  static ProcessMesh Read(Decoder& in) {
    Shape shape;
    std::vector<int64_t> ids;
    std::vector<std::string> names;
    ReadInto(in, shape, ids, names);
    const auto mesh = ProcessMesh::Create(shape, ids, names);
    return in.Require(mesh.ok()) ? *mesh : ProcessMesh();
  }
};

template <>
struct Codec<Layout> {
  static void Write(Encoder& out, const Layout& layout) {
    out.Write(layout.dims(), layout.partial(), layout.reduction());
  }
  static Layout Read(Decoder& in) {
    std::vector<DimLayout> dims;
    Axes partial;
    Reduction reduction{};
    ReadInto(in, dims, partial, reduction);
    if (!in.Require(true)) return {};
    return Layout(std::move(dims), std::move(partial), reduction);
  }
};

template <>
struct Codec<LayoutTable> {
  static void Write(Encoder& out, const LayoutTable& table) {
    out.WriteNumber(table.size());
    for (LayoutId id = 0; id < table.size(); ++id) out.Write(table[id]);
  }
  static LayoutTable Read(Decoder& in) {
    LayoutTable table;
    const auto count = static_cast<LayoutId>(in.ReadCount());
    for (LayoutId id = 0; id < count; ++id) {
      in.Require(table.Add(in.Read<Layout>()) == id);
    }
    return table;
  }
};

template <>
struct Codec<Plan> {
  static void Write(Encoder& out, const Plan& plan) {
    const auto& [mesh, layouts, signatures, splits, ops, values, outputs,
                 regions] = plan;
    out.Write(mesh, layouts, signatures, splits, ops, values, outputs, regions);
  }
  static Plan Read(Decoder& in) {
    Plan plan({}, {});
    auto& [mesh, layouts, signatures, splits, ops, values, outputs, regions] =
        plan;
    ReadInto(in, mesh, layouts, signatures, splits, ops, values, outputs,
             regions);
    return plan;
  }
};

void Codec<StepPlan>::Write(Encoder& out, const StepPlan& plan) {
  FieldsCodec<StepPlan>::Write(out, plan);
}

StepPlan Codec<StepPlan>::Read(Decoder& in) {
  return FieldsCodec<StepPlan>::Read(in);
}

}  // namespace regatta
