#include "auto_parallel/dist_attr/tensor_dist_attr.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/var_desc.h"

namespace regatta {
namespace {

constexpr int kWholeAxis = TensorDistAttr::kWholeAxis;

Axes WholeAxes(absl::Span<const int64_t> numbers) {
  using Limits = std::numeric_limits<int>;
  Axes axes;
  for (int64_t number : numbers) {
    // Clamped, so that a wild number cannot wrap round to a valid one.
    const auto axis = std::clamp<int64_t>(number, Limits::min(), Limits::max());
    axes.push_back({static_cast<int>(axis), 1, kWholeAxis});
  }
  return axes;
}

std::vector<int64_t> NumbersOf(const Axes& axes) {
  std::vector<int64_t> numbers;
  for (const AxisPart& part : axes) numbers.push_back(part.axis);
  return numbers;
}

Axes WithoutSizes(Axes axes, const ProcessMesh& mesh) {
  for (AxisPart& part : axes) {
    if (part == AxisPart::Whole(mesh, part.axis)) part.size = kWholeAxis;
  }
  return axes;
}

Axes WithSizes(Axes axes, const ProcessMesh& mesh) {
  for (AxisPart& part : axes) {
    if (part.size == kWholeAxis) {
      part.size = AxisPart::Whole(mesh, part.axis).size;
    }
  }
  return axes;
}

Axes UsedAxes(const TensorDistAttr& attr) {
  Axes used = attr.partial_axes();
  for (const DimLayout& dim : attr.dims()) {
    for (const AxisPart& part : AxesOf(dim)) used.push_back(part);
  }
  return used;
}

// Without a mesh, there is no telling how many axes there will be.
absl::Status VerifyAxes(const Axes& axes, const ProcessMesh& mesh) {
  std::set<int> whole;
  for (const AxisPart& part : axes) {
    if (part.axis < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("mesh axis ", part.axis,
                       " is negative; only a dims_mapping's -1 may be"));
    }
    if (!mesh.empty() && part.axis >= mesh.ndim()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "mesh axis ", part.axis, " is past the mesh ", mesh.ToString()));
    }
    if (part.size == kWholeAxis && !whole.insert(part.axis).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("mesh axis ", part.axis, " is used twice"));
    }
  }
  if (mesh.empty()) return absl::OkStatus();
  // One at a time, so that no Layout is made of a part that cannot exist.
  Axes seen;
  for (const AxisPart& part : WithSizes(axes, mesh)) {
    REGATTA_RETURN_IF_ERROR(Layout({{Piece{1, {part}}}}).Verify(mesh));
    if (Overlap(part, seen)) {
      return absl::InvalidArgumentError(
          absl::StrCat("mesh axis ", part.axis, " is used twice"));
    }
    seen.push_back(part);
  }
  return absl::OkStatus();
}

absl::Status VerifySplit(const TensorDistAttr& attr,
                         absl::Span<const int64_t> shape) {
  if (attr.dims().size() != shape.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "dims_mapping has length ", attr.dims().size(), ", but the tensor (",
        ShapeToString(shape), ") has rank ", shape.size()));
  }
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (attr.dims()[dim].size() == 1) continue;
    Shape sizes;
    for (const Piece& piece : attr.dims()[dim]) sizes.push_back(piece.size);
    if (!CheckShape(sizes).ok() ||
        (shape[dim] != kUnknownSize && shape[dim] != NumElements(sizes))) {
      return absl::InvalidArgumentError(
          absl::StrCat("dimension ", dim, " of ", ShapeToString(shape),
                       " is not the product ", ShapeToString(sizes)));
    }
  }
  return VerifyAxes(UsedAxes(attr), attr.process_mesh());
}

std::string AxesText(const Axes& axes) {
  if (axes.empty()) return absl::StrCat(TensorDistAttr::kReplicated);
  return absl::StrJoin(axes, "*", [](std::string* text, const AxisPart& part) {
    absl::StrAppend(text, part.axis);
    if (part.stride != 1) absl::StrAppend(text, "/", part.stride);
    if (part.size != kWholeAxis) absl::StrAppend(text, "%", part.size);
  });
}

