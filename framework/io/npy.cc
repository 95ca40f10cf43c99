#include "framework/io/npy.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_kind.h"

namespace regatta {
namespace {

using Read = absl::FunctionRef<absl::Status(void*, int64_t)>;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxHeaderBytes = 65'535;

struct ElementCode {
  std::string_view code;
  DataType dtype;
};

// An unsigned type that DataType lacks is read as the signed type of its size,
// and then widened to int64.
constexpr ElementCode kElementCodes[] = {
    {"b1", DataType::kBool},        {"i1", DataType::kInt8},
    {"u1", DataType::kUInt8},       {"i2", DataType::kInt16},
    {"i4", DataType::kInt32},       {"i8", DataType::kInt64},
    {"f2", DataType::kFloat16},     {"f4", DataType::kFloat32},
    {"f8", DataType::kFloat64},     {"c8", DataType::kComplex64},
    {"c16", DataType::kComplex128}, {"u2", DataType::kInt16},
    {"u4", DataType::kInt32},       {"u8", DataType::kInt64},
};

struct Header {
  TensorType type;
  bool is_big_endian = false;
  bool is_wide_unsigned = false;
  bool is_fortran_order = false;
};

std::string StoredDtype(const Header& header) {
  if (!header.is_wide_unsigned) return "";
  return absl::StrCat("u", DataTypeName(header.type.dtype));
}

absl::Status MalformedHeader() {
  return absl::InvalidArgumentError("its NumPy header is malformed");
}

// What follows `key` in a Python dict that has no spaces and single quotes.
std::string_view ValueOf(std::string_view dict, std::string_view key) {
  const std::string label = absl::StrCat("'", key, "':");
  const size_t start = dict.find(label);
  return start == std::string_view::npos ? ""
                                         : dict.substr(start + label.size());
}

std::optional<std::string_view> Between(std::string_view text, char open,
                                        char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) {
    return std::nullopt;
  }
  return text.substr(1, end - 1);
}

absl::Status ParseElementType(std::string_view text, Header& header) {
  if (text.starts_with('[')) {
    return absl::InvalidArgumentError("it is a structured array, not numbers");
  }
  const std::optional<std::string_view> descr = Between(text, '\'', '\'');
  if (!descr || descr->find_first_of("<>|=") != 0) return MalformedHeader();
  const std::string_view code = descr->substr(1);
  if (code.starts_with('O')) {
    return absl::InvalidArgumentError(
        "it is an object array, which holds pickles and not numbers");
  }
  if (code.find_first_of("USMm") == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it holds ",
        code.find_first_of("US") == 0 ? "strings" : "dates or times", " ('",
        *descr, "'), not numbers"));
  }
  const auto* found =
      std::ranges::find(kElementCodes, code, &ElementCode::code);
  if (found == std::end(kElementCodes)) {
    return absl::UnimplementedError(
        absl::StrCat("NumPy dtype '", *descr, "' is not supported"));
  }
  header.type.dtype = found->dtype;
  header.is_big_endian = descr->starts_with('>');
  header.is_wide_unsigned = code.starts_with('u') && code != "u1";
  return absl::OkStatus();
}

absl::StatusOr<Header> ParseHeader(std::string dict) {
  std::erase_if(dict, absl::ascii_isspace);
  std::ranges::replace(dict, '"', '\'');
  Header header;
  REGATTA_RETURN_IF_ERROR(ParseElementType(ValueOf(dict, "descr"), header));

  const std::string_view order = ValueOf(dict, "fortran_order");
  header.is_fortran_order = order.starts_with("True");
  const auto sizes = Between(ValueOf(dict, "shape"), '(', ')');
  if (!sizes || !(header.is_fortran_order || order.starts_with("False"))) {
    return MalformedHeader();
  }
  for (const std::string_view size :
       absl::StrSplit(*sizes, ',', absl::SkipEmpty())) {
    // Python 2 wrote long integers as 3L.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"),
                          &header.type.shape.emplace_back())) {
      return MalformedHeader();
    }
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(header.type.shape));
  return header;
}

