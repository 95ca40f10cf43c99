#include "ops/models/decoder.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "ops/models/program_writer.h"
#include "ops/models/seeded_weights.h"

namespace regatta::models {
namespace {

using Value = ProgramWriter::Value;

constexpr std::pair<std::string_view, Decoder> kPresets[] = {
    // Family, layers, hidden, heads, kv_heads, ffn, vocabulary, sequence,
    // batch, dropout, experts.
    {"gpt", {Family::kGpt, 12, 768, 12, 0, 0, 50304, 1024, 512, 0.1}},
    {"gpt-22b", {Family::kGpt, 48, 6144, 64, 0, 0, 51200, 2048, 4, 0.1}},
    {"gpt3-175b", {Family::kGpt, 96, 12288, 96, 0, 0, 51200, 2048, 1536, 0.1}},
    {"llama", {Family::kLlama, 12, 768, 12, 0, 0, 32000, 1024, 512}},
    {"llama3-8b", {Family::kLlama, 32, 4096, 32, 8, 14336, 128256, 8192, 512}},
    {"llama3-70b", {Family::kLlama, 80, 8192, 64, 8, 28672, 128256, 8192, 512}},
    {"moe", {Family::kLlama, 12, 768, 12, 0, 0, 32000, 1024, 512, 0, 8}},
    {"mixtral-8x7b",
     {Family::kLlama, 32, 4096, 32, 8, 14336, 32000, 4096, 1024, 0, 8}},
};

absl::Status Check(const Decoder& d) {
  constexpr int64_t kMax = 1 << 20;
  const std::tuple<std::string_view, int64_t, int64_t, int64_t> ranges[] = {
      {"layers", d.layers, 1, 4096},
      {"hidden", d.hidden, 1, kMax / 16},
      {"heads", d.heads, 1, d.hidden},
      {"kv_heads", d.kv_heads, 0, d.heads},
      {"ffn", d.ffn, 0, kMax},
      {"vocabulary", d.vocabulary, 1, 4 * kMax},
      {"sequence", d.sequence, 1, kMax},
      {"batch", d.batch == -1 ? 1 : d.batch, 1, kMax},
      {"experts", d.experts, 0, 1024},
      {"experts_per_token", d.experts > 0 ? d.experts_per_token : 1, 1,
       std::max<int64_t>(d.experts, 1)},
  };
  for (const auto& [name, value, least, most] : ranges) {
    if (value < least || value > most) {
      return absl::InvalidArgumentError(absl::StrCat(
          name, " is ", value, ", and must be from ", least, " to ", most));
    }
  }
  const bool is_gpt = d.family == Family::kGpt;
  const int64_t kv_heads = d.kv_heads > 0 ? d.kv_heads : d.heads;
  const std::pair<bool, std::string_view> rules[] = {
      {d.hidden % d.heads == 0, "heads must divide hidden"},
      {d.heads % kv_heads == 0, "kv_heads must divide heads"},
      {d.batch * d.sequence <= kMax << 10, "a batch has at most 2^30 tokens"},
      {d.dropout >= 0 && d.dropout < 1, "dropout must be from 0 to below 1"},
      {!is_gpt || (kv_heads == d.heads && d.experts == 0),
       "a GPT has no kv_heads or experts; start from llama or moe"},
      {is_gpt || d.hidden / d.heads % 2 == 0,
       "rotary positions need an even hidden / heads"},
  };
  for (const auto& [holds, message] : rules) {
    if (!holds) return absl::InvalidArgumentError(message);
  }
  return absl::OkStatus();
}

// The order of ops matters, so no call takes two operands that both add ops.
class DecoderWriter : public ProgramWriter {
 public:
  explicit DecoderWriter(const Decoder& decoder)
      : d_(decoder), head_width_(d_.hidden / d_.heads) {
    const bool is_gpt = d_.family == Family::kGpt;
    if (d_.kv_heads == 0) d_.kv_heads = d_.heads;
    if (d_.ffn == 0) {
      d_.ffn = is_gpt ? 4 * d_.hidden : (d_.hidden + 95) / 96 * 256;
    }
    const Value ids = Input("ids", {d_.batch, d_.sequence});
    const Value labels = Input("labels", {d_.batch, d_.sequence});
    Output(MeanCrossEntropy(is_gpt ? Gpt(ids) : Llama(ids), labels));
  }

