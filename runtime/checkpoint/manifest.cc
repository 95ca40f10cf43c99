#include "runtime/checkpoint/manifest.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file_kind.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/manifest.pb.h"

namespace regatta {
namespace {

using Stored = checkpoint::Manifest;

constexpr int64_t kMaxCount = int64_t{1} << 60;

template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("it is damaged: ", parts...));
}

std::string FirstLine(std::string_view body) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(body));
  return absl::StrCat(kManifestMagic, kCheckpointVersion, " ",
                      absl::Hex(checksum, absl::kZeroPad8));
}

void EncodeTensor(const StoredTensor& tensor, Stored::Tensor& stored) {
  stored.set_parameter(tensor.parameter);
  stored.set_slot(tensor.slot);
  stored.set_dtype(DataTypeName(tensor.type.dtype));
  for (int axis = 0; axis < tensor.type.rank(); ++axis) {
    Stored::Dimension& dimension = *stored.add_dimensions();
    dimension.set_size(tensor.type.shape[axis]);
    for (const Runs& runs : tensor.parts[axis]) {
      Stored::Part& part = *dimension.add_parts();
      for (const Interval& run : runs) {
        part.add_bounds(run.begin);
        part.add_bounds(run.end);
      }
    }
  }
  for (const StoredPiece& piece : tensor.pieces) {
    stored.add_ranks(piece.rank);
    stored.add_checksums(piece.checksum);
  }
}

absl::StatusOr<std::vector<Runs>> ParseParts(
    const Stored::Dimension& dimension) {
  std::vector<Runs> parts;
  Runs all;
  for (const Stored::Part& part : dimension.parts()) {
    const auto& bounds = part.bounds();
    if (bounds.empty() || bounds.size() % 2 != 0 ||
        !std::ranges::is_sorted(bounds)) {
      return Damaged("a part's bounds are not pairs in order");
    }
    Runs& runs = parts.emplace_back();
    for (int i = 0; i < bounds.size(); i += 2) {
      runs.push_back({bounds[i], bounds[i + 1]});
      all.push_back(runs.back());
    }
  }
  std::ranges::sort(all, {}, &Interval::begin);
  int64_t covered = 0;
  const bool adjoin = std::ranges::all_of(all, [&](const Interval& run) {
    return run.begin == std::exchange(covered, run.end) && run.begin < run.end;
  });
  if (adjoin && covered == dimension.size()) return parts;
  return Damaged("the parts of a dimension do not hold each index once");
}

absl::StatusOr<StoredTensor> ParseTensor(const Stored::Tensor& stored) {
  StoredTensor tensor{stored.parameter(), stored.slot()};
  const absl::StatusOr<DataType> dtype = ParseDataType(stored.dtype());
  if (!dtype.ok()) return Damaged("its dtype is unknown");
  tensor.type.dtype = *dtype;
  for (const Stored::Dimension& dimension : stored.dimensions()) {
    tensor.type.shape.push_back(dimension.size());
  }
  if (!CheckShape(tensor.type.shape).ok())
    return Damaged("its shape is impossible");
  int64_t pieces = 1;
  for (const Stored::Dimension& dimension : stored.dimensions()) {
    REGATTA_ASSIGN_OR_RETURN(tensor.parts.emplace_back(),
                             ParseParts(dimension));
    pieces *= dimension.parts_size();
  }
  if (stored.ranks_size() != pieces || stored.checksums_size() != pieces) {
    return Damaged("it does not list its ", pieces, " pieces");
  }
  for (int i = 0; i < pieces; ++i) {
    if (stored.ranks(i) < 0) return Damaged("a rank is negative");
    tensor.pieces.push_back({stored.ranks(i), stored.checksums(i)});
  }
  return tensor;
}

}  // namespace

std::string DescribeTensor(std::string_view parameter, std::string_view slot) {
  if (slot.empty()) return absl::StrCat("'", parameter, "'");
  return absl::StrCat("the ", slot, " of '", parameter, "'");
}

Selection SelectionOfPiece(const StoredTensor& tensor, int64_t piece) {
  Selection selection(tensor.parts.size());
  for (size_t axis = selection.size(); axis-- > 0;) {
    const int64_t count = std::ssize(tensor.parts[axis]);
    selection[axis] = tensor.parts[axis][piece % count];
    piece /= count;
  }
  return selection;
}

std::string EncodeManifest(const Manifest& manifest) {
  Stored stored;
  stored.set_steps(manifest.run.steps);
  stored.set_rows(manifest.run.rows);
  for (const auto& [name, value] : manifest.run.settings) {
    Stored::Setting& setting = *stored.add_settings();
    setting.set_name(name);
    setting.set_value(value);
  }
  for (const StoredTensor& tensor : manifest.tensors) {
    EncodeTensor(tensor, *stored.add_tensors());
  }
  const std::string body = stored.SerializeAsString();
  return absl::StrCat(FirstLine(body), "\n", body);
}

absl::StatusOr<Manifest> ParseManifest(std::string_view bytes) {
  const size_t line_end = bytes.find('\n');
  std::string_view rest = bytes.substr(0, line_end);
  int version = 0;
  if (line_end == std::string_view::npos ||
      !absl::ConsumePrefix(&rest, kManifestMagic) ||
      !absl::SimpleAtoi(rest.substr(0, rest.find(' ')), &version)) {
    if (GuessFileKind(bytes) == FileKind::kLfsPointer) {
      return WrongKindError(FileKind::kLfsPointer, "a checkpoint's manifest");
    }
    return Damaged("it does not start as a checkpoint's manifest does");
  }
  if (version > kCheckpointVersion) {
    return absl::UnimplementedError(absl::StrCat(
        "its version is ", version,
        ", and the newest that this Regatta reads is ", kCheckpointVersion));
  }
  const std::string_view body = bytes.substr(line_end + 1);
  if (bytes.substr(0, line_end) != FirstLine(body)) {
    return Damaged("its checksum does not match");
  }
  return ParseManifestBody(body);
}

absl::StatusOr<Manifest> ParseManifestBody(std::string_view body) {
  Stored stored;
  if (std::ssize(body) > kMaxManifestBytes || !stored.ParseFromString(body)) {
    return Damaged("it cannot be parsed");
  }
  Manifest manifest{{stored.steps(), stored.rows()}};
  for (const int64_t count : {stored.steps(), stored.rows()}) {
    if (count < 0 || count > kMaxCount) return Damaged("a count is ", count);
  }
  for (const Stored::Setting& setting : stored.settings()) {
    manifest.run.settings[setting.name()] = setting.value();
  }
  std::set<std::pair<std::string_view, std::string_view>> names;
  int64_t bytes = 0;
  for (const Stored::Tensor& entry : stored.tensors()) {
    const std::string name = DescribeTensor(entry.parameter(), entry.slot());
    if (!names.emplace(entry.parameter(), entry.slot()).second) {
      return Damaged(name, " is listed twice");
    }
    absl::StatusOr<StoredTensor> tensor = ParseTensor(entry);
    if (!tensor.ok()) return Annotate(tensor.status(), name);
    bytes += tensor->type.byte_size();
    if (bytes >= kMaxCount) return Damaged("its tensors are too large");
    manifest.tensors.push_back(*std::move(tensor));
  }
  return manifest;
}

}  // namespace regatta
