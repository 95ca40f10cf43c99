#include "framework/io/pir_reader.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/base/status_macros.h"
#include "framework/io/json_document.h"
#include "framework/io/pir_ops.h"
#include "framework/io/pir_values.h"
#include "framework/pir_names.h"
#include "framework/program_limits.h"

namespace regatta {
namespace {

constexpr std::string_view kParameterTag = "p";

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The attribute called `name` in a list of them.
JsonValue FindAttribute(JsonValue list, std::string_view name) {
  for (const JsonValue item : list.items()) {
    if (item["N"].string() == name) return item["AT"];
  }
  return {};
}

// The name of a parameter or an input; nothing for any other op.
std::optional<std::string_view> OwnName(JsonValue op) {
  const std::optional<std::string_view> tag = op["#"].string();
  if (tag == kParameterTag) return op["A"].at(3).string().value_or("");
  if (tag != "1.data" && tag != "1.feed") return std::nullopt;
  return FindAttribute(op["A"], "name")["D"].string().value_or("");
}

absl::Status CheckName(std::string_view what, std::string_view name) {
  if (name.empty() || name == kEmptyVarName) {
    return Invalid(what, " is missing");
  }
  if (std::ssize(name) > kMaxNameBytes) {
    return Invalid(what, " is longer than the limit of ", kMaxNameBytes);
  }
  return absl::OkStatus();
}

absl::Status ReadAttributes(JsonValue list, OpDesc& op) {
  const std::vector<JsonValue> items = list.items();
  if (std::ssize(items) > kMaxFieldsPerOp) {
    return Invalid("it has more attributes than the limit of ",
                   kMaxFieldsPerOp);
  }
  for (const JsonValue item : items) {
    const std::optional<std::string_view> name = item["N"].string();
    if (!name) return Invalid("an attribute has no name");
    absl::StatusOr<Attribute> value = ReadPirAttribute(item["AT"]);
    if (!value.ok()) {
      return Annotate(value.status(), absl::StrCat("attribute '", *name, "'"));
    }
    op.SetAttr(*name, *std::move(value));
  }
  return absl::OkStatus();
}

class PirReader {
 public:
  absl::StatusOr<ProgramDesc> Read(JsonValue main_block, int64_t version) {
    program_.set_version(version);
    for (const JsonValue op : main_block["ops"].items()) {
      if (const auto name = OwnName(op)) own_names_.insert(*name);
    }
    REGATTA_RETURN_IF_ERROR(
        ReadBlock(main_block, "program", *program_.mutable_block(0)));
    REGATTA_RETURN_IF_ERROR(program_.Validate());
    return std::move(program_);
  }

 private:
  // The memory behind a value, which an in-place op's result shares.
  struct Storage {
    std::string var;  // Holds its newest contents.
    int32_t block;
  };
  static constexpr size_t kAbsent = 0;