 private:
  Value Linear(const std::string& name, Value x, int64_t from, int64_t to) {
    const Value y = Matmul(x, Parameter(name + ".w", {from, to}));
    return d_.family == Family::kGpt ? Add(y, Parameter(name + ".b", {to})) : y;
  }

  Value Norm(const std::string& name, Value x) {
    const Value scale = Parameter(name + ".w", {d_.hidden});
    if (d_.family == Family::kGpt) {
      return LayerNorm(x, scale, Parameter(name + ".b", {d_.hidden}));
    }
    const Value factor = Rsqrt(Scale(MeanKeepingAxis(Square(x)), 1, 1e-5F));
    return Multiply(Multiply(x, factor), scale);
  }

  Value Drop(Value x) {
    return d_.dropout > 0 ? Dropout(x, static_cast<float>(d_.dropout)) : x;
  }

  Value SplitHeads(Value x, int64_t heads) {
    return Transpose(Reshape(x, {0, 0, heads, head_width_}), {0, 2, 1, 3});
  }

  Value Attend(const std::string& name, Value q, Value k, Value v) {
    const auto scale =
        static_cast<float>(1 / std::sqrt(static_cast<double>(head_width_)));
    const Value scores = Scale(Matmul(q, k, false, true), scale);
    const Value mixed = Matmul(Drop(Softmax(Add(scores, mask_))), v);
    const Value merged =
        Reshape(Transpose(mixed, {0, 2, 1, 3}), {0, 0, d_.hidden});
    return Linear(name + ".attn.proj", merged, d_.hidden, d_.hidden);
  }

  Value GptBlock(const std::string& name, Value x) {
    std::vector<Value> qkv =
        Split(Linear(name + ".attn.qkv", Norm(name + ".ln1", x), d_.hidden,
                     3 * d_.hidden),
              3);
    for (Value& part : qkv) part = SplitHeads(part, d_.heads);
    x = Add(x, Drop(Attend(name, qkv[0], qkv[1], qkv[2])));
    const Value wide =
        Linear(name + ".mlp.fc", Norm(name + ".ln2", x), d_.hidden, d_.ffn);
    return Add(x,
               Drop(Linear(name + ".mlp.proj", Gelu(wide), d_.ffn, d_.hidden)));
  }

  Value Gpt(Value ids) {
    const Value tokens = Parameter("tokens.w", {d_.vocabulary, d_.hidden});
    const Value positions = Parameter("positions.w", {d_.sequence, d_.hidden});
    Value x = Embedding(ids, tokens);
    x = Drop(
        Add(x, Embedding(Arange(0, d_.sequence, DataType::kInt64), positions)));
    mask_ = CausalMask(d_.sequence);
    for (int64_t i = 0; i < d_.layers; ++i) {
      x = GptBlock(absl::StrCat("h", i), x);
    }
    return Matmul(Norm("ln_f", x), tokens, false, true);
  }

  Value Rotate(Value x) {
    const std::vector<Value> halves = Split(x, 2);
    const Value turned = Concat(Scale(halves[1], -1), halves[0]);
    const Value along = Multiply(x, cos_);
    return Add(along, Multiply(turned, sin_));
  }

  Value RepeatForQueries(Value x) {
    const int64_t group = d_.heads / d_.kv_heads;
    if (group == 1) return x;
    return FlattenPair(Tile(Unsqueeze(x, 2), {1, 1, group, 1, 1}), 1);
  }

  Value GatedMlp(const std::string& name, Value x) {
    const auto weight = [&](const char* part, Shape shape) {
      if (d_.experts > 0) shape.insert(shape.begin(), d_.experts);
      return Parameter(name + part, shape);
    };
    const Value gate = Silu(Matmul(x, weight(".gate.w", {d_.hidden, d_.ffn})));
    const Value wide =
        Multiply(gate, Matmul(x, weight(".up.w", {d_.hidden, d_.ffn})));
    return Matmul(wide, weight(".proj.w", {d_.ffn, d_.hidden}));
  }