// Of a .npy of `size` bytes, which must be just enough for the elements.
absl::StatusOr<Header> ReadHeader(int64_t size, Read read) {
  const auto take = [&](int64_t count) -> absl::StatusOr<std::string> {
    if (count > size) return absl::InvalidArgumentError("it is truncated");
    size -= count;
    std::string bytes(count, '\0');
    REGATTA_RETURN_IF_ERROR(read(bytes.data(), count));
    return bytes;
  };
  REGATTA_ASSIGN_OR_RETURN(const auto magic, take(kMagic.size() + 2));
  if (!magic.starts_with(kMagic)) {
    return WrongKindError(GuessFileKind(magic), "a NumPy array");
  }
  const int version = static_cast<uint8_t>(magic[kMagic.size()]);
  if (version < 1 || version > 3) {
    return absl::UnimplementedError(
        absl::StrCat(".npy version ", version, " is not supported"));
  }
  REGATTA_ASSIGN_OR_RETURN(const auto length_bytes, take(version == 1 ? 2 : 4));
  int64_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > kMaxHeaderBytes) return MalformedHeader();
  REGATTA_ASSIGN_OR_RETURN(std::string dict, take(length));
  REGATTA_ASSIGN_OR_RETURN(Header header, ParseHeader(std::move(dict)));
  if (header.type.byte_size() != size) {
    return absl::InvalidArgumentError(
        absl::StrCat(size < header.type.byte_size() ? "it is truncated: "
                                                    : "it is too long: ",
                     header.type.ToString(), " takes ", header.type.byte_size(),
                     " bytes, and it has ", size));
  }
  return header;
}

void SwapBytes(Tensor& tensor) {
  const bool is_complex = tensor.dtype() == DataType::kComplex64 ||
                          tensor.dtype() == DataType::kComplex128;
  const int64_t width = SizeOf(tensor.dtype()) / (is_complex ? 2 : 1);
  const int64_t size = tensor.byte_size();
  for (int64_t at = 0; at < size; at += width) {
    std::reverse(tensor.bytes() + at, tensor.bytes() + at + width);
  }
}

