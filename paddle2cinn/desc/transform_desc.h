#ifndef REGATTA_PADDLE2CINN_DESC_TRANSFORM_DESC_H_
#define REGATTA_PADDLE2CINN_DESC_TRANSFORM_DESC_H_

// Between the framework's descs and the plain ones. Each function replaces what
// `to` held, or fails and leaves it alone. A type with no counterpart is
// Unimplemented. Only the framework keeps a file's unknown fields.

#include "absl/status/status.h"
#include "framework/program_desc.h"
#include "paddle2cinn/desc/desc.h"

namespace regatta {

absl::Status TransformVarDescToCinn(const VarDesc& from, cinn::VarDesc& to);
// A block finds its vars by name, so add the result with BlockDesc::SetVar.
absl::Status TransformVarDescFromCinn(const cinn::VarDesc& from, VarDesc& to);

absl::Status TransformOpDescToCinn(const OpDesc& from, cinn::OpDesc& to);
absl::Status TransformOpDescFromCinn(const cinn::OpDesc& from, OpDesc& to);

absl::Status TransformBlockDescToCinn(const BlockDesc& from,
                                      cinn::BlockDesc& to);
absl::Status TransformBlockDescFromCinn(const cinn::BlockDesc& from,
                                        BlockDesc& to);

absl::Status TransformProgramDescToCinn(const ProgramDesc& from,
                                        cinn::ProgramDesc& to);
// `from` needs at least one block.
absl::Status TransformProgramDescFromCinn(const cinn::ProgramDesc& from,
                                          ProgramDesc& to);

}  // namespace regatta

#endif  // REGATTA_PADDLE2CINN_DESC_TRANSFORM_DESC_H_
