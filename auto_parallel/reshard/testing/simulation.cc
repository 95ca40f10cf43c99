#include "auto_parallel/reshard/testing/simulation.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/axis_parts.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/geometry.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

absl::Status Require(bool condition, std::string_view complaint) {
  return condition ? absl::OkStatus() : absl::InternalError(complaint);
}

void Combine(Reduction reduction, const Tensor& part, Tensor& total) {
  for (int64_t i = 0; i < total.num_elements(); ++i) {
    int64_t& a = total.data<int64_t>()[i];
    const int64_t b = part.data<int64_t>()[i];
    if (reduction == Reduction::kSum) {
      a += b;
    } else {
      a = reduction == Reduction::kMax ? std::max(a, b) : std::min(a, b);
    }
  }
}

int64_t PartOf(int64_t value, int64_t part, int64_t parts,
               Reduction reduction) {
  if (reduction == Reduction::kSum) {
    const int64_t others = 1000 * parts * (parts - 1) / 2;
    return part == 0 ? value - others : 1000 * part;
  }
  const int64_t distance = (value + part) % parts;
  return reduction == Reduction::kMax ? value - distance : value + distance;
}

int64_t Size(const std::optional<Selection>& selection) {
  return selection ? NumElements(SelectionShape(*selection)) : 0;
}

bool IsEven(const Layout& layout) {
  return NumElements(LargestShardShape(layout)) *
             DeviceCount(layout.SplitAxes()) ==
         NumElements(layout.shape());
}

// Whether one device's messages are those of the step's kind.
bool IsHonest(const ReshardStep& step, const Traffic& traffic,
              int64_t process) {
  const int64_t input = NumElements(traffic.input_shape);
  const int64_t output = NumElements(traffic.output_shape);
  int64_t sent = 0;
  int64_t received = 0;
  bool sends_whole = true;
  bool receives_whole = true;
  bool equal_blocks = true;
  for (const PeerTraffic& peer : traffic.peers) {
    if (!Communicates(step.kind) && peer.process_id != process) return false;
    sent += Size(peer.send);
    received += Size(peer.receive);
    sends_whole &= Size(peer.send) == input;
    receives_whole &= Size(peer.receive) == output;
    equal_blocks &= Size(peer.send) == Size(traffic.peers[0].send);
  }
  switch (step.kind) {
    case StepKind::kAllGather:
      return sends_whole && received == output;
    case StepKind::kAllToAll:
      return sent == input && received == output &&
             (equal_blocks || !IsEven(step.from) || !IsEven(step.to));
    case StepKind::kReduceScatter:
      return sent == input && receives_whole;
    case StepKind::kAllReduce:
      return sends_whole && receives_whole;
    case StepKind::kPermute:
      return sent == input && received == output && traffic.peers.size() <= 2;
    case StepKind::kSlice:
      return received == output;
    default:
      return true;
  }
}

absl::StatusOr<Tensor> Receive(const ReshardStep& step, const ProcessMesh& mesh,
                               const std::vector<Traffic>& everyone,
                               const std::vector<Tensor>& inputs,
                               int64_t position) {
  const bool reduces = step.kind == StepKind::kAllReduce ||
                       step.kind == StepKind::kReduceScatter;
  const Reduction reduction = (reduces ? step.from : step.to).reduction();
  const double extreme = reduction == Reduction::kMax ? -1e9 : 1e9;
  Tensor output =
      Tensor::Full({DataType::kInt64, everyone[position].output_shape},
                   reduction == Reduction::kSum ? 0 : extreme);
  for (const PeerTraffic& peer : everyone[position].peers) {
    if (!peer.receive) continue;
    REGATTA_ASSIGN_OR_RETURN(const int64_t source,
                             mesh.FindPosition(peer.process_id));
    REGATTA_RETURN_IF_ERROR(
        Require(DeviceAlong(step.axes, 0, mesh.CoordinatesAt(source)) ==
                    DeviceAlong(step.axes, 0, mesh.CoordinatesAt(position)),
                "data moves off the step's axes"));
    const auto& senders = everyone[source].peers;
    const auto sender = std::ranges::find(senders, mesh.process_ids()[position],
                                          &PeerTraffic::process_id);
    if (sender == senders.end() || !sender->send ||
        SelectionShape(*sender->send) != SelectionShape(*peer.receive)) {
      return absl::InternalError("a receive has no matching send");
    }
    Tensor block = Select(inputs[source], *sender->send);
    if (reduces) Combine(reduction, Select(output, *peer.receive), block);
    UnpackSelection(output.type(), *peer.receive, block.bytes(),
                    output.bytes());
  }
  return output;
}

// An all-reduce is a reduce-scatter and an all-gather, not the messages here.
absl::Status CheckBytes(const ReshardStep& step, const ProcessMesh& mesh,
                        const std::vector<Traffic>& everyone) {
  if (step.kind == StepKind::kAllReduce || !IsEven(step.from) ||
      !IsEven(step.to)) {
    return absl::OkStatus();
  }
  int64_t busiest = 0;
  for (int64_t i = 0; i < mesh.size(); ++i) {
    int64_t sent = 0;
    for (const PeerTraffic& peer : everyone[i].peers) {
      if (peer.process_id != mesh.process_ids()[i]) sent += Size(peer.send);
    }
    busiest = std::max(busiest, sent);
  }
  return Require(busiest == CommunicatedBytes(step, DataType::kUInt8),
                 "the communicated bytes are not those that move");
}

}  // namespace

ProcessMesh TestMesh(std::string_view text) {
  return ProcessMesh::Parse(text).value();
}

