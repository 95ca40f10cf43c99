#include "runtime/checkpoint/reader.h"

#include <algorithm>
#include <cstddef>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/reshard/geometry.h"
#include "framework/base/status_macros.h"
#include "runtime/checkpoint/files.h"

namespace regatta {
namespace {

// The indices that a stored part and a wanted one share, by their positions
// within each.
struct PartOverlap {
  int64_t stored_size = 0;
  Runs in_stored;
  Runs in_wanted;
};

// For each dimension, each part's.
using Overlaps = std::vector<std::vector<PartOverlap>>;

Overlaps FindOverlaps(const StoredTensor& tensor, const Selection& wanted) {
  Overlaps overlaps(wanted.size());
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    for (const Runs& part : tensor.parts[axis]) {
      overlaps[axis].push_back({SelectionShape({part})[0],
                                SharedRuns(part, wanted[axis]),
                                SharedRuns(wanted[axis], part)});
    }
  }
  return overlaps;
}

// What `per_part` has for a piece's part of each dimension.
template <typename T>
std::vector<const T*> OfPiece(const std::vector<std::vector<T>>& per_part,
                              size_t piece) {
  std::vector<const T*> chosen(per_part.size());
  for (size_t axis = per_part.size(); axis-- > 0;) {
    chosen[axis] = &per_part[axis][piece % per_part[axis].size()];
    piece /= per_part[axis].size();
  }
  return chosen;
}

// A piece may be far larger than what is wanted of it, so its pages are given
// back as they are read.
uint32_t Checksum(std::string_view bytes) {
  constexpr size_t kChunkBytes = size_t{16} << 20;
  absl::crc32c_t checksum{0};
  for (size_t start = 0; start < bytes.size(); start += kChunkBytes) {
    const std::string_view chunk = bytes.substr(start, kChunkBytes);
    checksum = absl::ExtendCrc32c(checksum, chunk);
    MappedFile::Evict(chunk);
  }
  return static_cast<uint32_t>(checksum);
}

// `piece` is a view of a mapped file.
void CopyOverlap(const Tensor& piece,
                 absl::Span<const PartOverlap* const> overlaps,
                 Tensor& result) {
  Selection from;
  Selection to;
  for (const PartOverlap* overlap : overlaps) {
    from.push_back(overlap->in_stored);
    to.push_back(overlap->in_wanted);
  }
  UnpackSelection(result.type(), to, Select(piece, from).bytes(),
                  result.bytes());
  MappedFile::Evict(std::string_view(piece.data<char>(), piece.byte_size()));
}

TensorType TypeOfPiece(DataType dtype,
                       absl::Span<const PartOverlap* const> overlaps) {
  TensorType type{dtype};
  for (const PartOverlap* overlap : overlaps)
    type.shape.push_back(overlap->stored_size);
  return type;
}

}  // namespace

absl::StatusOr<CheckpointReader> CheckpointReader::Open(
    const std::string& checkpoint) {
  const std::string path = ManifestPath(checkpoint);
  REGATTA_ASSIGN_OR_RETURN(const auto file,
                           MappedFile::Open(path, kMaxManifestBytes));
  absl::StatusOr<Manifest> manifest = ParseManifest(file->bytes());
  REGATTA_RETURN_IF_ERROR(file->CheckUnchanged());
  if (!manifest.ok()) return Annotate(manifest.status(), path);
  return CheckpointReader(checkpoint, *std::move(manifest));
}

CheckpointReader::CheckpointReader(std::string checkpoint, Manifest manifest)
    : checkpoint_(std::move(checkpoint)), manifest_(std::move(manifest)) {
  for (size_t index = 0; index < manifest_.tensors.size(); ++index) {
    const StoredTensor& tensor = manifest_.tensors[index];
    Entry& entry = entries_[{tensor.parameter, tensor.slot}] = {index};
    const Overlaps sizes = FindOverlaps(tensor, Selection(tensor.parts.size()));
    for (size_t piece = 0; piece < tensor.pieces.size(); ++piece) {
      int64_t& file_size = files_[tensor.pieces[piece].rank].size;
      entry.offsets.push_back(file_size);
      file_size +=
          TypeOfPiece(tensor.type.dtype, OfPiece(sizes, piece)).byte_size();
    }
  }
}

absl::StatusOr<std::string_view> CheckpointReader::ContentsOf(int rank) {
  ShardFile& file = files_[rank];
  const std::string path = ShardPath(checkpoint_, rank);
  if (file.mapping == nullptr) {
    REGATTA_ASSIGN_OR_RETURN(file.mapping, MappedFile::Open(path));
  }
  const std::string_view contents = file.mapping->bytes();
  if (std::ssize(contents) == file.size) return contents;
  return absl::InvalidArgumentError(
      absl::StrCat(path, ": it is damaged: it has ", contents.size(),
                   " bytes, not ", file.size));
}

absl::StatusOr<Tensor> CheckpointReader::Read(const std::string& parameter,
                                              const std::string& slot,
                                              const TensorType& type,
                                              const Selection& selection) {
  const std::string name = DescribeTensor(parameter, slot);
  const auto entry = entries_.find({parameter, slot});
  if (entry == entries_.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat(checkpoint_, " lacks ", name));
  }
  const StoredTensor& tensor = manifest_.tensors[entry->second.index];
  if (tensor.type != type) {
    return absl::InvalidArgumentError(
        absl::StrCat(checkpoint_, " has ", name, " as ", tensor.type.ToString(),
                     ", not ", type.ToString()));
  }
  const Overlaps all_overlaps = FindOverlaps(tensor, selection);
  Tensor result({type.dtype, SelectionShape(selection)});
  for (size_t i = 0; i < tensor.pieces.size(); ++i) {
    const std::vector<const PartOverlap*> overlaps = OfPiece(all_overlaps, i);
    const auto is_empty = [](const PartOverlap* overlap) {
      return overlap->in_stored.empty();
    };
    if (std::ranges::any_of(overlaps, is_empty)) continue;
    const StoredPiece& piece = tensor.pieces[i];
    const TensorType piece_type = TypeOfPiece(type.dtype, overlaps);
    REGATTA_ASSIGN_OR_RETURN(std::string_view bytes, ContentsOf(piece.rank));
    bytes = bytes.substr(entry->second.offsets[i], piece_type.byte_size());
    if (Checksum(bytes) != piece.checksum) {
      return absl::InvalidArgumentError(absl::StrCat(
          ShardPath(checkpoint_, piece.rank),
          ": it is damaged: the checksum of ", name, " does not match"));
    }
    CopyOverlap(Tensor(piece_type, const_cast<char*>(bytes.data())), overlaps,
                result);
    REGATTA_RETURN_IF_ERROR(files_[piece.rank].mapping->CheckUnchanged());
  }
  return result;
}

}  // namespace regatta
