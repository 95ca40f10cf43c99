#include "runtime/checkpoint/writer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "framework/io/file.h"
#include "framework/io/file_parts.h"
#include "runtime/checkpoint/files.h"

namespace regatta {
namespace {

// The distinct shards along a dimension, and which one each device holds: -1
// for an empty one. Two are equal or disjoint, so their first indices tell.
std::vector<Runs> FindParts(const DimLayout& dim,
                            absl::Span<const Ints> devices,
                            std::vector<int64_t>& part_of_device) {
  std::vector<Runs> parts;
  std::map<int64_t, int64_t> by_first_index;
  for (size_t i = 0; i < devices.size(); ++i) {
    Runs runs = ShardRuns(dim, devices[i]);
    part_of_device[i] = -1;
    if (runs.empty()) continue;
    const auto [part, is_new] =
        by_first_index.emplace(runs[0].begin, parts.size());
    if (is_new) parts.push_back(std::move(runs));
    part_of_device[i] = part->second;
  }
  return parts;
}

// Gives each piece to the holder that has the least to write so far.
StoredTensor ShareOut(const HeldTensor& held, const ProcessMesh& mesh,
                      std::vector<int64_t>& bytes_of_rank) {
  StoredTensor tensor{
      held.parameter, held.slot, {held.dtype, held.layout.shape()}};
  std::vector<Ints> devices;
  for (const int64_t position : held.positions) {
    devices.push_back(mesh.CoordinatesAt(position));
  }
  std::vector<int64_t> piece_of_device(devices.size(), 0);
  std::vector<int64_t> part_of_device(devices.size());
  int64_t count = 1;
  for (const DimLayout& dim : held.layout.dims()) {
    tensor.parts.push_back(FindParts(dim, devices, part_of_device));
    const int64_t parts = std::ssize(tensor.parts.back());
    count *= parts;
    for (size_t i = 0; i < devices.size(); ++i) {
      int64_t& piece = piece_of_device[i];
      piece = piece < 0 || part_of_device[i] < 0
                  ? -1
                  : piece * parts + part_of_device[i];
    }
  }
  tensor.pieces.resize(count, {.rank = -1});
  for (size_t i = 0; i < devices.size(); ++i) {
    if (piece_of_device[i] < 0) continue;
    const int rank = static_cast<int>(mesh.process_ids()[held.positions[i]]);
    int& writer = tensor.pieces[piece_of_device[i]].rank;
    if (writer < 0 || bytes_of_rank[rank] < bytes_of_rank[writer])
      writer = rank;
  }
  for (int64_t i = 0; i < count; ++i) {
    bytes_of_rank[tensor.pieces[i].rank] +=
        NumElements(SelectionShape(SelectionOfPiece(tensor, i))) *
        SizeOf(held.dtype);
  }
  return tensor;
}

// Sets the checksums of the pieces that it writes.
absl::Status WriteOwnPieces(
    const std::string& path, int rank, std::vector<StoredTensor>& tensors,
    absl::FunctionRef<absl::StatusOr<Tensor>(size_t)> get_shard) {
  return WriteFileInParts(path, [&](AppendBytes append) -> absl::Status {
    for (size_t index = 0; index < tensors.size(); ++index) {
      StoredTensor& tensor = tensors[index];
      const auto own =
          std::ranges::find(tensor.pieces, rank, &StoredPiece::rank);
      if (own == tensor.pieces.end()) continue;
      REGATTA_ASSIGN_OR_RETURN(const Tensor shard, get_shard(index));
      const std::string_view bytes(shard.data<char>(), shard.byte_size());
      own->checksum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
      REGATTA_RETURN_IF_ERROR(append(bytes));
    }
    return absl::OkStatus();
  });
}

// No rank gets past this until all have written their files.
absl::Status ShareChecksums(std::vector<StoredTensor>& tensors,
                            Communicator& world) {
  std::vector<int64_t> checksums;
  for (const StoredTensor& tensor : tensors) {
    for (const StoredPiece& piece : tensor.pieces)
      checksums.push_back(piece.checksum);
  }
  REGATTA_RETURN_IF_ERROR(world
                              .AllReduce(checksums.data(), checksums.data(),
                                         std::ssize(checksums),
                                         DataType::kInt64, Reduction::kSum)
                              .Wait());
  auto next = checksums.begin();
  for (StoredTensor& tensor : tensors) {
    for (StoredPiece& piece : tensor.pieces) piece.checksum = *next++;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFinite(const Tensor& tensor, std::string_view what) {
  if (IsHalf(tensor.dtype())) {
    REGATTA_ASSIGN_OR_RETURN(const Tensor wide,
                             ConvertSafely(tensor, DataType::kFloat32));
    return CheckFinite(wide, what);
  }
  const auto all_finite = [&]<typename T>(T) {
    return std::all_of(tensor.data<T>(),
                       tensor.data<T>() + tensor.num_elements(),
                       [](T value) { return std::isfinite(value); });
  };
  if ((tensor.dtype() == DataType::kFloat32 && !all_finite(0.0F)) ||
      (tensor.dtype() == DataType::kFloat64 && !all_finite(0.0))) {
    return absl::AbortedError(absl::StrCat(what, " is not finite"));
  }
  return absl::OkStatus();
}

absl::Status WriteCheckpoint(
    const std::string& checkpoint, const RunRecord& run,
    absl::Span<const HeldTensor> tensors, const ProcessMesh& mesh,
    absl::FunctionRef<absl::StatusOr<Tensor>(size_t)> shard,
    Communicator& world) {
  Manifest manifest{run};
  std::vector<int64_t> bytes_of_rank(world.size());
  for (const HeldTensor& tensor : tensors) {
    manifest.tensors.push_back(ShareOut(tensor, mesh, bytes_of_rank));
  }
  REGATTA_RETURN_IF_ERROR(WriteOwnPieces(ShardPath(checkpoint, world.rank()),
                                         world.rank(), manifest.tensors,
                                         shard));
  REGATTA_RETURN_IF_ERROR(ShareChecksums(manifest.tensors, world));
  if (world.rank() != 0) return absl::OkStatus();
  return WriteFile(ManifestPath(checkpoint), EncodeManifest(manifest));
}

}  // namespace regatta
