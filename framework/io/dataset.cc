#include "framework/io/dataset.h"

#include <filesystem>
#include <memory>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"
#include "framework/io/file.h"
#include "framework/io/file_kind.h"
#include "framework/io/file_parts.h"
#include "framework/io/jsonl.h"
#include "framework/io/npy.h"
#include "framework/io/npz.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

absl::Status MapFolder(Dataset& data) {
  std::error_code error;
  for (fs::directory_iterator entry(data.name, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path& file = entry->path();
    const std::string name = file.stem();
    // macOS leaves a hidden "._NAME.npy" beside each file that it copies.
    if (!absl::EqualsIgnoreCase(file.extension().string(), ".npy") ||
        name.starts_with('.')) {
      continue;
    }
    if (data.arrays.contains(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat(data.name, ": two arrays are named '", name, "'"));
    }
    data.arrays.emplace(name, MapNpy(file));
  }
  return error ? FileError(data.name, error.value()) : absl::OkStatus();
}

}  // namespace

const absl::StatusOr<ArrayRows>* Dataset::Find(const std::string& array) const {
  const auto found = is_lone_array ? arrays.begin() : arrays.find(array);
  return found == arrays.end() ? nullptr : &found->second;
}

std::string Dataset::NameOfRow(int64_t row) const {
  return samples && samples->lines != nullptr
             ? absl::StrCat("line ", (*samples->lines)[row])
             : absl::StrCat("row ", row);
}

std::string Dataset::PlaceOfRow(int64_t row) const {
  return absl::StrCat(name, ": ", NameOfRow(row));
}

absl::StatusOr<Dataset> OpenDataset(const std::string& path) {
  Dataset data{path};
  std::error_code error;
  if (fs::is_directory(path, error)) {
    REGATTA_RETURN_IF_ERROR(MapFolder(data));
    return data;
  }
  if (absl::EndsWithIgnoreCase(path, ".jsonl")) {
    REGATTA_ASSIGN_OR_RETURN(data.samples, OpenJsonLines(path));
    return data;
  }
  REGATTA_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const FileKind kind = GuessFileKind(file->bytes());
  if (kind == FileKind::kJson) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": ", WrongKindError(kind, "a NumPy .npz").message(),
        ". A file with an object on each line must be named *.jsonl"));
  }
  data.is_lone_array = kind == FileKind::kNpy;
  if (data.is_lone_array) {
    REGATTA_ASSIGN_OR_RETURN(data.arrays[""], MapNpy(path));
  } else {
    REGATTA_ASSIGN_OR_RETURN(data.arrays, OpenNpz(path));
  }
  return data;
}

Dataset DatasetOf(absl::Span<const NamedTensor> tensors) {
  Dataset data{"the data"};
  for (const NamedTensor& named : tensors) {
    data.arrays[named.name] = RowsOf(named.tensor);
  }
  return data;
}

Dataset DatasetOfSamples(std::vector<std::vector<NamedTensor>> samples,
                         std::string name, std::vector<int64_t> lines) {
  const auto rows =
      std::make_shared<const std::vector<std::vector<NamedTensor>>>(
          std::move(samples));
  Samples all{std::ssize(*rows), [rows](int64_t row) {
                Sample sample;
                for (const NamedTensor& named : (*rows)[row]) {
                  sample.insert_or_assign(named.name, named.tensor);
                }
                return sample;
              }};
  if (lines.size() == rows->size()) {
    all.lines = std::make_shared<const std::vector<int64_t>>(std::move(lines));
  }
  return {.name = std::move(name), .samples = std::move(all)};
}

absl::StatusOr<Sample> ReadSample(const Dataset& data, int64_t row) {
  if (!data.samples) return absl::InternalError("the data has no samples");
  absl::StatusOr<Sample> sample = data.samples->read(row);
  if (sample.ok()) return sample;
  return Annotate(sample.status(), data.PlaceOfRow(row));
}

absl::StatusOr<Tensor> FindInSample(const Dataset& data, int64_t row,
                                    const Sample& sample,
                                    const std::string& name) {
  if (const auto found = sample.find(name); found != sample.end()) {
    if (found->second.ok()) return found->second;
    return Annotate(found->second.status(),
                    absl::StrCat(data.PlaceOfRow(row), ": '", name, "'"));
  }
  std::vector<std::string_view> names;
  for (const auto& [other, value] : sample) names.emplace_back(other);
  const bool is_text = sample.contains("text") || sample.contains("messages");
  return absl::InvalidArgumentError(absl::StrCat(
      data.PlaceOfRow(row), " has no '", name, "'", DidYouMean(name, names),
      "; it has: ", names.empty() ? "nothing" : absl::StrJoin(names, ", "),
      is_text ? ". The command takes tokens: train on text and chat messages "
                "in Python, with regatta.train"
              : ""));
}

absl::Status CheckHasEnoughArrays(const Dataset& data,
                                  absl::Span<const std::string> names) {
  if (data.samples) {
    return absl::InvalidArgumentError(absl::StrCat(
        data.name,
        ": only training takes a .jsonl; save the arrays by name in "
        "an .npz"));
  }
  const std::set<std::string> distinct(names.begin(), names.end());
  if (!data.is_lone_array || distinct.size() <= 1) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      data.name, " is one NumPy array, but ", distinct.size(), " are needed (",
      absl::StrJoin(distinct, ", "),
      "); save them by name in an .npz, or as NAME.npy in a folder"));
}

absl::StatusOr<const ArrayRows*> FindArray(const Dataset& data,
                                           const std::string& name) {
  const absl::StatusOr<ArrayRows>* found = data.Find(name);
  if (found == nullptr) {
    std::vector<std::string_view> names;
    for (const auto& [other, array] : data.arrays) names.emplace_back(other);
    return absl::InvalidArgumentError(absl::StrCat(
        data.name, " has no array '", name, "'", DidYouMean(name, names),
        "; it has: ", names.empty() ? "none" : absl::StrJoin(names, ", ")));
  }
  REGATTA_RETURN_IF_ERROR(Annotate(
      found->status(), absl::StrCat(data.name, ": array '", name, "'")));
  const ArrayRows& array = **found;
  if (array.type.rank() == 0 || array.type.shape[0] == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(data.name, ": '", name, "' is ", array.Describe(),
                     ", but it needs a row for each sample"));
  }
  return &array;
}

}  // namespace regatta