void AppendDim(std::string* text, const DimLayout& dim) {
  if (dim.size() == 1) return absl::StrAppend(text, AxesText(dim[0].axes));
  const auto append_piece = [](std::string* pieces, const Piece& piece) {
    absl::StrAppend(pieces, piece.size, ":", AxesText(piece.axes));
  };
  absl::StrAppend(text, "(", absl::StrJoin(dim, ",", append_piece), ")");
}

std::string PartialText(const TensorDistAttr& attr) {
  if (!attr.is_partial()) return "none";
  constexpr std::string_view kNames[] = {"sum", "max", "min"};
  return absl::StrCat(kNames[static_cast<int>(attr.partial_reduction())], "(",
                      AxesText(attr.partial_axes()), ")");
}

}  // namespace

Shape DistributedShapeOf(const VarDesc& var) {
  switch (var.type()) {
    case VarType::kReader:
    case VarType::kLodTensorArray:
    case VarType::kStepScopes:
    case VarType::kFeedMinibatch:
    case VarType::kFeedList:
    case VarType::kFetchList:
      return {};
    default:
      return {var.shape().begin(), var.shape().end()};
  }
}

TensorDistAttr::TensorDistAttr() = default;
TensorDistAttr::TensorDistAttr(const TensorDistAttr&) = default;
TensorDistAttr::TensorDistAttr(TensorDistAttr&&) noexcept = default;
TensorDistAttr& TensorDistAttr::operator=(const TensorDistAttr&) = default;
TensorDistAttr& TensorDistAttr::operator=(TensorDistAttr&&) noexcept = default;
TensorDistAttr::~TensorDistAttr() = default;

TensorDistAttr::TensorDistAttr(const VarDesc& var) {
  const Shape shape = DistributedShapeOf(var);
  set_dims(std::vector<DimLayout>(shape.size()));
  for (int64_t size : shape) dynamic_dims_.push_back(size == kUnknownSize);
}

TensorDistAttr::TensorDistAttr(ProcessMesh mesh,
                               absl::Span<const int64_t> dims_mapping)
    : process_mesh_(std::move(mesh)) {
  set_dims_mapping(dims_mapping);
}

TensorDistAttr TensorDistAttr::FromLayout(const Layout& layout,
                                          ProcessMesh mesh) {
  std::vector<DimLayout> dims = layout.dims();
  for (DimLayout& dim : dims) {
    for (Piece& piece : dim) piece.axes = WithoutSizes(piece.axes, mesh);
  }
  TensorDistAttr attr;
  attr.set_dims(std::move(dims));
  attr.set_partial_axes(WithoutSizes(layout.partial(), mesh),
                        layout.reduction());
  attr.set_process_mesh(std::move(mesh));
  return attr;
}

absl::StatusOr<Layout> TensorDistAttr::ToLayout(
    absl::Span<const int64_t> shape) const {
  REGATTA_RETURN_IF_ERROR(CheckShape(shape));
  REGATTA_RETURN_IF_ERROR(verify(shape));
  if (process_mesh_.empty() && !UsedAxes(*this).empty()) {
    return absl::InvalidArgumentError(
        "a tensor that is split or partial needs a process_mesh");
  }
  std::vector<DimLayout> dims = dims_;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims[dim].size() == 1) dims[dim][0].size = shape[dim];
    for (Piece& piece : dims[dim]) {
      piece.axes = WithSizes(piece.axes, process_mesh_);
    }
  }
  return Layout(std::move(dims), WithSizes(partial_, process_mesh_),
                reduction_);
}

std::vector<int64_t> TensorDistAttr::dims_mapping() const {
  std::vector<int64_t> mapping;
  for (const std::vector<int64_t>& axes : multi_dims_mapping()) {
    mapping.push_back(axes.empty() ? kReplicated : axes[0]);
  }
  return mapping;
}

void TensorDistAttr::set_dims_mapping(absl::Span<const int64_t> mapping) {
  std::vector<std::vector<int64_t>> axes(mapping.size());
  for (size_t dim = 0; dim < mapping.size(); ++dim) {
    if (mapping[dim] != kReplicated) axes[dim] = {mapping[dim]};
  }
  set_multi_dims_mapping(axes);
}

std::vector<std::vector<int64_t>> TensorDistAttr::multi_dims_mapping() const {
  std::vector<std::vector<int64_t>> mapping;
  mapping.reserve(dims_.size());
  for (const DimLayout& dim : dims_) mapping.push_back(NumbersOf(AxesOf(dim)));
  return mapping;
}

