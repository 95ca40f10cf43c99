#ifndef REGATTA_FRAMEWORK_IO_MODEL_FILES_H_
#define REGATTA_FRAMEWORK_IO_MODEL_FILES_H_

// Where a saved model's files are.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace regatta {

// The program that a file, a prefix or a folder stands for.
absl::StatusOr<std::string> FindProgramFile(const std::string& path);

// The config.json that `path` is, or that is in a folder with no program.
// Empty if there is none.
std::string FindConfigFile(const std::string& path);

// The file beside a program that has all its weights; empty if there is none.
std::string FindCombinedWeights(const std::string& program_path);

// "." for a bare file name.
std::string FolderOf(const std::string& path);

// The file in `folder` that holds one tensor. Fails for a name that would
// lead out of the folder.
absl::StatusOr<std::string> TensorFilePath(const std::string& folder,
                                           std::string_view name);

// Sorted, and as `folder` was written: for an empty one, bare names.
std::vector<std::filesystem::path> ListFiles(
    const std::filesystem::path& folder);

bool IsFile(const std::string& path);
bool IsFolder(const std::string& path);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_MODEL_FILES_H_
