#include "framework/io/file_kind.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace regatta {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

struct Signature {
  FileKind kind;
  size_t offset;
  std::string_view bytes;
};

constexpr Signature kSignatures[] = {
    {FileKind::kLfsPointer, 0, "version https://git-lfs"},
    {FileKind::kNpy, 0, "\x93NUMPY"},
    {FileKind::kZip, 0, "PK\x03\x04"},
    {FileKind::kZip, 0, "PK\x05\x06"},
    {FileKind::kWeights, 0, "\0\0\0\0"sv},
    {FileKind::kSafetensors, 4, "\0\0\0\0{\""sv},
    {FileKind::kPickle, 0, "\x80\x02"},
    {FileKind::kPickle, 0, "\x80\x03"},
    {FileKind::kPickle, 0, "\x80\x04"},
    {FileKind::kPickle, 0, "\x80\x05"},
    {FileKind::kOnnx, 0, "\x08"},  // Its first field, the integer ir_version.
    {FileKind::kArchive, 0, "\x1f\x8b"},
    {FileKind::kUtf16, 0, "\xff\xfe"},
    {FileKind::kUtf16, 0, "\xfe\xff"},
};

// Field 1, a block: its length, and then the block's own field 1, index 0.
bool StartsWithFirstBlock(std::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, "\x0a")) return false;
  while (!bytes.empty() && (bytes[0] & 0x80) != 0) bytes.remove_prefix(1);
  return !bytes.empty() && bytes.substr(1).starts_with("\x08\0"sv);
}

std::string_view Describe(FileKind kind) {
  switch (kind) {
    case FileKind::kEmpty:
      return "it is empty";
    case FileKind::kProgramDesc:
      return "it is a Paddle program";
    case FileKind::kJson:
      return "it is JSON";
    case FileKind::kWeights:
      return "it looks like Paddle's weights; their program is the .json or "
             ".pdmodel beside them";
    case FileKind::kNpy:
      return "it is one NumPy array (.npy); numpy.savez stores arrays by name";
    case FileKind::kZip:
      return "it is a zip archive";
    case FileKind::kLfsPointer:
      return "it is a Git LFS pointer; fetch the real file with `git lfs pull`";
    case FileKind::kPickle:
      return "it is a Python pickle, as paddle.save writes (.pdparams); export "
             "the model with paddle.jit.save";
    case FileKind::kOnnx:
      return "it looks like an ONNX model; convert it with X2Paddle";
    case FileKind::kSafetensors:
      return "it is a safetensors file; name the folder that holds it and "
             "its config.json";
    case FileKind::kArchive:
      return "it is a gzip or tar archive; unpack it first";
    case FileKind::kHtml:
      return "it is a web page, perhaps from a failed download";
    case FileKind::kUtf16:
      return "it is UTF-16 text; save it as UTF-8";
    default:
      return "it is damaged, or of another format";
  }
}

}  // namespace

FileKind GuessFileKind(std::string_view bytes) {
  if (bytes.empty()) return FileKind::kEmpty;
  if (StartsWithFirstBlock(bytes)) return FileKind::kProgramDesc;
  for (const auto& [kind, offset, signature] : kSignatures) {
    if (bytes.size() > offset && bytes.substr(offset).starts_with(signature)) {
      return kind;
    }
  }
  const std::string_view text = absl::StripLeadingAsciiWhitespace(
      absl::StripPrefix(bytes, kByteOrderMark));
  if (text.starts_with('{') || text.starts_with('[')) return FileKind::kJson;
  if (text.starts_with('<')) return FileKind::kHtml;
  constexpr size_t kTarMagicOffset = 257;
  if (bytes.size() > kTarMagicOffset &&
      bytes.substr(kTarMagicOffset).starts_with("ustar")) {
    return FileKind::kArchive;
  }
  return FileKind::kUnknown;
}

absl::Status WrongKindError(FileKind kind, std::string_view wanted) {
  return absl::InvalidArgumentError(
      absl::StrCat("not ", wanted, ": ", Describe(kind)));
}

absl::StatusOr<std::string_view> AsJsonText(std::string_view bytes,
                                            std::string_view wanted) {
  const FileKind kind = GuessFileKind(bytes);
  if (kind != FileKind::kJson && kind != FileKind::kUnknown) {
    return WrongKindError(kind, wanted);
  }
  return absl::StripPrefix(bytes, kByteOrderMark);
}

}  // namespace regatta
