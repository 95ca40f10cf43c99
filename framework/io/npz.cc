#include "framework/io/npz.h"

#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_kind.h"
#include "framework/io/file_parts.h"
#include "framework/io/npy.h"

namespace regatta {
namespace {

// An archive may unpack to whichever of these is more. Reading can take five
// times as much, for uint16.
constexpr uint64_t kMaxUnpackedBytes = uint64_t{128} << 20;
constexpr uint64_t kMaxUnpackedRatio = 100;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

absl::Status ZipError(std::string_view what, zip_error_t* error) {
  const std::string message =
      absl::StrCat(what, " (", zip_error_strerror(error), ")");
  // A failing disk is no fault of the input. The code is an errno only for some
  // errors: for others it is zlib's, or says how the archive is inconsistent.
  const int cause = zip_error_system_type(error) == ZIP_ET_SYS
                        ? zip_error_code_system(error)
                        : 0;
  return cause == ENOSPC || cause == EIO || cause == EDQUOT
             ? absl::InternalError(message)
             : absl::InvalidArgumentError(message);
}

absl::StatusOr<Archive> Open(const std::string& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive != nullptr) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  absl::Status status = ZipError("it is truncated or damaged", &error);
  zip_error_fini(&error);
  return status;
}

absl::StatusOr<std::vector<zip_stat_t>> ListEntries(zip_t* archive,
                                                    uint64_t file_size) {
  const uint64_t limit =
      std::max(kMaxUnpackedBytes, kMaxUnpackedRatio * file_size);
  uint64_t total = 0;
  std::vector<zip_stat_t> entries(zip_get_num_entries(archive, 0));
  for (size_t i = 0; i < entries.size(); ++i) {
    if (zip_stat_index(archive, i, 0, &entries[i]) != 0) {
      return ZipError("it is damaged", zip_get_error(archive));
    }
    if (entries[i].size > limit - total) {
      return absl::InvalidArgumentError(absl::StrCat(
          "it would unpack to more than the limit of ", limit,
          " bytes for a file of its size; save it without compression"));
    }
    total += entries[i].size;
  }
  return entries;
}

// An array's bytes.
class Entry {
 public:
  static absl::StatusOr<std::shared_ptr<Entry>> Open(
      const std::shared_ptr<zip_t>& archive, const zip_stat_t& entry) {
    zip_file_t* file = zip_fopen_index(archive.get(), entry.index, 0);
    if (file == nullptr) {
      return ZipError("it cannot be unpacked", zip_get_error(archive.get()));
    }
    return std::make_shared<Entry>(archive, file);
  }

  Entry(std::shared_ptr<zip_t> archive, zip_file_t* file)
      : archive_(std::move(archive)), file_(file, zip_fclose) {}

  absl::Status Read(void* into, int64_t count) {
    return Check(zip_fread(file_.get(), into, count) == count);
  }

  absl::Status Seek(int64_t offset) {
    return Check(zip_fseek(file_.get(), offset, SEEK_SET) == 0);
  }

  // Expects just `left` more bytes. Reading past the end is what makes libzip
  // compare the checksum.
  absl::Status Finish(int64_t left) {
    char spare[1 << 16];
    for (; left > 0; left -= std::ssize(spare)) {
      REGATTA_RETURN_IF_ERROR(Read(spare, std::min(left, std::ssize(spare))));
    }
    return Check(zip_fread(file_.get(), spare, 1) == 0);
  }

 private:
  absl::Status Check(bool succeeded) {
    if (succeeded) return absl::OkStatus();
    return ZipError("it is damaged", zip_file_get_error(file_.get()));
  }

