#include "framework/io/versioned_json.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"
#include "framework/io/file_kind.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace regatta {
namespace {

namespace pb = google::protobuf;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// In order, so that an error is always the same.
std::vector<std::string_view> KeysOf(const pb::Struct& object) {
  std::vector<std::string_view> keys;
  for (const auto& [key, value] : object.fields()) keys.emplace_back(key);
  std::ranges::sort(keys);
  return keys;
}

absl::Status UnknownKey(const pb::Descriptor& type, const std::string& prefix,
                        std::string_view key) {
  std::vector<std::string_view> known;
  std::string elsewhere;
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor& field = *type.field(i);
    known.emplace_back(field.name());
    if (field.message_type() != nullptr &&
        field.message_type()->FindFieldByName(key) != nullptr) {
      elsewhere = absl::StrCat(" (does it belong in '", field.name(), "'?)");
    }
  }
  return Invalid("unknown key '", prefix, key, "'",
                 elsewhere.empty() ? DidYouMean(key, known) : elsewhere,
                 "; the keys there are: ", absl::StrJoin(known, ", "));
}

absl::Status CheckObject(const pb::Struct& object, const pb::Descriptor& type,
                         const std::string& prefix);

absl::Status CheckItem(const pb::Value& value, const pb::FieldDescriptor& field,
                       const std::string& path) {
  const auto require = [&](bool holds, std::string_view kind) {
    return holds ? absl::OkStatus() : Invalid("'", path, "' must be ", kind);
  };
  switch (field.cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_MESSAGE:
      REGATTA_RETURN_IF_ERROR(require(value.has_struct_value(), "an object"));
      return CheckObject(value.struct_value(), *field.message_type(),
                         path + ".");
    case pb::FieldDescriptor::CPPTYPE_STRING:
      return require(value.has_string_value(), "a string, in quotes");
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return require(value.has_bool_value(), "true or false");
    default:
      // Protobuf also takes a number in quotes.
      double number = 0;
      return require(value.has_number_value() ||
                         absl::SimpleAtod(value.string_value(), &number),
                     "a number");
  }
}

absl::Status CheckObject(const pb::Struct& object, const pb::Descriptor& type,
                         const std::string& prefix) {
  for (const std::string_view key : KeysOf(object)) {
    const pb::FieldDescriptor* field = type.FindFieldByName(key);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key);
    if (field == nullptr) return UnknownKey(type, prefix, key);
    const pb::Value& value = object.fields().at(key);
    const std::string path = absl::StrCat(prefix, key);
    if (value.has_null_value()) continue;
    if (!field->is_repeated()) {
      REGATTA_RETURN_IF_ERROR(CheckItem(value, *field, path));
      continue;
    }
    if (!value.has_list_value()) return Invalid("'", path, "' must be a list");
    for (int i = 0; i < value.list_value().values_size(); ++i) {
      REGATTA_RETURN_IF_ERROR(CheckItem(value.list_value().values(i), *field,
                                        absl::StrCat(path, "[", i, "]")));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckVersion(double version, std::string_view noun, int newest) {
  if (version >= 1 && version <= newest) return absl::OkStatus();
  return Invalid("the ", noun, " has version ", version,
                 ", and this Regatta reads ",
                 newest == 1 ? "version " : "versions 1 to ", newest);
}

// Protobuf's own messages name its types, and suggest nothing.
absl::Status Explain(std::string_view text, std::string_view noun, int newest,
                     const pb::Descriptor& type, const absl::Status& parsed) {
  pb::Struct object;
  if (pb::json::JsonStringToMessage(text, &object).ok()) {
    const auto version = object.fields().find("version");
    if (version == object.fields().end() || version->second.has_null_value()) {
      const std::string_view near = NearestName("version", KeysOf(object));
      return near.empty() || near == "version"
                 ? Invalid("this is not a ", noun, ": it has no version")
                 : UnknownKey(type, "", near);
    }
    // A later version's keys are unknown here.
    if (version->second.has_number_value()) {
      REGATTA_RETURN_IF_ERROR(
          CheckVersion(version->second.number_value(), noun, newest));
    }
    REGATTA_RETURN_IF_ERROR(CheckObject(object, type, ""));
  }
  return Invalid("this is not a ", noun, ": ",
                 parsed.ok() ? "it has no version" : parsed.message());
}

}  // namespace

absl::Status ParseVersionedJson(std::string_view text, std::string_view noun,
                                int newest, pb::Message& message) {
  REGATTA_ASSIGN_OR_RETURN(text, AsJsonText(text, absl::StrCat("a ", noun)));
  const absl::Status parsed = pb::json::JsonStringToMessage(text, &message);
  const pb::Descriptor& type = *message.GetDescriptor();
  const pb::FieldDescriptor* version = type.FindFieldByName("version");
  if (parsed.ok() && message.GetReflection()->HasField(message, version)) {
    return CheckVersion(message.GetReflection()->GetInt32(message, version),
                        noun, newest);
  }
  message.Clear();
  return Explain(text, noun, newest, type, parsed);
}

}  // namespace regatta