void TensorDistAttr::set_multi_dims_mapping(
    const std::vector<std::vector<int64_t>>& mapping) {
  dims_.clear();
  for (const std::vector<int64_t>& axes : mapping) {
    dims_.push_back({Piece{kUnknownSize, WholeAxes(axes)}});
  }
}

void TensorDistAttr::set_dims(std::vector<DimLayout> dims) {
  dims_ = std::move(dims);
  for (DimLayout& dim : dims_) {
    if (dim.size() <= 1) dim = {Piece{kUnknownSize, AxesOf(dim)}};
  }
}

std::vector<int64_t> TensorDistAttr::partial_dims() const {
  return NumbersOf(partial_);
}

void TensorDistAttr::set_partial_status(absl::Span<const int64_t> axes,
                                        Reduction reduction) {
  set_partial_axes(WholeAxes(axes), reduction);
}

void TensorDistAttr::set_partial_axes(Axes axes, Reduction reduction) {
  partial_ = std::move(axes);
  std::ranges::sort(partial_);
  reduction_ = partial_.empty() ? Reduction::kSum : reduction;
}

bool TensorDistAttr::is_annotated(std::string_view field) const {
  return annotated_.contains(field);
}

void TensorDistAttr::mark_annotated(std::string_view field) {
  annotated_.emplace(field);
}

void TensorDistAttr::clear_annotated() { annotated_.clear(); }

absl::Status TensorDistAttr::verify_process_mesh(
    const ProcessMesh& mesh) const {
  return VerifyAxes(UsedAxes(*this), mesh);
}

absl::Status TensorDistAttr::verify_dims_mapping(
    absl::Span<const int64_t> mapping, absl::Span<const int64_t> shape) const {
  TensorDistAttr changed = *this;
  changed.set_dims_mapping(mapping);
  return VerifySplit(changed, shape);
}

absl::Status TensorDistAttr::verify_batch_dim(int64_t dim,
                                              absl::Span<const int64_t> shape) {
  const int64_t rank = std::ssize(shape);
  if (rank == 0 || (dim >= -rank && dim < rank)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("batch_dim ", dim, " is outside [", -rank, ", ", rank, ")"));
}

absl::Status TensorDistAttr::verify_dynamic_dims(
    const std::vector<bool>& dims, absl::Span<const int64_t> shape) {
  if (dims.empty() || dims.size() == shape.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("dynamic_dims has length ", dims.size(),
                   ", but the tensor has rank ", shape.size()));
}

absl::Status TensorDistAttr::verify_annotated(
    const AnnotatedFields& annotated) {
  return VerifyFieldNames(
      annotated, {"process_mesh", "dims_mapping", "partial_status", "batch_dim",
                  "dynamic_dims", "chunk_id"});
}

absl::Status TensorDistAttr::verify(absl::Span<const int64_t> shape) const {
  REGATTA_RETURN_IF_ERROR(VerifySplit(*this, shape));
  REGATTA_RETURN_IF_ERROR(verify_batch_dim(batch_dim_, shape));
  REGATTA_RETURN_IF_ERROR(verify_dynamic_dims(dynamic_dims_, shape));
  return verify_annotated(annotated_);
}

std::string TensorDistAttr::ToString() const {
  const std::vector<int> dynamic(dynamic_dims_.begin(), dynamic_dims_.end());
  return absl::StrCat(
      "{process_mesh: {", process_mesh_.empty() ? "" : process_mesh_.ToString(),
      "}, dims_mapping: [", absl::StrJoin(dims_, ",", AppendDim),
      "], partial: ", PartialText(*this), ", batch_dim: ", batch_dim_,
      ", dynamic_dims: [", absl::StrJoin(dynamic, ","),
      "], chunk_id: ", chunk_id_, ", annotated: [",
      absl::StrJoin(annotated_, ", "), "]}");
}

bool TensorDistAttr::operator==(const TensorDistAttr& other) const {
  const auto fields = [](const TensorDistAttr& attr) {
    return std::tie(attr.process_mesh_, attr.dims_, attr.partial_,
                    attr.reduction_, attr.batch_dim_, attr.dynamic_dims_,
                    attr.chunk_id_);
  };
  return fields(*this) == fields(other);
}

}  // namespace regatta
