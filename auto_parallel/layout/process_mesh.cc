#include "auto_parallel/layout/process_mesh.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

constexpr std::string_view kDefaultNames = "xyzwvuts";
static_assert(kDefaultNames.size() == kMaxMeshAxes);

absl::StatusOr<int64_t> CountDevices(const Shape& shape) {
  if (shape.empty() || shape.size() > kMaxMeshAxes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a mesh has 1 to ", kMaxMeshAxes, " axes, not ", shape.size()));
  }
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("a mesh axis has at least 1 device, not ", size));
    }
    if (size > kMaxMeshSize / count) {
      return absl::InvalidArgumentError(
          absl::StrCat("a mesh has at most ", kMaxMeshSize, " devices"));
    }
    count *= size;
  }
  return count;
}

absl::Status CheckIds(std::vector<int64_t> ids, int64_t count) {
  if (std::ssize(ids) != count) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a mesh of ", count, " devices has ", ids.size(), " process ids"));
  }
  std::ranges::sort(ids);
  if (ids.front() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("process id ", ids.front(), " is negative"));
  }
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("process id ", *twice, " appears twice"));
  }
  return absl::OkStatus();
}

// Names must be words, because layouts are written with them.
absl::Status CheckNames(const std::vector<std::string>& names, size_t ndim) {
  if (names.size() != ndim) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a mesh of ", ndim, " axes has ", names.size(), " axis names"));
  }
  const auto in_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  for (size_t axis = 0; axis < ndim; ++axis) {
    const std::string& name = names[axis];
    if (name.empty() || !absl::ascii_isalpha(name[0]) ||
        !std::ranges::all_of(name, in_word)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "axis name '", name,
          "' must be a letter followed by letters, digits or underscores"));
    }
    for (size_t earlier = 0; earlier < axis; ++earlier) {
      if (absl::EqualsIgnoreCase(names[earlier], name)) {
        return absl::InvalidArgumentError(
            absl::StrCat("axis name '", name, "' appears twice"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ProcessMesh> ProcessMesh::Create(
    Shape shape, std::vector<int64_t> process_ids,
    std::vector<std::string> dim_names) {
  REGATTA_ASSIGN_OR_RETURN(const int64_t count, CountDevices(shape));
  if (process_ids.empty()) {
    process_ids.resize(count);
    std::iota(process_ids.begin(), process_ids.end(), 0);
  } else {
    REGATTA_RETURN_IF_ERROR(CheckIds(process_ids, count));
  }
  if (dim_names.empty()) {
    for (char name : kDefaultNames.substr(0, shape.size())) {
      dim_names.emplace_back(1, name);
    }
  }
  REGATTA_RETURN_IF_ERROR(CheckNames(dim_names, shape.size()));
  ProcessMesh mesh;
  mesh.shape_ = std::move(shape);
  mesh.process_ids_ = std::move(process_ids);
  mesh.dim_names_ = std::move(dim_names);
  return mesh;
}

absl::StatusOr<ProcessMesh> ProcessMesh::Parse(std::string_view text) {
  absl::Status malformed = absl::InvalidArgumentError(absl::StrCat(
      "'", text, "' is not a mesh: write it as 2x3 or as dp=2,tp=3"));
  // ToString adds the process ids unless they are the default ones.
  constexpr std::string_view kBeforeIds = " on [";
  std::vector<int64_t> ids;
  if (const size_t at = text.find(kBeforeIds); at != std::string_view::npos) {
    std::string_view list =
        absl::StripAsciiWhitespace(text.substr(at + kBeforeIds.size()));
    if (!absl::ConsumeSuffix(&list, "]")) return malformed;
    for (const std::string_view id : absl::StrSplit(list, ',')) {
      if (!absl::SimpleAtoi(id, &ids.emplace_back())) return malformed;
    }
    text = text.substr(0, at);
  }
  const bool named = absl::StrContains(text, '=');
  Shape shape;
  std::vector<std::string> names;
  for (std::string_view axis :
       absl::StrSplit(text, absl::ByAnyChar(named ? "," : "xX"))) {
    const size_t equals = axis.find('=');
    const bool has_name = equals != std::string_view::npos;
    if (has_name) {
      names.emplace_back(absl::StripAsciiWhitespace(axis.substr(0, equals)));
      axis.remove_prefix(equals + 1);
    }
    if (has_name != named || !absl::SimpleAtoi(axis, &shape.emplace_back())) {
      return malformed;
    }
  }
  return Create(std::move(shape), std::move(ids), std::move(names));
}

absl::StatusOr<int> ProcessMesh::FindAxis(std::string_view name) const {
  for (int axis = 0; axis < ndim(); ++axis) {
    if (absl::EqualsIgnoreCase(dim_names_[axis], name)) return axis;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the mesh has no axis '", name, "'; its axes are ",
                   absl::StrJoin(dim_names_, ", ")));
}

absl::StatusOr<int64_t> ProcessMesh::FindPosition(int64_t process_id) const {
  const auto found = std::ranges::find(process_ids_, process_id);
  if (found == process_ids_.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("process ", process_id, " is not in the mesh"));
  }
  return found - process_ids_.begin();
}

Ints ProcessMesh::CoordinatesAt(int64_t position) const {
  Ints coordinates(ndim());
  for (int axis = ndim() - 1; axis >= 0; --axis) {
    coordinates[axis] = position % shape_[axis];
    position /= shape_[axis];
  }
  return coordinates;
}

int64_t ProcessMesh::PositionAt(absl::Span<const int64_t> coordinates) const {
  int64_t position = 0;
  for (int axis = 0; axis < ndim(); ++axis) {
    position = position * shape_[axis] + coordinates[axis];
  }
  return position;
}

absl::StatusOr<ProcessMesh> ProcessMesh::SubMesh(int axis,
                                                 int64_t index) const {
  if (axis < 0 || axis >= ndim() || index < 0 || index >= shape_[axis]) {
    return absl::InvalidArgumentError(absl::StrCat(
        "mesh ", ToString(), " has no index ", index, " on axis ", axis));
  }
  std::vector<int64_t> ids;
  for (int64_t position = 0; position < size(); ++position) {
    if (CoordinatesAt(position)[axis] == index) {
      ids.push_back(process_ids_[position]);
    }
  }
  if (ndim() == 1) return Create({1}, std::move(ids), dim_names_);
  Shape shape = shape_;
  std::vector<std::string> names = dim_names_;
  shape.erase(shape.begin() + axis);
  names.erase(names.begin() + axis);
  return Create(std::move(shape), std::move(ids), std::move(names));
}

absl::StatusOr<std::vector<int64_t>> ProcessMesh::Group(
    int64_t process_id, absl::Span<const int> axes) const {
  REGATTA_ASSIGN_OR_RETURN(const int64_t position, FindPosition(process_id));
  int64_t count = 1;
  for (int axis : axes) {
    if (axis < 0 || axis >= ndim() || std::ranges::count(axes, axis) > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "axis ", axis, " is repeated or is not on mesh ", ToString()));
    }
    count *= shape_[axis];
  }
  Ints coordinates = CoordinatesAt(position);
  std::vector<int64_t> group;
  for (int64_t member = 0; member < count; ++member) {
    int64_t stride = count;
    for (int axis : axes) {
      stride /= shape_[axis];
      coordinates[axis] = member / stride % shape_[axis];
    }
    group.push_back(process_ids_[PositionAt(coordinates)]);
  }
  return group;
}

std::string ProcessMesh::ToString() const {
  if (empty()) return "(empty)";
  std::string text;
  for (int axis = 0; axis < ndim(); ++axis) {
    absl::StrAppend(&text, axis == 0 ? "" : ",", dim_names_[axis], "=",
                    shape_[axis]);
  }
  if (!std::ranges::is_sorted(process_ids_) ||
      process_ids_.back() != size() - 1) {
    absl::StrAppend(&text, " on [", absl::StrJoin(process_ids_, ","), "]");
  }
  return text;
}

}  // namespace regatta