Tensor FromFortranOrder(const Tensor& source) {
  Tensor result(source.type());
  const Shape& shape = source.shape();
  const Ints strides = RowMajorStrides(shape);
  const int64_t width = SizeOf(source.dtype());
  const int64_t count = source.num_elements();
  Ints index(shape.size(), 0);
  int64_t to = 0;
  for (int64_t from = 0; from < count; ++from) {
    std::memcpy(result.bytes() + to * width, source.bytes() + from * width,
                width);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      to += strides[axis];
      if (++index[axis] < shape[axis]) break;
      to -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

absl::StatusOr<Tensor> WidenUnsigned(const Tensor& source) {
  Tensor result({DataType::kInt64, source.shape()});
  const int64_t width = SizeOf(source.dtype());
  const int64_t count = source.num_elements();
  for (int64_t i = 0; i < count; ++i) {
    int64_t value = 0;
    std::memcpy(&value, source.bytes() + i * width, width);
    if (value < 0) {
      return absl::InvalidArgumentError("a uint64 value does not fit in int64");
    }
    result.data<int64_t>()[i] = value;
  }
  return result;
}

// From elements as the file has them, to this machine's order.
Tensor Convert(const Header& header, Tensor tensor) {
  if (header.is_big_endian) SwapBytes(tensor);
  if (header.is_fortran_order) tensor = FromFortranOrder(tensor);
  if (tensor.dtype() == DataType::kBool) {
    // C++ allows a bool no other bytes than 0 and 1.
    for (uint8_t& byte :
         absl::MakeSpan(tensor.data<uint8_t>(), tensor.byte_size())) {
      byte = std::min<uint8_t>(byte, 1);
    }
  }
  return tensor;
}

// Only what is read is widened, since that takes up to four times the room.
ArrayRows Widened(const Header& header, ArrayRows array) {
  array.stored_dtype = StoredDtype(header);
  if (!header.is_wide_unsigned) return array;
  return Transformed(array, {DataType::kInt64, header.type.shape},
                     WidenUnsigned);
}

absl::StatusOr<Tensor> ReadElements(const Header& header, Read read) {
  Tensor tensor(header.type);
  if (tensor.byte_size() > 0) {
    REGATTA_RETURN_IF_ERROR(read(tensor.bytes(), tensor.byte_size()));
  }
  return Convert(header, std::move(tensor));
}

absl::StatusOr<std::shared_ptr<const MappedFile>> MapFile(
    const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(auto file, MappedFile::Open(path));
  const FileKind kind = GuessFileKind(file->bytes());
  if (kind == FileKind::kNpy) return file;
  return Annotate(WrongKindError(kind, "a NumPy array"), path);
}

}  // namespace

absl::StatusOr<ArrayRows> DecodeNpy(int64_t size, Read read) {
  REGATTA_ASSIGN_OR_RETURN(const Header header, ReadHeader(size, read));
  REGATTA_ASSIGN_OR_RETURN(const Tensor all, ReadElements(header, read));
  return Widened(header, RowsOf(all));
}

absl::StatusOr<ArrayRows> OpenNpy(int64_t size, const ReadBytesAt& read) {
  int64_t start = 0;
  const auto read_next = [&](void* into, int64_t count) {
    return read(std::exchange(start, start + count), into, count);
  };
  REGATTA_ASSIGN_OR_RETURN(const Header header, ReadHeader(size, read_next));
  if (header.is_fortran_order) {
    REGATTA_ASSIGN_OR_RETURN(const Tensor all, ReadElements(header, read_next));
    return Widened(header, RowsOf(all));
  }
  const ArrayRows stored = RowsOf(
      header.type, [start, read](int64_t offset, void* into, int64_t count) {
        return read(start + offset, into, count);
      });
  const auto convert = [header](Tensor tensor) {
    return Convert(header, std::move(tensor));
  };
  return Widened(header, Transformed(stored, header.type, convert));
}

absl::StatusOr<ArrayRows> MapNpy(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const auto file, MapFile(path));
  absl::StatusOr<ArrayRows> rows =
      OpenNpy(std::ssize(file->bytes()),
              [file](int64_t offset, void* into, int64_t count) {
                file->bytes().copy(static_cast<char*>(into), count, offset);
                return absl::OkStatus();
              });
  if (!rows.ok()) return Annotate(rows.status(), path);
  return WhileUnchanged(*std::move(rows), file);
}

absl::StatusOr<std::string> EncodeNpyHeader(const TensorType& type) {
  const auto* found =
      std::ranges::find(kElementCodes, type.dtype, &ElementCode::dtype);
  if (found == std::end(kElementCodes)) {
    return absl::UnimplementedError(
        absl::StrCat("NumPy has no ", DataTypeName(type.dtype)));
  }
  std::string dict = absl::StrCat(
      "{'descr': '", SizeOf(type.dtype) == 1 ? "|" : "<", found->code,
      "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
      type.rank() == 1 ? "," : "", "), }");
  // The data starts at a multiple of 64, after a newline.
  std::string header = absl::StrCat(kMagic, std::string_view("\1\0\0\0", 4));
  dict.append(63 - (header.size() + dict.size()) % 64, ' ').push_back('\n');
  const auto length = static_cast<uint16_t>(dict.size());
  std::memcpy(&header[header.size() - sizeof(length)], &length, sizeof(length));
  return header + dict;
}

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const ArrayRows array, MapNpy(path));
  absl::StatusOr<Tensor> tensor = array.read_all();
  if (!tensor.ok()) return Annotate(tensor.status(), path);
  return tensor;
}

absl::Status WriteNpy(const std::string& path, const Tensor& tensor) {
  const absl::StatusOr<std::string> header = EncodeNpyHeader(tensor.type());
  if (!header.ok()) return Annotate(header.status(), path);
  const std::string_view data(tensor.data<char>(), tensor.byte_size());
  return WriteFilePieces(path, {*header, data});
}

}  // namespace regatta
