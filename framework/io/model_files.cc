#include "framework/io/model_files.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/io/file.h"

namespace regatta {
namespace {

namespace fs = std::filesystem;

// What Paddle 1 calls a program, and its weights if they are combined.
constexpr std::string_view kBareProgramNames[] = {"__model__", "model",
                                                  "main_program"};
constexpr std::string_view kBareWeightsNames[] = {"__params__", "params"};

bool HasExtension(const fs::path& file, std::string_view extension) {
  return absl::EqualsIgnoreCase(file.extension().string(), extension);
}

// `files` is sorted.
std::string FindByPrefix(const std::vector<fs::path>& files,
                         const fs::path& prefix, std::string_view extension) {
  const std::string start = prefix.filename().string() + ".";
  auto file = std::ranges::lower_bound(files, prefix.parent_path() / start);
  for (; file != files.end() && file->filename().string().starts_with(start);
       ++file) {
    if (file->stem() == prefix.filename() && HasExtension(*file, extension)) {
      return *file;
    }
  }
  return "";
}

fs::path PrefixOf(const fs::path& file) {
  return file.parent_path() / file.stem();
}

// Tells a program from the other JSON that a model's folder often has.
bool MentionsPirHeader(const fs::path& file) {
  constexpr size_t kHeaderBytes = 256;
  return absl::StrContains(ReadFileStart(file, kHeaderBytes), "\"base_code\"");
}

// Of a model that was saved in both formats, Paddle 3 loads the .json.
std::string ProgramWithPrefix(const std::vector<fs::path>& files,
                              const fs::path& prefix) {
  std::string json = FindByPrefix(files, prefix, ".json");
  std::string pdmodel = FindByPrefix(files, prefix, ".pdmodel");
  if (pdmodel.empty() || (!json.empty() && MentionsPirHeader(json)))
    return json;
  return pdmodel;
}

bool IsProgram(const std::vector<fs::path>& files, const fs::path& file) {
  if (std::ranges::count(kBareProgramNames, file.filename().string()) > 0) {
    return true;
  }
  const fs::path prefix = PrefixOf(file);
  if (ProgramWithPrefix(files, prefix) != file.string()) return false;
  return HasExtension(file, ".pdmodel") || MentionsPirHeader(file) ||
         !FindByPrefix(files, prefix, ".pdiparams").empty();
}

absl::Status NoModelError(const std::string& path,
                          const std::vector<fs::path>& files) {
  std::string advice;
  for (const fs::path& file : files) {
    if (HasExtension(file, ".pdparams")) {
      advice =
          "; a .pdparams is only a pickle of weights, so export the model "
          "with paddle.jit.save";
    } else if (HasExtension(file, ".onnx")) {
      advice = "; convert an ONNX model with X2Paddle";
    } else if (file.filename() == "adapter_model.safetensors") {
      advice = "; it holds a LoRA adapter, so name the base model";
    } else if (HasExtension(file, ".safetensors")) {
      advice = "; safetensors need their model's config.json beside them";
    }
  }
  return absl::NotFoundError(absl::StrCat(
      path,
      IsFolder(path)
          ? ": the folder has no Paddle program (.json, .pdmodel or __model__) "
            "and no config.json"
          : ": no such file or folder, nor a .json or .pdmodel with that "
            "prefix",
      advice));
}

}  // namespace

std::vector<fs::path> ListFiles(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    if (IsFile(entry->path())) {
      files.push_back(folder / entry->path().filename());
    }
  }
  std::ranges::sort(files);
  return files;
}

absl::StatusOr<std::string> FindProgramFile(const std::string& path) {
  if (IsFile(path)) return path;
  std::vector<std::string> programs;
  std::vector<fs::path> files = ListFiles(fs::path(path).parent_path());
  if (std::string file = ProgramWithPrefix(files, path); !file.empty()) {
    programs.push_back(std::move(file));
  }
  if (IsFolder(path)) {
    files = ListFiles(path);
    for (const fs::path& file : files) {
      if (IsProgram(files, file)) programs.push_back(file);
    }
  } else {
    std::erase_if(files, [&](const fs::path& file) {
      return file.stem() != fs::path(path).filename();
    });
  }
  if (programs.empty()) return NoModelError(path, files);
  if (programs.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": there are several models here; name one of ",
                     absl::StrJoin(programs, ", ")));
  }
  return programs[0];
}

std::string FindConfigFile(const std::string& path) {
  constexpr char kName[] = "config.json";
  const bool is_folder = IsFolder(path);
  const fs::path config = is_folder ? fs::path(path) / kName : fs::path(path);
  const bool is_config =
      config.filename() == kName && IsFile(config) &&
      (is_folder ? absl::IsNotFound(FindProgramFile(path).status())
                 : !MentionsPirHeader(config));
  return is_config ? config.string() : "";
}

std::string FindCombinedWeights(const std::string& program_path) {
  const fs::path program(program_path);
  std::string found = FindByPrefix(ListFiles(program.parent_path()),
                                   PrefixOf(program), ".pdiparams");
  if (!found.empty() || program.has_extension()) return found;
  for (const std::string_view name : kBareWeightsNames) {
    const fs::path file = program.parent_path() / name;
    if (IsFile(file)) return file;
  }
  return "";
}

std::string FolderOf(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

absl::StatusOr<std::string> TensorFilePath(const std::string& folder,
                                           std::string_view name) {
  const fs::path relative(name);
  if (relative.is_absolute() || absl::StrContains(name, '\0') ||
      std::ranges::count(relative, fs::path("..")) > 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(folder, ": the name of parameter '", absl::CEscape(name),
                     "' leads outside the model's folder"));
  }
  return (folder / relative).string();
}

bool IsFile(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

bool IsFolder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

}  // namespace regatta
