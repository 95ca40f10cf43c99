#include "framework/op_registry.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

// `sum` lowers to core ops, so it needs no kernel here.
OpInfo SumOp() {
  return {
      .schema = {.type = "sum",
                 .comment = "Adds tensors of one shape.",
                 .inputs = {{.name = "X", .duplicable = true}},
                 .outputs = {{.name = "Out"}}},
      .infer_var_type =
          [](const OpDesc&, absl::Span<const VarType> inputs) {
            // Sparse rows and tensor arrays only add up to their own kind.
            const bool alike =
                std::ranges::count(inputs, inputs[0]) == std::ssize(inputs);
            return alike ? inputs[0] : VarType::kLodTensor;
          },
  };
}

struct Registry {
  std::mutex mutex;
  std::map<std::string, OpInfo, std::less<>> ops = {{"sum", SumOp()}};
};

Registry& GlobalRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

template <typename Field>
absl::Status CheckNamesDiffer(const std::vector<Field>& fields) {
  std::set<std::string_view> names;
  for (const Field& field : fields) {
    if (!names.insert(field.name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("it declares '", field.name, "' twice"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSchema(const OpSchema& schema) {
  if (schema.type.empty()) {
    return absl::InvalidArgumentError("its type is empty");
  }
  REGATTA_RETURN_IF_ERROR(CheckNamesDiffer(schema.inputs));
  REGATTA_RETURN_IF_ERROR(CheckNamesDiffer(schema.outputs));
  REGATTA_RETURN_IF_ERROR(CheckNamesDiffer(schema.attrs));
  // The defaults must pass their own checks.
  OpSchema defaults{.type = schema.type, .attrs = schema.attrs};
  std::erase_if(defaults.attrs,
                [](const AttrSchema& attr) { return !attr.default_value; });
  return defaults.Apply(OpDesc()).status();
}

absl::StatusOr<VarType> OutputVarType(const OpDesc& op,
                                      const BlockDesc& block) {
  const OpInfo* info = FindOp(op.type());
  if (info == nullptr || !info->infer_var_type) return VarType::kLodTensor;
  REGATTA_ASSIGN_OR_RETURN(const OpDesc complete, info->schema.Apply(op));
  std::vector<VarType> inputs;
  for (const std::string& name : complete.InputArgumentNames()) {
    const VarDesc* var = block.FindVarRecursive(name);
    if (var == nullptr) {
      return absl::NotFoundError(absl::StrCat("op ", op.type(), ": input '",
                                              name, "' is not declared"));
    }
    inputs.push_back(var->type());
  }
  return info->infer_var_type(complete, inputs);
}

}  // namespace

absl::Status RegisterOp(OpInfo info) {
  const std::string type = info.schema.type;
  const std::string context = absl::StrCat("cannot register op '", type, "'");
  REGATTA_RETURN_IF_ERROR(Annotate(CheckSchema(info.schema), context));
  Registry& registry = GlobalRegistry();
  const std::scoped_lock lock(registry.mutex);
  if (!registry.ops.insert({type, std::move(info)}).second) {
    return absl::AlreadyExistsError(context + ": it is already registered");
  }
  return absl::OkStatus();
}

const OpInfo* FindOp(std::string_view type) {
  Registry& registry = GlobalRegistry();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.ops.find(type);
  return found == registry.ops.end() ? nullptr : &found->second;
}

absl::Status RunOp(const OpDesc& op, Scope& scope, Place place) {
  const std::string context = absl::StrCat("op ", op.type());
  const OpInfo* info = FindOp(op.type());
  if (info == nullptr) {
    return absl::NotFoundError(context + " is not registered");
  }
  const auto kernel = info->kernels.find(place.type);
  if (kernel == info->kernels.end() || !kernel->second) {
    return absl::UnimplementedError(
        absl::StrCat(context, " has no kernel for ", place.ToString()));
  }
  REGATTA_ASSIGN_OR_RETURN(const OpDesc complete, info->schema.Apply(op));
  return Annotate(kernel->second(KernelContext(complete, scope, place)),
                  context);
}

absl::Status InferVarType(const OpDesc& op, BlockDesc& block) {
  REGATTA_ASSIGN_OR_RETURN(const VarType type, OutputVarType(op, block));
  for (const std::string& name : op.OutputArgumentNames()) {
    if (name == kEmptyVarName) continue;
    VarDesc* var = block.FindMutableVarRecursive(name);
    (var == nullptr ? block.Var(name) : var)->set_type(type);
  }
  return absl::OkStatus();
}

bool internal::RegisterOpAtStartup(OpInfo info) {
  ABSL_CHECK_OK(RegisterOp(std::move(info)));
  return true;
}

}  // namespace regatta
