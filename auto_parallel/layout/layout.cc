#include "auto_parallel/layout/layout.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"

namespace regatta {
namespace {

bool AreNeighbours(const AxisPart& major, const AxisPart& minor) {
  return major.axis == minor.axis && major.size > 1 &&
         major.stride == minor.stride * minor.size;
}

AxisPart Joined(const AxisPart& major, const AxisPart& minor) {
  return {major.axis, minor.stride, major.size * minor.size};
}

// Two parts split as the whole does only if they divide evenly: 6 over 4 is
// 2,2,1,1, but over 2 and then 2 it is 2,1,2,1.
void JoinAxisParts(Piece& piece) {
  if (piece.axes.size() < 2) return;
  Axes joined;
  int64_t devices = 1;
  for (const AxisPart& part : piece.axes) {
    devices *= part.size;
    if (!joined.empty() && AreNeighbours(joined.back(), part) &&
        piece.size % devices == 0) {
      joined.back() = Joined(joined.back(), part);
    } else {
      joined.push_back(part);
    }
  }
  piece.axes = std::move(joined);
}

bool CanMerge(const Piece& major, const Piece& minor) {
  const int64_t devices = DeviceCount(major.axes);
  return minor.axes.empty() ? major.size % devices == 0 : major.size == devices;
}

// Takes a major factor of `size` off `piece`, which keeps the rest.
std::optional<Piece> TakeMajor(Piece& piece, int64_t size) {
  Piece major{size};
  Piece minor{piece.size / size};
  int64_t unsplit = size;
  for (const AxisPart& part : piece.axes) {
    if (minor.axes.empty() && unsplit % part.size == 0) {
      major.axes.push_back(part);
      unsplit /= part.size;
    } else if (unsplit == 1) {
      minor.axes.push_back(part);
    } else if (part.size % unsplit == 0 &&
               unsplit * minor.size % part.size == 0) {
      const int rest = static_cast<int>(part.size / unsplit);
      major.axes.push_back({part.axis, part.stride * rest, part.size / rest});
      minor.axes.push_back({part.axis, part.stride, rest});
      unsplit = 1;
    } else {
      return std::nullopt;
    }
  }
  piece = std::move(minor);
  return major;
}

int64_t DimSize(const DimLayout& dim) {
  int64_t size = 1;
  for (const Piece& piece : dim) size *= piece.size;
  return size;
}

}  // namespace

int64_t DeviceCount(absl::Span<const AxisPart> axes) {
  int64_t count = 1;
  for (const AxisPart& part : axes) count *= part.size;
  return count;
}

bool Overlap(const AxisPart& a, const AxisPart& b) {
  if (a.axis != b.axis) return false;
  return a == b || (a.stride % (b.stride * b.size) != 0 &&
                    b.stride % (a.stride * a.size) != 0);
}

bool Overlap(const AxisPart& a, absl::Span<const AxisPart> others) {
  return std::ranges::any_of(
      others, [&](const AxisPart& other) { return Overlap(a, other); });
}

DimLayout Simplify(const DimLayout& dim) {
  DimLayout merged;
  if (DimSize(dim) == 0) {
    merged.push_back({0, AxesOf(dim)});
  } else {
    for (const Piece& piece : dim) {
      if (piece.size == 1 && piece.axes.empty()) continue;
      if (merged.empty() || !CanMerge(merged.back(), piece)) {
        merged.push_back(piece);
        continue;
      }
      Piece& major = merged.back();
      major.size *= piece.size;
      major.axes.insert(major.axes.end(), piece.axes.begin(), piece.axes.end());
    }
  }
  if (merged.empty()) merged.emplace_back();
  for (Piece& piece : merged) JoinAxisParts(piece);
  return merged;
}

Axes AxesOf(const DimLayout& dim) {
  Axes axes;
  for (const Piece& piece : dim) {
    axes.insert(axes.end(), piece.axes.begin(), piece.axes.end());
  }
  return axes;
}

std::optional<std::vector<DimLayout>> CutExactly(
    const DimLayout& dim, absl::Span<const int64_t> sizes) {
  std::vector<DimLayout> factors(sizes.size());
  Axes axes = AxesOf(dim);
  if (axes.empty() || DimSize(dim) == 0) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      factors[i] = {
          {sizes[i], sizes[i] == 0 ? std::exchange(axes, {}) : Axes()}};
    }
    return factors;
  }
  if (sizes.empty()) return std::nullopt;

  DimLayout pieces = Simplify(dim);
  Piece* next = pieces.begin();
  for (size_t i = 0; i + 1 < sizes.size(); ++i) {
    int64_t missing = sizes[i];
    while (missing > 1 && missing % next->size == 0) {
      missing /= next->size;
      factors[i].push_back(*next++);
    }
    if (missing > 1) {
      if (next->size % missing != 0) return std::nullopt;
      std::optional<Piece> major = TakeMajor(*next, missing);
      if (!major) return std::nullopt;
      factors[i].push_back(*std::move(major));
    }
  }
  factors.back().assign(next, pieces.end());
  for (DimLayout& factor : factors) factor = Simplify(factor);
  return factors;
}

