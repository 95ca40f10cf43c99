#include "framework/io/save_safetensors.h"

#include <cstddef>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "framework/io/safetensors.h"
#include "nlohmann/json.hpp"

namespace regatta {
namespace {

using Json = nlohmann::json;
using Tensors = absl::Span<const ModelTensor>;
using Fetch = std::function<absl::StatusOr<Tensor>(const std::string&)>;

std::string TextOf(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string HeaderOf(Tensors tensors) {
  // The libraries take "pt" to mean that a linear layer is out x in.
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const auto& [name, var, type] : tensors) {
    header[name] = {
        {"dtype", SafetensorsDtypeName(type.dtype)},
        {"shape", std::vector<int64_t>(type.shape.begin(), type.shape.end())},
        {"data_offsets", {end, end + type.byte_size()}}};
    end += type.byte_size();
  }
  std::string text = TextOf(header, -1);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // It aligns the data.
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
}

absl::Status AppendFile(Tensors tensors, const Fetch& fetch,
                        AppendBytes append) {
  REGATTA_RETURN_IF_ERROR(append(HeaderOf(tensors)));
  for (const auto& [name, var, type] : tensors) {
    REGATTA_ASSIGN_OR_RETURN(const Tensor fetched, fetch(var));
    const absl::StatusOr<Tensor> tensor = ConvertSafely(fetched, type.dtype);
    REGATTA_RETURN_IF_ERROR(
        Annotate(tensor.status(), absl::StrCat("weight '", var, "'")));
    if (tensor->type() != type) {
      return absl::InternalError(absl::StrCat("weight '", var, "' is ",
                                              tensor->type().ToString(),
                                              ", not ", type.ToString()));
    }
    REGATTA_RETURN_IF_ERROR(
        append(std::string_view(tensor->data<char>(), tensor->byte_size())));
  }
  return absl::OkStatus();
}

// A tensor that is larger than `max_bytes` has a file to itself.
std::vector<Tensors> CutIntoFiles(Tensors tensors, int64_t max_bytes) {
  std::vector<Tensors> parts;
  size_t first = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (i > first && tensors[i].type.byte_size() > max_bytes - bytes) {
      parts.push_back(tensors.subspan(first, i - first));
      first = i;
      bytes = 0;
    }
    bytes += tensors[i].type.byte_size();
  }
  parts.push_back(tensors.subspan(first));
  return parts;
}

}  // namespace

std::vector<FileToWrite> SafetensorsFiles(const std::string& stem,
                                          Tensors tensors,
                                          int64_t max_file_bytes,
                                          const Fetch& fetch) {
  const std::vector<Tensors> parts = CutIntoFiles(tensors, max_file_bytes);
  std::vector<FileToWrite> files;
  Json index;
  int64_t bytes = 0;
  for (const Tensors part : parts) {
    const std::string name =
        parts.size() == 1 ? stem + ".safetensors"
                          : absl::StrFormat("%s-%05d-of-%05d.safetensors", stem,
                                            files.size() + 1, parts.size());
    files.push_back({name, [part, fetch](AppendBytes append) {
                       return AppendFile(part, fetch, append);
                     }});
    for (const ModelTensor& tensor : part) {
      index["weight_map"][tensor.name] = name;
      bytes += tensor.type.byte_size();
    }
  }
  if (parts.size() == 1) return files;
  index["metadata"]["total_size"] = bytes;
  files.push_back({stem + ".safetensors.index.json",
                   [text = TextOf(index, 2) + "\n"](AppendBytes append) {
                     return append(text);
                   }});
  return files;
}

}  // namespace regatta