  std::shared_ptr<zip_t> archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

absl::StatusOr<ArrayRows> ReadEntry(Entry& entry, int64_t size) {
  REGATTA_ASSIGN_OR_RETURN(ArrayRows array,
                           DecodeNpy(size, [&](void* into, int64_t count) {
                             return entry.Read(into, count);
                           }));
  REGATTA_RETURN_IF_ERROR(entry.Finish(0));
  return array;
}

absl::StatusOr<ArrayRows> RowsOfEntry(
    const std::shared_ptr<Entry>& entry, const zip_stat_t& stat,
    const std::shared_ptr<const MappedFile>& file) {
  if (stat.comp_method != ZIP_CM_STORE) return ReadEntry(*entry, stat.size);
  REGATTA_RETURN_IF_ERROR(entry->Finish(stat.size));
  const auto read = [entry](int64_t offset, void* into, int64_t count) {
    REGATTA_RETURN_IF_ERROR(entry->Seek(offset));
    return entry->Read(into, count);
  };
  REGATTA_ASSIGN_OR_RETURN(ArrayRows array, OpenNpy(stat.size, read));
  return WhileUnchanged(std::move(array), file);
}

using Visit = absl::FunctionRef<absl::Status(
    const std::string& name, const std::shared_ptr<Entry>&, const zip_stat_t&)>;

absl::Status VisitArchive(const std::string& path, std::string_view bytes,
                          Visit visit) {
  if (const FileKind kind = GuessFileKind(bytes); kind != FileKind::kZip) {
    return WrongKindError(kind, "a NumPy .npz");
  }
  REGATTA_ASSIGN_OR_RETURN(const std::shared_ptr<zip_t> archive, Open(path));
  REGATTA_ASSIGN_OR_RETURN(const auto stats,
                           ListEntries(archive.get(), bytes.size()));
  absl::flat_hash_set<std::string> names;
  for (const zip_stat_t& stat : stats) {
    const std::string name(absl::StripSuffix(stat.name, ".npy"));
    if (!names.insert(name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("two arrays are named '", name, "'"));
    }
    const auto entry = Entry::Open(archive, stat);
    REGATTA_RETURN_IF_ERROR(
        Annotate(entry.ok() ? visit(name, *entry, stat) : entry.status(),
                 absl::StrCat("array '", name, "'")));
  }
  return absl::OkStatus();
}

absl::Status VisitArrays(const std::string& path, const MappedFile& file,
                         Visit visit) {
  const absl::Status status = VisitArchive(path, file.bytes(), visit);
  REGATTA_RETURN_IF_ERROR(file.CheckUnchanged());
  return Annotate(status, path);
}

// libzip reads `header` and the tensor's data when the archive is closed.
absl::Status AddEntry(zip_t* archive, const NamedTensor& named,
                      std::string& header) {
  constexpr zip_uint16_t kFirstDosDate = (1 << 5) | 1;
  if (absl::StrContains(named.name, '\0')) {
    return absl::InvalidArgumentError("its name holds a NUL");
  }
  REGATTA_ASSIGN_OR_RETURN(header, EncodeNpyHeader(named.tensor.type()));
  const zip_buffer_fragment_t pieces[] = {
      {reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
      {const_cast<zip_uint8_t*>(named.tensor.data<zip_uint8_t>()),
       static_cast<zip_uint64_t>(named.tensor.byte_size())},
  };
  zip_source_t* source = zip_source_buffer_fragment(archive, pieces, 2, 0);
  const zip_int64_t index = zip_file_add(archive, (named.name + ".npy").c_str(),
                                         source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  // With a fixed date, the same tensors give the same file.
  if (index < 0 ||
      zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(archive, index, 0, kFirstDosDate, 0) != 0) {
    return ZipError("it cannot be added", zip_get_error(archive));
  }
  return absl::OkStatus();
}

// In memory, since libzip's own temporary file would outlast a kill.
absl::Status BuildArchive(zip_source_t* buffer,
                          absl::Span<const NamedTensor> tensors) {
  Archive archive(zip_open_from_source(buffer, ZIP_TRUNCATE, nullptr),
                  zip_discard);
  if (archive == nullptr) return absl::InternalError("it cannot be written");
  zip_source_keep(buffer);
  zip_set_archive_flag(archive.get(),
                       ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  std::deque<std::string> headers;
  for (const NamedTensor& named : tensors) {
    REGATTA_RETURN_IF_ERROR(
        Annotate(AddEntry(archive.get(), named, headers.emplace_back()),
                 absl::StrCat("array '", named.name, "'")));
  }
  zip_t* const closing = archive.release();
  if (zip_close(closing) == 0) return absl::OkStatus();
  archive.reset(closing);
  return ZipError("it cannot be written", zip_get_error(closing));
}

absl::Status AppendArchive(zip_source_t* buffer, AppendBytes append) {
  std::string part(size_t{1} << 20, '\0');
  zip_int64_t count = zip_source_open(buffer);
  while (count >= 0) {
    count = zip_source_read(buffer, part.data(), part.size());
    if (count == 0) return absl::OkStatus();
    if (count > 0) {
      REGATTA_RETURN_IF_ERROR(append(std::string_view(part).substr(0, count)));
    }
  }
  return ZipError("an archive cannot be read", zip_source_error(buffer));
}

}  // namespace

absl::StatusOr<std::vector<NamedTensor>> ReadNpz(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  std::vector<NamedTensor> tensors;
  const auto read = [&](const std::string& name,
                        const std::shared_ptr<Entry>& entry,
                        const zip_stat_t& stat) -> absl::Status {
    REGATTA_ASSIGN_OR_RETURN(const ArrayRows array,
                             ReadEntry(*entry, stat.size));
    REGATTA_ASSIGN_OR_RETURN(Tensor tensor, array.read_all());
    tensors.push_back({name, std::move(tensor)});
    return absl::OkStatus();
  };
  REGATTA_RETURN_IF_ERROR(VisitArrays(path, *file, read));
  return tensors;
}

absl::StatusOr<std::map<std::string, absl::StatusOr<ArrayRows>>> OpenNpz(
    const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  std::map<std::string, absl::StatusOr<ArrayRows>> arrays;
  const auto open = [&](const std::string& name,
                        const std::shared_ptr<Entry>& entry,
                        const zip_stat_t& stat) -> absl::Status {
    arrays.emplace(name, RowsOfEntry(entry, stat, file));
    return absl::OkStatus();
  };
  REGATTA_RETURN_IF_ERROR(VisitArrays(path, *file, open));
  return arrays;
}

absl::Status WriteNpz(const std::string& path,
                      absl::Span<const NamedTensor> tensors) {
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  REGATTA_RETURN_IF_ERROR(Annotate(BuildArchive(buffer.get(), tensors), path));
  return WriteFileInParts(path, [&](AppendBytes append) {
    return AppendArchive(buffer.get(), append);
  });
}

}  // namespace regatta