Layout::Layout() = default;
Layout::Layout(const Layout&) = default;
Layout::Layout(Layout&&) noexcept = default;
Layout& Layout::operator=(const Layout&) = default;
Layout& Layout::operator=(Layout&&) noexcept = default;
Layout::~Layout() = default;

Layout::Layout(std::vector<DimLayout> dims, Axes partial, Reduction reduction)
    : dims_(std::move(dims)),
      reduction_(partial.empty() ? Reduction::kSum : reduction) {
  for (DimLayout& dim : dims_) {
    if (dim.size() != 1 || dim[0].axes.size() > 1) dim = Simplify(dim);
  }
  std::ranges::sort(partial, [](const AxisPart& a, const AxisPart& b) {
    return std::pair(a.axis, b.stride) < std::pair(b.axis, a.stride);
  });
  for (const AxisPart& part : partial) {
    if (!partial_.empty() && AreNeighbours(partial_.back(), part)) {
      partial_.back() = Joined(partial_.back(), part);
    } else {
      partial_.push_back(part);
    }
  }
}

Layout Layout::Replicated(absl::Span<const int64_t> shape) {
  Layout layout;
  layout.dims_.reserve(shape.size());
  for (int64_t size : shape) layout.dims_.push_back({Piece{size}});
  return layout;
}

Shape Layout::shape() const {
  Shape shape;
  for (const DimLayout& dim : dims_) shape.push_back(DimSize(dim));
  return shape;
}

Layout Layout::WithoutPartial() const { return Layout(dims_); }

Axes Layout::SplitAxes() const {
  Axes axes;
  for (const DimLayout& dim : dims_) {
    for (const Piece& piece : dim) {
      axes.insert(axes.end(), piece.axes.begin(), piece.axes.end());
    }
  }
  return axes;
}

bool Layout::is_replicated() const {
  return !is_partial() && SplitAxes().empty();
}

absl::Status Layout::Verify(const ProcessMesh& mesh) const {
  Axes all = SplitAxes();
  all.insert(all.end(), partial_.begin(), partial_.end());
  Axes seen;
  for (const AxisPart& part : all) {
    if (part.axis < 0 || part.axis >= mesh.ndim()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "axis ", part.axis, " is not on mesh ", mesh.ToString()));
    }
    const std::string& name = mesh.dim_names()[part.axis];
    const int64_t size = mesh.shape()[part.axis];
    if (part.stride < 1 || part.size < std::min<int64_t>(size, 2) ||
        size % (int64_t{part.stride} * part.size) != 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "axis ", name, " of size ", size, " has no part of size ", part.size,
          " and stride ", part.stride));
    }
    if (Overlap(part, seen)) {
      return absl::InvalidArgumentError(
          absl::StrCat("axis ", name, " is used twice"));
    }
    seen.push_back(part);
  }
  return absl::OkStatus();
}

bool Layout::operator==(const Layout& other) const = default;

size_t Layout::Hash() const {
  size_t hash = absl::HashOf(reduction_);
  const auto add_axes = [&](const Axes& axes) {
    for (const AxisPart& part : axes) {
      hash = absl::HashOf(hash, part.axis, part.stride, part.size);
    }
  };
  for (const DimLayout& dim : dims_) {
    for (const Piece& piece : dim) {
      hash = absl::HashOf(hash, piece.size);
      add_axes(piece.axes);
    }
  }
  add_axes(partial_);
  return hash;
}

}  // namespace regatta
