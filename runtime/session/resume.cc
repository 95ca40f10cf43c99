#include "runtime/session/resume.h"

#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/io/file.h"
#include "runtime/checkpoint/reader.h"

namespace regatta {

std::string FingerprintModel(const Model& model,
                             absl::Span<const NamedTensor> weights) {
  absl::crc32c_t crc{0};
  for (const auto& [name, tensor] : weights) {
    const std::string_view bytes(tensor.data<char>(), tensor.byte_size());
    crc = absl::ExtendCrc32c(crc, bytes);
    MappedFile::Evict(bytes);
  }
  return absl::StrCat("program ", model.fingerprint, ", weights ", crc);
}

absl::StatusOr<RunRecord> FindResumePoint(
    const CheckpointFolder& folder, std::map<std::string, std::string> settings,
    bool accepts_changed_data) {
  if (folder.steps().empty()) return RunRecord{.settings = std::move(settings)};
  const std::string path = folder.PathOf(folder.steps().back());
  const absl::StatusOr<CheckpointReader> reader = CheckpointReader::Open(path);
  if (!reader.ok()) return AdviseOnDamage(folder, reader.status());
  RunRecord run = reader->manifest().run;
  if (run.steps != folder.steps().back()) {
    return AdviseOnDamage(
        folder, absl::InvalidArgumentError(absl::StrCat(
                    path, " is misnamed: it holds step ", run.steps)));
  }
  const auto shown = [](const std::string& value) {
    return value.empty() ? "the default" : value;
  };
  if (accepts_changed_data) run.settings[kDataSetting] = settings[kDataSetting];
  for (const auto& [name, value] : settings) {
    if (run.settings[name] == value) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        path, " is of a run with another ", name, " (",
        shown(run.settings[name]), "; now it is ", shown(value), "). ",
        name == kDataSetting ? "If the data was mended or changed on purpose, "
                               "resume with --accept-changed-data. "
                             : "",
        "To start a new run, use another folder"));
  }
  return run;
}

absl::Status AdviseOnDamage(const CheckpointFolder& folder,
                            const absl::Status& error) {
  const std::vector<int64_t>& steps = folder.steps();
  // Loading can also fail for causes that are not the checkpoint's.
  if (steps.empty() || absl::IsUnimplemented(error) ||
      !absl::StrContains(error.message(), folder.PathOf(steps.back()))) {
    return error;
  }
  return absl::Status(
      error.code(),
      absl::StrCat(error.message(), ". Move ", folder.PathOf(steps.back()),
                   " away to ",
                   steps.size() == 1
                       ? "start again"
                       : absl::StrCat("resume from step ", steps.end()[-2])));
}

}  // namespace regatta
