#include "ops/models/harmless_keys.h"

#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace regatta::models {
namespace {

// Harmless with any value. A '*' at either end matches any text.
constexpr std::string_view kHarmless =
    // Notes, and settings of tokenizers and other tools.
    "_* *_version *_token_id *_token_ids name_or_path tokenizer_class prefix "
    "finetuning_task task_specific_params is_llama_config unsloth_* "
    "transformers.js_config n_ctx n_special predict_special_tokens "
    "max_sequence_length seq_length model_max_length "
    // How weights start, and how a library computes or returns its results.
    "initializer_range use_cache return_dict torchscript use_bfloat16 "
    "output_attentions output_hidden_states output_past output_scores "
    "tf_legacy_loss *attn_implementation use_flash_attn use_flash_attention "
    "chunk_size_feed_forward gradient_checkpointing pretraining_tp is_decoder "
    "reorder_and_upcast_attn max_window_layers cache_implementation "
    // The same in PaddleFormers.
    "fuse_* use_fused_* *_parallel_size *_parallel_degree tensor_parallel_* "
    "sequence_parallel recompute* apply_rope_fusion pp_seg_method fa_version "
    "use_fast_layer_norm use_sparse_head_and_loss_fn use_recompute* "
    "perform_initialization use_single_model_implementation use_unified_moe "
    "moe_token_dispatcher_type moe_router_force_load_balancing "
    "flashmask_use_varlen experimental_dataflow micro_batch_size device "
    "weight_share_add_bias "
    // Heads for other tasks.
    "id2label label2id num_labels num_choices problem_type classifier_dropout "
    "summary_* "
    // Defaults for generating.
    "max_length min_length max_new_tokens do_sample early_stopping num_beams "
    "num_beam_groups temperature top_k top_p typical_p *_penalty "
    "*no_repeat_ngram_size bad_words_ids num_return_sequences "
    "return_dict_in_generate remove_invalid_values *suppress_tokens "
    "epsilon_cutoff eta_cutoff";

// Harmless with this value. False is 0, and true is 1.
constexpr std::pair<std::string_view, double> kNeutralNumbers[] = {
    {"add_cross_attention", 0},
    {"attention_bias", 0},
    {"attention_dropout", 0},
    {"attention_dropout_prob", 0},
    {"attention_probs_dropout_prob", 0},
    {"compression_ratio", 1},
    {"fp32_residual_connection", 1},
    {"gated_linear_unit", 1},
    {"hidden_dropout_prob", 0},
    {"ignored_index", -100},
    {"is_causal", 1},
    {"is_encoder_decoder", 0},
    {"mlp_bias", 0},
    {"mtp_distillation_loss", 0},
    {"mtp_loss_scaling_factor", 0},
    {"mtp_num_layers", 0},
    {"multi_latent_attention", 0},
    {"num_nextn_predict_layers", 0},
    {"rope_interleaved", 0},
    {"scale_qk_coeff", 1},
    {"tie_encoder_decoder", 0},
    {"train_mtp_only", 0},
    {"use_bias", 0},
    {"use_mrope", 0},
    {"use_rmsnorm", 1},
    {"use_sliding_window", 0},
};

constexpr std::pair<std::string_view, std::string_view> kCauses[] = {
    {"auto_map",
     "says that the model has code of its own, which is never run; remove it "
     "to get what transformers computes without trust_remote_code"},
    {"quantization_config",
     "says that the weights are quantized, which is not supported"},
};

bool Matches(std::string_view pattern, std::string_view key) {
  if (pattern.starts_with('*')) return key.ends_with(pattern.substr(1));
  if (!pattern.ends_with('*')) return key == pattern;
  return key.starts_with(pattern.substr(0, pattern.size() - 1));
}

bool IsHarmless(std::string_view key, JsonValue value) {
  if (value.is_object() && value.members().empty()) return true;
  for (const std::string_view pattern : absl::StrSplit(kHarmless, ' ')) {
    if (Matches(pattern, key)) return true;
  }
  return absl::c_any_of(kNeutralNumbers, [&](const auto& neutral) {
    return neutral.first == key && (value.number() == neutral.second ||
                                    value.boolean() == (neutral.second == 1));
  });
}

}  // namespace

void RefuseUnreadKeys(ConfigKeys& config) {
  for (const auto& [key, value] : config.Unread()) {
    if (IsHarmless(key, value)) continue;
    for (const auto& [known, cause] : kCauses) {
      if (known == key) config.Fail(key, cause);
    }
    config.Fail(key,
                "is not supported for this model_type, and may change the "
                "numbers; remove it if it does not");
  }
}

}  // namespace regatta::models
