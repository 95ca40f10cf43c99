#include "framework/io/jsonl.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/json_document.h"

namespace regatta {
namespace {

constexpr int kMaxDepth = 64;

// How much of the file is read before its pages are given back.
constexpr int64_t kResidentBytes = int64_t{1} << 24;

// What Linux maps around a page that is touched.
constexpr int64_t kFaultBytes = int64_t{1} << 16;

std::string_view KindOfValue(JsonValue value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  if (value.string()) return "text";
  if (value.boolean()) return "true or false";
  return value.is_null() ? "null" : "a number";
}

class ArrayParser {
 public:
  absl::StatusOr<Tensor> Parse(JsonValue value) && {
    // The first list at each depth gives the sizes.
    for (JsonValue first = value; first.is_array(); first = first.at(0)) {
      shape_.push_back(std::ssize(first.items()));
    }
    REGATTA_RETURN_IF_ERROR(CheckShape(shape_));
    REGATTA_RETURN_IF_ERROR(Add(value));
    if (integers_.size() < numbers_.size()) {
      return Tensor::FromDoubles({DataType::kFloat64, shape_}, numbers_);
    }
    return Tensor::FromInts(
        {is_bool_.value_or(false) ? DataType::kBool : DataType::kInt64, shape_},
        integers_);
  }

 private:
  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    std::string item = index_.empty() ? "it" : "item ";
    for (const int64_t i : index_) absl::StrAppend(&item, "[", i, "]");
    return absl::InvalidArgumentError(absl::StrCat(item, " ", parts...));
  }

  absl::Status Add(JsonValue value) {
    if (index_.size() == shape_.size()) return AddNumber(value);
    if (!value.is_array()) {
      return Error("is ", KindOfValue(value), ", but the first is a list");
    }
    const std::vector<JsonValue> items = value.items();
    const int64_t size = shape_[index_.size()];
    if (std::ssize(items) != size) {
      return Error("has length ", items.size(), ", but the first has ", size);
    }
    index_.push_back(0);
    for (const JsonValue item : items) {
      REGATTA_RETURN_IF_ERROR(Add(item));
      ++index_.back();
    }
    index_.pop_back();
    return absl::OkStatus();
  }

  absl::Status AddNumber(JsonValue value) {
    const std::optional<bool> flag = value.boolean();
    const std::optional<double> number = value.number();
    if (!is_bool_.has_value()) is_bool_ = flag.has_value();
    if (*is_bool_ && flag.has_value()) {
      integers_.push_back(*flag ? 1 : 0);
    } else if (!*is_bool_ && number.has_value()) {
      numbers_.push_back(*number);
      if (const auto integer = value.integer()) integers_.push_back(*integer);
    } else {
      return Error("is ", KindOfValue(value), ", not ",
                   *is_bool_ ? "true or false" : "a number");
    }
    return absl::OkStatus();
  }

  Shape shape_;
  Ints index_;
  std::optional<bool> is_bool_;
  std::vector<double> numbers_;
  std::vector<int64_t> integers_;  // Those that are.
};

// For a line that is not JSON.
std::string_view AdviceOn(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  if (absl::StrContains(line, '\r')) return "; lines must end in LF or CRLF";
  if (line == "[" || line == "{") return "; put each sample on one line";
  if (absl::StrContains(line, "NaN") || absl::StrContains(line, "Infinity")) {
    return "; JSON has no NaN or Infinity";
  }
  return "";
}

std::string_view LineAt(std::string_view text, size_t start) {
  text.remove_prefix(start);
  return text.substr(0, text.find('\n'));
}

struct LineIndex {
  void NoteRead(int64_t bytes) {
    resident += bytes;
    if (resident < kResidentBytes) return;
    resident = 0;
    MappedFile::Evict(file->bytes());
  }

  absl::StatusOr<Sample> Read(int64_t row) {
    const std::string_view line = LineAt(file->bytes(), starts[row]);
    absl::StatusOr<Sample> sample = ParseSample(line);
    REGATTA_RETURN_IF_ERROR(file->CheckUnchanged());
    const bool follows = next_row.exchange(row + 1) == row;
    NoteRead(std::ssize(line) + (follows ? 0 : kFaultBytes));
    return sample;
  }

  std::shared_ptr<const MappedFile> file;
  std::vector<size_t> starts;
  std::atomic<int64_t> resident = 0;
  std::atomic<int64_t> next_row = 0;
};

}  // namespace

absl::StatusOr<Sample> ParseSample(std::string_view line) {
  if (std::ssize(line) > kMaxJsonLineBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it is longer than the limit of ", kMaxJsonLineBytes, " bytes"));
  }
  const absl::StatusOr<JsonDocument> parsed =
      JsonDocument::Parse(line, kMaxDepth);
  if (!parsed.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(parsed.status().message(), AdviceOn(line)));
  }
  const JsonDocument& document = *parsed;
  if (!document.root().is_object()) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is ", KindOfValue(document.root()),
                     ", but must be an object with a list for each array"));
  }
  Sample sample;
  for (const auto& [key, value] : document.root().members()) {
    if (value.is_null()) continue;
    sample.insert_or_assign(std::string(key), ArrayParser().Parse(value));
  }
  return sample;
}

absl::StatusOr<Samples> OpenJsonLines(const std::string& path) {
  const auto index = std::make_shared<LineIndex>();
  REGATTA_ASSIGN_OR_RETURN(index->file, MappedFile::Open(path));
  const std::string_view text = index->file->bytes();
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " is in UTF-16; save it as UTF-8"));
  }
  const auto lines = std::make_shared<std::vector<int64_t>>();
  int64_t number = 1;
  for (size_t start = 0; start < text.size(); ++number) {
    const std::string_view line = LineAt(text, start);
    if (!absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xef\xbb\xbf"))
             .empty()) {
      index->starts.push_back(start);
      lines->push_back(number);
    }
    index->NoteRead(std::ssize(line) + 1);
    start += line.size() + 1;
  }
  return Samples{std::ssize(*lines),
                 [index](int64_t row) { return index->Read(row); }, lines};
}

}  // namespace regatta