Layout TestLayout(std::string_view text, const Shape& shape,
                  const ProcessMesh& mesh) {
  return ParseLayout(text, shape, mesh).value();
}

std::string Describe(absl::Span<const ReshardStep> steps,
                     const ProcessMesh& mesh) {
  std::string text;
  for (const ReshardStep& step : steps) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", StepKindName(step.kind),
                    "(", AxesToString(step.axes, mesh), ") ",
                    LayoutToString(step.to, mesh));
  }
  return text;
}

Layout RandomLayout(const Shape& shape, const ProcessMesh& mesh, bool fine,
                    uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto divisor = [&](int64_t size) {
    return fine ? std::gcd(size, static_cast<int64_t>(1 + random() % 4)) : 1;
  };
  std::vector<DimLayout> dims;
  for (int64_t size : shape) {
    const int64_t outer = size > 0 && random() % 3 == 0 ? divisor(size) : 1;
    dims.push_back(outer > 1 ? DimLayout{{outer}, {size / outer}}
                             : DimLayout{{size}});
  }
  Axes parts;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    const auto size = static_cast<int>(mesh.shape()[axis]);
    const auto minor = static_cast<int>(divisor(size));
    if (minor > 1) parts.push_back({axis, 1, minor});
    if (minor < size || size == 1) parts.push_back({axis, minor, size / minor});
  }
  Axes partial;
  while (!parts.empty()) {
    std::swap(parts[random() % parts.size()], parts.back());
    const uint64_t role = random() % 10;
    if (role == 0) {
      partial.push_back(parts.back());
    } else if (role > 2 && !dims.empty()) {
      DimLayout& dim = dims[random() % dims.size()];
      dim[random() % dim.size()].axes.push_back(parts.back());
    }
    parts.pop_back();
  }
  return Layout(std::move(dims), partial, static_cast<Reduction>(random() % 3));
}

Tensor Counting(const Shape& shape) {
  Tensor tensor(TensorType{DataType::kInt64, shape});
  std::iota(tensor.data<int64_t>(),
            tensor.data<int64_t>() + tensor.num_elements(), 0);
  return tensor;
}

std::vector<Tensor> Distribute(const Tensor& whole, const Layout& layout,
                               const ProcessMesh& mesh) {
  std::vector<Tensor> shards;
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const Ints device = mesh.CoordinatesAt(position);
    Tensor shard = Select(whole, ShardSelection(layout, device));
    for (int64_t i = 0; i < shard.num_elements(); ++i) {
      int64_t& value = shard.data<int64_t>()[i];
      value = PartOf(value, IndexAlong(layout.partial(), device),
                     DeviceCount(layout.partial()), layout.reduction());
    }
    shards.push_back(std::move(shard));
  }
  return shards;
}

absl::Status CheckShards(const std::vector<Tensor>& shards, const Tensor& whole,
                         const Layout& layout, const ProcessMesh& mesh) {
  const Axes unused = UnusedAxes(UsedAxes(layout), mesh);
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const Ints device = mesh.CoordinatesAt(position);
    const auto along = [&](const Axes& axes, int64_t index) -> const Tensor& {
      return shards[mesh.PositionAt(DeviceAlong(axes, index, device))];
    };
    Tensor total = along(layout.partial(), 0).Clone();
    for (int64_t part = 1; part < DeviceCount(layout.partial()); ++part) {
      Combine(layout.reduction(), along(layout.partial(), part), total);
    }
    if (total != Select(whole, ShardSelection(layout, device)) ||
        shards[position] != along(unused, 0)) {
      return absl::InternalError(
          absl::StrCat("wrong values at position ", position));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckStep(const ReshardStep& step, const ProcessMesh& mesh) {
  REGATTA_RETURN_IF_ERROR(step.to.Verify(mesh));
  const Tensor whole = Counting(step.from.shape());
  const std::vector<Tensor> inputs = Distribute(whole, step.from, mesh);
  std::vector<Traffic> everyone;
  for (int64_t i = 0; i < mesh.size(); ++i) {
    everyone.push_back(TrafficOf(step, mesh, mesh.CoordinatesAt(i)));
    REGATTA_RETURN_IF_ERROR(
        Require(IsHonest(step, everyone.back(), mesh.process_ids()[i]),
                "the messages are not those of the step's kind"));
  }
  std::vector<Tensor> outputs(mesh.size());
  for (int64_t i = 0; i < mesh.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(outputs[i],
                             Receive(step, mesh, everyone, inputs, i));
  }
  REGATTA_RETURN_IF_ERROR(CheckShards(outputs, whole, step.to, mesh));
  return CheckBytes(step, mesh, everyone);
}

absl::Status CheckChain(absl::Span<const ReshardStep> steps, const Layout& from,
                        const Layout& to) {
  const Layout* now = &from;
  for (const ReshardStep& step : steps) {
    REGATTA_RETURN_IF_ERROR(Require(step.from == *now, "the steps have a gap"));
    now = &step.to;
  }
  return Require(*now == to, "the steps end in another layout");
}

absl::Status CheckSteps(absl::Span<const ReshardStep> steps, const Layout& from,
                        const Layout& to, const ProcessMesh& mesh) {
  absl::Status status = CheckChain(steps, from, to);
  for (const ReshardStep& step : steps) {
    status.Update(Annotate(CheckStep(step, mesh), StepKindName(step.kind)));
  }
  return Annotate(
      status, absl::StrCat(ShapeToString(from.shape()), " on ", mesh.ToString(),
                           " from ", LayoutToString(from, mesh), " by ",
                           Describe(steps, mesh)));
}

}  // namespace regatta
