// Writes a language model as a Paddle program without weights, to be planned.

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"
#include "ops/models/decoder.h"

DEFINE_int64(layers, 0, "Transformer blocks");
DEFINE_int64(hidden, 0, "The width of the residual stream");
DEFINE_int64(heads, 0, "Attention heads");
DEFINE_int64(kv_heads, 0, "Key and value heads");
DEFINE_int64(ffn, 0, "The width inside a feed-forward layer");
DEFINE_int64(vocabulary, 0, "Kinds of token");
DEFINE_int64(sequence, 0, "Tokens in a row");
DEFINE_int64(batch, 0, "Rows in a step; -1 leaves that to --shape");
DEFINE_double(dropout, 0, "The rate of dropout");
DEFINE_int64(experts, 0, "Experts in each feed-forward layer");
DEFINE_int64(experts_per_token, 0, "Experts that each token is sent to");
DEFINE_bool(weights, false, "Also write seeded weights, to run or train it");
DECLARE_bool(help);

namespace regatta::models {
namespace {

constexpr char kUsage[] =
    "make_model MODEL PREFIX [FLAGS] writes PREFIX.json. MODEL is llama3-8b, "
    "llama3-70b, gpt-22b, gpt3-175b, mixtral-8x7b, or a small gpt, llama or "
    "moe. Flags replace its sizes";

bool IsGiven(const char* flag) {
  return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default;
}

absl::Status MakeModel(const std::string& name, const std::string& path) {
  // `bazel run` starts programs elsewhere, and says where the user was.
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  if (folder != nullptr && chdir(folder) != 0) {
    return absl::ErrnoToStatus(errno, folder);
  }
  REGATTA_ASSIGN_OR_RETURN(Decoder decoder, FindDecoder(name));
  if (IsGiven("layers")) decoder.layers = FLAGS_layers;
  if (IsGiven("hidden")) decoder.hidden = FLAGS_hidden;
  if (IsGiven("heads")) decoder.heads = FLAGS_heads;
  if (IsGiven("kv_heads")) decoder.kv_heads = FLAGS_kv_heads;
  if (IsGiven("ffn")) decoder.ffn = FLAGS_ffn;
  if (IsGiven("vocabulary")) decoder.vocabulary = FLAGS_vocabulary;
  if (IsGiven("sequence")) decoder.sequence = FLAGS_sequence;
  if (IsGiven("batch")) decoder.batch = FLAGS_batch;
  if (IsGiven("dropout")) decoder.dropout = FLAGS_dropout;
  if (IsGiven("experts")) decoder.experts = FLAGS_experts;
  if (IsGiven("experts_per_token")) {
    decoder.experts_per_token = FLAGS_experts_per_token;
  }
  const std::string prefix(absl::StripSuffix(path, ".json"));
  REGATTA_ASSIGN_OR_RETURN(const int64_t parameters,
                           WriteDecoder(decoder, prefix, FLAGS_weights));
  absl::PrintF("Wrote %s.json: %d parameters\n", prefix, parameters);
  return absl::OkStatus();
}

}  // namespace
}  // namespace regatta::models

int main(int argc, char** argv) {
  gflags::SetUsageMessage(regatta::models::kUsage);
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, /*remove_flags=*/true);
  if (FLAGS_help || argc != 3) {
    gflags::ShowUsageWithFlagsRestrict("make_model", "make_model.cc");
    return FLAGS_help ? 0 : 2;
  }
  const absl::Status status = regatta::models::MakeModel(argv[1], argv[2]);
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "make_model: %s\n", status.message());
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) ? 2 : 1;
}