  // Each expert has slots for 1.25 times its share of each row's tokens, and
  // drops those that come later.
  Value MixtureOfExperts(const std::string& name, Value x) {
    const int64_t experts = d_.experts;
    const int64_t slots =
        (5 * d_.sequence * d_.experts_per_token - 1) / (4 * experts) + 1;
    const std::vector<Value> best =
        TopK(Softmax(Linear(name + ".router", x, d_.hidden, experts)),
             d_.experts_per_token);
    const Value chosen = OneHot(best[1], experts);
    const Value gates = Sum(Multiply(chosen, Unsqueeze(best[0], -1)), -2);
    const Value routed = Sum(chosen, -2);
    const Value place = Unsqueeze(Multiply(Cumsum(routed, 1), routed), -1);
    const Value dispatch =
        CastToFloat(Equal(place, Arange(1, slots + 1, DataType::kFloat32)));
    const Value combine = Reshape(Multiply(dispatch, Unsqueeze(gates, -1)),
                                  {0, 0, experts * slots});
    x = Matmul(Reshape(dispatch, {0, 0, experts * slots}), x, true);
    x = Transpose(Reshape(x, {0, experts, slots, d_.hidden}), {1, 0, 2, 3});
    x = GatedMlp(name, Reshape(x, {experts, -1, d_.hidden}));
    x = Transpose(Reshape(x, {experts, -1, slots, d_.hidden}), {1, 0, 2, 3});
    return Matmul(combine, Reshape(x, {0, experts * slots, d_.hidden}));
  }

  Value LlamaBlock(const std::string& name, Value x) {
    Value y = Norm(name + ".norm1", x);
    const auto project = [&](const char* part, int64_t heads) {
      return SplitHeads(Linear(name + part, y, d_.hidden, heads * head_width_),
                        heads);
    };
    const Value q = Rotate(project(".attn.q", d_.heads));
    const Value k = RepeatForQueries(Rotate(project(".attn.k", d_.kv_heads)));
    const Value v = RepeatForQueries(project(".attn.v", d_.kv_heads));
    x = Add(x, Drop(Attend(name, q, k, v)));
    y = Norm(name + ".norm2", x);
    return Add(x, Drop(d_.experts > 0 ? MixtureOfExperts(name + ".mlp", y)
                                      : GatedMlp(name + ".mlp", y)));
  }

  Value Llama(Value ids) {
    cos_ = Parameter("rotary.cos", {d_.sequence, head_width_}, false);
    sin_ = Parameter("rotary.sin", {d_.sequence, head_width_}, false);
    Value x = Embedding(ids, Parameter("tokens.w", {d_.vocabulary, d_.hidden}));
    mask_ = CausalMask(d_.sequence);
    for (int64_t i = 0; i < d_.layers; ++i) {
      x = LlamaBlock(absl::StrCat("h", i), x);
    }
    return Linear("head", Norm("norm", x), d_.hidden, d_.vocabulary);
  }

  Decoder d_;
  int64_t head_width_;
  Value mask_ = 0;
  Value cos_ = 0;
  Value sin_ = 0;
};

}  // namespace

absl::StatusOr<Decoder> FindDecoder(std::string_view name) {
  std::string names;
  for (const auto& [known, decoder] : kPresets) {
    if (absl::EqualsIgnoreCase(known, name)) return decoder;
    absl::StrAppend(&names, names.empty() ? "" : ", ", known);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown model '", name, "'; there are ", names));
}

absl::StatusOr<int64_t> WriteDecoder(const Decoder& decoder,
                                     const std::string& prefix,
                                     bool with_weights) {
  REGATTA_RETURN_IF_ERROR(Check(decoder));
  const DecoderWriter writer(decoder);
  if (with_weights) {
    REGATTA_RETURN_IF_ERROR(
        WriteSeededWeights(writer.weights(), prefix + ".pdiparams"));
  }
  REGATTA_RETURN_IF_ERROR(WriteFile(prefix + ".json", writer.ToJson()));
  int64_t parameters = 0;
  for (const ProgramWriter::Weight& weight : writer.weights()) {
    if (weight.trainable) parameters += NumElements(weight.shape);
  }
  return parameters;
}

}  // namespace regatta::models