  absl::Status ReadBlock(JsonValue json, std::string_view owner,
                         BlockDesc& block) {
    if (!json["ops"].is_array()) return Invalid("a block has no list of ops");
    const size_t outer_values = visible_ids_.size();
    std::vector<std::string> arguments;
    for (const JsonValue argument : json["args"].items()) {
      std::string name =
          Unique(absl::StrCat(owner, ".arg", arguments.size()), block);
      REGATTA_RETURN_IF_ERROR(Declare(argument["TT"], name, block).status());
      REGATTA_RETURN_IF_ERROR(Bind(argument["#"], NewStorage(name, block)));
      arguments.push_back(std::move(name));
    }
    block.set_arguments(std::move(arguments));
    for (const JsonValue op : json["ops"].items()) {
      REGATTA_RETURN_IF_ERROR(ReadOp(op, block));
    }
    while (visible_ids_.size() > outer_values) {
      values_.erase(visible_ids_.back());
      visible_ids_.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status ReadOp(JsonValue json, BlockDesc& block) {
    if (++op_count_ > kMaxOps) {
      return Invalid("it has more ops than the limit of ", kMaxOps);
    }
    const std::string_view tag = json["#"].string().value_or("");
    REGATTA_RETURN_IF_ERROR(CheckName("an op's type", tag));
    const std::optional<std::string_view> own_name = OwnName(json);
    if (own_name) {
      REGATTA_RETURN_IF_ERROR(
          CheckName("the name of an input or parameter", *own_name));
      if (block.index() != 0) {
        return Invalid("'", *own_name, "' is declared inside a region");
      }
    }
    if (tag == kParameterTag) {
      return Annotate(ReadParameter(json, std::string(*own_name), block),
                      absl::StrCat("parameter '", *own_name, "'"));
    }
    const std::string_view stem =
        absl::StripSuffix(tag.substr(tag.find('.') + 1), "_");
    const std::string label = absl::StrCat(stem, "_", stem_counts_[stem]++);
    OpDesc op(ExpandPirOpType(tag));
    if (absl::Status status = FillOp(json, label, block, op); !status.ok()) {
      return Annotate(status, absl::StrCat("op ", label));
    }
    block.AppendOp(std::move(op));
    return absl::OkStatus();
  }

  absl::Status FillOp(JsonValue json, const std::string& label,
                      BlockDesc& block, OpDesc& op) {
    if (!json["A"].is_array() || !json["I"].is_array() ||
        !json["O"].is_array()) {
      return Invalid("it lacks its attributes, operands or results");
    }
    REGATTA_RETURN_IF_ERROR(ReadAttributes(json["A"], op));
    PatchPirOp(program_.version(), op);

    std::vector<size_t> operands;
    std::vector<std::string> names;
    for (const JsonValue operand : json["I"].items()) {
      const std::optional<int64_t> id = operand["%"].integer();
      const auto found = id ? values_.find(*id) : values_.end();
      if (found == values_.end()) {
        return Invalid("operand ", names.size(), " is not defined before it");
      }
      operands.push_back(found->second);
      names.push_back(storage_[found->second].var);
    }
    op.SetInput(kPirOperands, std::move(names));
    REGATTA_RETURN_IF_ERROR(ReadRegions(json["regions"], label, block, op));
    return ReadResults(json, label, operands, block, op);
  }

  absl::Status ReadRegions(JsonValue regions, const std::string& label,
                           const BlockDesc& parent, OpDesc& op) {
    std::vector<BlockRef> blocks;
    for (const JsonValue region : regions.items()) {
      if (program_.num_blocks() == kMaxBlocks) {
        return Invalid("there are more blocks than the limit of ", kMaxBlocks);
      }
      if (region["blocks"].at(1).exists()) {
        return absl::UnimplementedError("a region has several blocks");
      }
      BlockDesc* block = program_.AppendBlock(parent);
      blocks.push_back({block->index()});
      if (const JsonValue json = region["blocks"].at(0); json.exists()) {
        REGATTA_RETURN_IF_ERROR(ReadBlock(json, label, *block));
      }
    }
    if (!blocks.empty()) op.SetAttr(kPirRegions, std::move(blocks));
    return absl::OkStatus();
  }

  absl::Status ReadResults(JsonValue json, const std::string& label,
                           const std::vector<size_t>& operands,
                           BlockDesc& block, OpDesc& op) {
    const std::vector<JsonValue> stop_gradients =
        FindAttribute(json["OA"], "stop_gradient")["D"].items();
    const std::optional<std::string_view> own_name = OwnName(json);
    std::vector<std::string> names;
    for (const JsonValue result : json["O"].items()) {
      const size_t position = names.size();
      const std::optional<size_t> operand = OverwrittenOperand(op, position);
      size_t storage =
          operand && *operand < operands.size() ? operands[*operand] : kAbsent;
      std::optional<bool> is_marked;
      if (position < stop_gradients.size()) {
        is_marked = stop_gradients[position]["D"].boolean() == true;
      }
      if (result["%"].integer() == 0 || result["TT"]["#"].string() == "NULL") {
        storage = kAbsent;
      } else if (storage == kAbsent ||
                 storage_[storage].block == block.index()) {
        const std::string name = own_name ? std::string(*own_name)
                                          : ResultName(label, position, block);
        REGATTA_ASSIGN_OR_RETURN(VarDesc * var,
                                 Declare(result["TT"], name, block));
        if (is_marked) var->set_stop_gradient(*is_marked);
        if (storage == kAbsent) storage = NewStorage(name, block);
        storage_[storage].var = name;
      } else if (is_marked && position == 0) {
        op.SetAttr("stop_gradient", *is_marked);
      }
      REGATTA_RETURN_IF_ERROR(Bind(result["%"], storage));
      names.push_back(storage_[storage].var);
    }
    op.SetOutput(kPirResults, std::move(names));
    return absl::OkStatus();
  }

  absl::Status ReadParameter(JsonValue json, const std::string& name,
                             BlockDesc& block) {
    const JsonValue result = json["O"];
    // Layers that share a weight may each declare it.
    if (const auto found = parameters_.find(name); found != parameters_.end()) {
      return Bind(result["%"], found->second);
    }
    REGATTA_ASSIGN_OR_RETURN(VarDesc * var, Declare(result["TT"], name, block));
    // Persistable, stop_gradient and trainable, if it was saved as trainable.
    const JsonValue flags = json["OA"];
    var->set_persistable(flags.at(0).integer() != 0);
    if (const auto flag = flags.at(1).integer()) {
      var->set_stop_gradient(*flag != 0);
    }
    if (const auto flag = flags.at(2).integer()) var->set_trainable(*flag != 0);

    OpDesc& op = *block.AppendOp(OpDesc("builtin.parameter"));
    op.SetAttr("parameter_name", name);
    // Its attributes are is_distributed, is_parameter, need_clip and its name.
    if (json["A"].at(1).integer() == 1 && json["A"].at(2).integer() == 0) {
      op.SetAttr("need_clip", false);
    }
    op.SetInput(kPirOperands, {});
    op.SetOutput(kPirResults, {name});
    return Bind(result["%"], parameters_[name] = NewStorage(name, block));
  }

  std::string ResultName(const std::string& label, size_t position,
                         const BlockDesc& block) const {
    return Unique(position == 0 ? absl::StrCat(label, ".out")
                                : absl::StrCat(label, ".out", position),
                  block);
  }

  // Labels differ, so only a user's name or another region's argument clashes.
  std::string Unique(std::string name, const BlockDesc& block) const {
    while (own_names_.contains(name) || declared_.contains(name)) {
      absl::StrAppend(&name, "_", block.index());
    }
    return name;
  }

  absl::StatusOr<VarDesc*> Declare(JsonValue type, const std::string& name,
                                   BlockDesc& block) {
    if (!declared_.insert(name).second) {
      return Invalid("two values are named '", name, "'");
    }
    if (std::ssize(declared_) > kMaxVars) {
      return Invalid("there are more values than the limit of ", kMaxVars);
    }
    REGATTA_ASSIGN_OR_RETURN(VarDesc var, ReadPirType(type, name));
    return block.SetVar(std::move(var));
  }

  size_t NewStorage(const std::string& name, const BlockDesc& block) {
    storage_.push_back({name, block.index()});
    return storage_.size() - 1;
  }

  absl::Status Bind(JsonValue json_id, size_t storage) {
    const std::optional<int64_t> id = json_id.integer();
    if (!id) return Invalid("a value has no id");
    if (*id == 0 && storage == kAbsent) return absl::OkStatus();
    if (!values_.emplace(*id, storage).second) {
      return Invalid("value ", *id, " is defined twice");
    }
    // After a loop, Paddle names a buffer by the body's last write to it.
    if (storage_[storage].block != 0) visible_ids_.push_back(*id);
    return absl::OkStatus();
  }

  ProgramDesc program_;
  int64_t op_count_ = 0;
  std::vector<Storage> storage_ = {{std::string(kEmptyVarName), kNoBlock}};
  // From the ids of the values in scope to their storage.
  absl::flat_hash_map<int64_t, size_t> values_ = {{0, kAbsent}};
  std::vector<int64_t> visible_ids_;
  absl::flat_hash_map<std::string, size_t> parameters_;
  absl::flat_hash_map<std::string_view, int64_t> stem_counts_;
  absl::flat_hash_set<std::string_view> own_names_;
  absl::flat_hash_set<std::string> declared_;
};

}  // namespace

absl::StatusOr<ProgramDesc> ParsePirProgram(std::string_view json) {
  if (std::ssize(json) > kMaxProgramBytes) {
    return Invalid("it has ", json.size(), " bytes; the limit is ",
                   kMaxProgramBytes);
  }
  REGATTA_ASSIGN_OR_RETURN(const JsonDocument document,
                           JsonDocument::Parse(json, kMaxJsonDepth));
  const JsonValue header = document.root()["base_code"];
  if (header["magic"].string() != "pir") {
    return Invalid(
        "not a Paddle program: it is JSON, but lacks the \"base_code\" that "
        "paddle.jit.save writes",
        document.root()["model_type"].exists()
            ? "; a language model's config must be named config.json"
            : "");
  }
  const int64_t version = header["version"].integer().value_or(-1);
  if (version < 0) return Invalid("it has no version");
  if (version > kNewestPirVersion) {
    return absl::UnimplementedError(
        absl::StrCat("its PIR version is ", version,
                     ", and the newest that Regatta reads is ",
                     kNewestPirVersion, " (Paddle 3.3)"));
  }
  return PirReader().Read(
      document.root()["program"]["regions"].at(0)["blocks"].at(0), version);
}

}  // namespace regatta
