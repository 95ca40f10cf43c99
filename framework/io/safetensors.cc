#include "framework/io/safetensors.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_kind.h"
#include "framework/io/json_document.h"

namespace regatta {
namespace {

constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int kMaxHeaderDepth = 16;

constexpr std::pair<std::string_view, DataType> kDtypeNames[] = {
    {"BOOL", DataType::kBool},     {"I8", DataType::kInt8},
    {"U8", DataType::kUInt8},      {"I16", DataType::kInt16},
    {"I32", DataType::kInt32},     {"I64", DataType::kInt64},
    {"F16", DataType::kFloat16},   {"BF16", DataType::kBFloat16},
    {"F32", DataType::kFloat32},   {"F64", DataType::kFloat64},
    {"C64", DataType::kComplex64},
};
constexpr std::string_view kE4M3 = "F8_E4M3";
constexpr std::string_view kE5M2 = "F8_E5M2";

bool IsFloat8(std::string_view dtype) {
  return dtype == kE4M3 || dtype == kE5M2;
}

// E5M2 is the high byte of a float16. E4M3 has no infinity, and one NaN.
float Float8Value(std::string_view dtype, int byte) {
  float value = 0;
  if (dtype == kE5M2) {
    const auto half = static_cast<uint16_t>(byte << 8);
    HalvesToFloats(DataType::kFloat16, &half, 1, &value);
    return value;
  }
  if ((byte & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = byte >> 3 & 0xf;
  const int significand = (byte & 7) + (exponent > 0 ? 8 : 0);
  value =
      std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 10);
  return byte >= 0x80 ? -value : value;
}

absl::StatusOr<Tensor> WidenFloat8(const Safetensor& stored) {
  const TensorType type{DataType::kBFloat16, stored.shape};
  if (stored.bytes.empty()) return Tensor(type);
  std::array<uint16_t, 256> halves = {};
  for (int byte = 0; byte < std::ssize(halves); ++byte) {
    const float value = Float8Value(stored.dtype, byte);
    FloatsToHalves(type.dtype, &value, 1, &halves[byte]);
  }
  // Shared pages keep their contents when evicted, as a file's do.
  const size_t size = type.byte_size();
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    return absl::ResourceExhaustedError("there is no memory to widen it");
  }
  std::shared_ptr<void> owner(data, [size](void* at) { munmap(at, size); });
  std::ranges::transform(
      stored.bytes, static_cast<uint16_t*>(data),
      [&](char byte) { return halves[static_cast<uint8_t>(byte)]; });
  MappedFile::Evict(stored.bytes);
  return Tensor(type, data, std::move(owner));
}

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `data` is all that follows the header.
absl::StatusOr<Safetensor> ReadEntry(JsonValue entry, std::string_view data) {
  const std::optional<std::string_view> dtype = entry["dtype"].string();
  const std::vector<JsonValue> offsets = entry["data_offsets"].items();
  if (!dtype || !entry["shape"].is_array() || offsets.size() != 2) {
    return Invalid("it needs a dtype, a shape and two data_offsets");
  }
  Safetensor tensor{.dtype = std::string(*dtype)};
  for (const JsonValue size : entry["shape"].items()) {
    tensor.shape.push_back(size.integer().value_or(-1));
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(tensor.shape));
  const int64_t begin = offsets[0].integer().value_or(-1);
  const int64_t end = offsets[1].integer().value_or(-1);
  if (begin < 0 || end < begin) return Invalid("its data_offsets are no range");
  if (end > std::ssize(data)) {
    return Invalid("the file is truncated: its data lacks ",
                   end - std::ssize(data), " bytes");
  }
  tensor.bytes = data.substr(begin, end - begin);
  if (const std::optional<DataType> mapped = tensor.MappedDtype()) {
    const int64_t size =
        NumElements(tensor.shape) * (IsFloat8(*dtype) ? 1 : SizeOf(*mapped));
    if (size != end - begin) {
      return Invalid(*dtype, "[", ShapeToString(tensor.shape), "] takes ", size,
                     " bytes, but it has ", end - begin);
    }
  }
  return tensor;
}

absl::Status CheckTensorsFill(const std::map<std::string, Safetensor>& tensors,
                              std::string_view data) {
  std::vector<std::tuple<const char*, size_t, std::string_view>> ranges;
  ranges.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    ranges.emplace_back(tensor.bytes.data(), tensor.bytes.size(), name);
  }
  std::ranges::sort(ranges);
  const char* next = data.data();
  std::string_view previous;
  for (const auto& [begin, size, name] : ranges) {
    if (begin < next) {
      return Invalid("tensor '", name, "' overlaps '", previous, "'");
    }
    if (begin > next) {
      return Invalid(begin - next, " bytes before tensor '", name,
                     "' belong to no tensor");
    }
    next += size;
    previous = name;
  }
  const int64_t rest = data.data() + data.size() - next;
  return rest == 0 ? absl::OkStatus()
                   : Invalid(rest, " bytes follow its last tensor");
}

absl::StatusOr<std::map<std::string, Safetensor>> ReadHeader(
    Safetensors::File& file) {
  const std::string_view bytes = file.mapping->bytes();
  uint64_t length = 0;
  if (bytes.size() <= sizeof(length) || bytes[sizeof(length)] != '{') {
    return WrongKindError(GuessFileKind(bytes), "a safetensors file");
  }
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (length > kMaxHeaderBytes) {
    return Invalid("its header is larger than the limit of ", kMaxHeaderBytes,
                   " bytes");
  }
  if (length > bytes.size() - sizeof(length)) {
    return Invalid("the file is truncated within its header");
  }
  const std::string_view data = bytes.substr(sizeof(length) + length);
  REGATTA_ASSIGN_OR_RETURN(
      const JsonDocument header,
      JsonDocument::Parse(bytes.substr(sizeof(length), length),
                          kMaxHeaderDepth));
  std::map<std::string, Safetensor> tensors;
  for (const auto& [name, entry] : header.root().members()) {
    if (name == "__metadata__") {
      file.format = entry["format"].string().value_or("");
      continue;
    }
    absl::StatusOr<Safetensor> tensor = ReadEntry(entry, data);
    REGATTA_RETURN_IF_ERROR(
        Annotate(tensor.status(), absl::StrCat("tensor '", name, "'")));
    tensor->file = file.mapping;
    if (!tensors.emplace(name, *std::move(tensor)).second) {
      return Invalid("tensor '", name, "' is listed twice");
    }
  }
  REGATTA_RETURN_IF_ERROR(CheckTensorsFill(tensors, data));
  return tensors;
}

absl::Status AddFile(const std::string& path, Safetensors& all) {
  Safetensors::File file{.path = path};
  REGATTA_ASSIGN_OR_RETURN(file.mapping, MappedFile::Open(path));
  absl::StatusOr<std::map<std::string, Safetensor>> tensors = ReadHeader(file);
  REGATTA_RETURN_IF_ERROR(file.mapping->CheckUnchanged());
  REGATTA_RETURN_IF_ERROR(Annotate(tensors.status(), path));
  all.files.push_back(std::move(file));
  all.tensors.merge(*tensors);
  if (tensors->empty()) return absl::OkStatus();
  const std::string& name = tensors->begin()->first;
  return Invalid(path, ": tensor '", name, "' is also in ",
                 all.FileOf(all.tensors.at(name)).path);
}

// The tensors' names, by the name of their file.
using Shards = std::map<std::string, std::vector<std::string>>;

absl::StatusOr<Shards> ReadIndex(std::string_view bytes) {
  REGATTA_ASSIGN_OR_RETURN(const std::string_view text,
                           AsJsonText(bytes, "an index of safetensors"));
  REGATTA_ASSIGN_OR_RETURN(const JsonDocument index,
                           JsonDocument::Parse(text, kMaxHeaderDepth));
  Shards shards;
  for (const auto& [name, file] : index.root()["weight_map"].members()) {
    const std::string_view shard = file.string().value_or("");
    if (shard.empty() || absl::StrContains(shard, '/') ||
        absl::StrContains(shard, '\0')) {
      return Invalid("tensor '", name, "' must be in a file beside the index");
    }
    shards[std::string(shard)].emplace_back(name);
  }
  if (shards.empty()) return Invalid("its weight_map lists no tensor");
  return shards;
}

absl::Status AddIndexedFiles(const std::string& path, Safetensors& all) {
  REGATTA_ASSIGN_OR_RETURN(const std::string bytes,
                           ReadFile(path, kMaxHeaderBytes));
  const absl::StatusOr<Shards> shards = ReadIndex(bytes);
  REGATTA_RETURN_IF_ERROR(Annotate(shards.status(), path));
  for (const auto& [shard, names] : *shards) {
    const std::string file =
        std::filesystem::path(path).replace_filename(shard);
    const absl::Status added = AddFile(file, all);
    if (absl::IsNotFound(added)) {
      return absl::NotFoundError(absl::StrCat(
          file, " is missing; ", path, " says that it holds '", names[0], "'"));
    }
    REGATTA_RETURN_IF_ERROR(added);
    for (const std::string& name : names) {
      const auto found = all.tensors.find(name);
      if (found == all.tensors.end() ||
          found->second.file != all.files.back().mapping) {
        return Invalid(file, ": it lacks tensor '", name, "', which ", path,
                       " puts there");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view SafetensorsDtypeName(DataType dtype) {
  for (const auto& [name, known] : kDtypeNames) {
    if (known == dtype) return name;
  }
  return "";
}

std::optional<DataType> Safetensor::MappedDtype() const {
  if (IsFloat8(dtype)) return DataType::kBFloat16;
  for (const auto& [name, known] : kDtypeNames) {
    if (name == dtype) return known;
  }
  return std::nullopt;
}

absl::StatusOr<Tensor> Safetensor::Map() const {
  const std::optional<DataType> mapped = MappedDtype();
  if (!mapped) return Invalid("its dtype, ", dtype, ", is not supported");
  if (IsFloat8(dtype)) return WidenFloat8(*this);
  return Tensor({*mapped, shape}, const_cast<char*>(bytes.data()), file);
}

absl::StatusOr<Safetensors> Safetensors::Open(const std::string& path) {
  Safetensors all;
  REGATTA_RETURN_IF_ERROR(path.ends_with(".json") ? AddIndexedFiles(path, all)
                                                  : AddFile(path, all));
  return all;
}

const Safetensors::File& Safetensors::FileOf(const Safetensor& tensor) const {
  return *std::ranges::find(files, tensor.file, &File::mapping);
}

}  // namespace regatta
