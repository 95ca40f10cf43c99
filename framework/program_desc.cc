#include "framework/program_desc.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/program_limits.h"

namespace regatta {
namespace {

absl::Status CheckIndices(const BlockDesc& block, int32_t position,
                          int32_t num_blocks) {
  if (block.index() != position) {
    return absl::InvalidArgumentError(
        absl::StrCat("it gives its index as ", block.index()));
  }
  const int32_t parent = block.parent_index();
  if (parent == position) {
    return absl::InvalidArgumentError("it is its own parent");
  }
  if (parent < kNoBlock || parent > position) {
    return absl::InvalidArgumentError(
        absl::StrCat("its parent, ", parent, ", is not an earlier block"));
  }
  const int32_t forward = block.forward_block_index();
  if (forward < kNoBlock || forward >= num_blocks) {
    return absl::InvalidArgumentError(
        absl::StrCat("its forward block, ", forward, ", does not exist"));
  }
  return absl::OkStatus();
}

// Gives the blocks that `block`'s ops own a depth, which is 0 until then.
absl::Status ClaimSubBlocks(const BlockDesc& block, std::vector<int>& depths) {
  for (const OpDesc& op : block.ops()) {
    for (const int32_t child : op.SubBlocks()) {
      std::string_view fault;
      if (std::cmp_greater_equal(child, depths.size()) || child < 0) {
        fault = "does not exist";
      } else if (child <= block.index()) {
        fault = "is not a later block";
      } else if (depths[child] != 0) {
        fault = "belongs to another op";
      } else {
        depths[child] = depths[block.index()] + 1;
        continue;
      }
      return absl::InvalidArgumentError(absl::StrCat(
          "op ", op.type(), " runs block ", child, ", which ", fault));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckBlock(const BlockDesc& block, int32_t position,
                        std::vector<int>& depths) {
  REGATTA_RETURN_IF_ERROR(
      CheckIndices(block, position, static_cast<int32_t>(depths.size())));
  if (block.parent_index() != kNoBlock) {
    depths[position] =
        std::max(depths[position], depths[block.parent_index()] + 1);
  }
  if (depths[position] > kMaxBlockDepth) {
    return absl::InvalidArgumentError(absl::StrCat(
        "blocks are nested deeper than the limit of ", kMaxBlockDepth));
  }
  return ClaimSubBlocks(block, depths);
}

}  // namespace

ProgramDesc::ProgramDesc() { AddBlock(); }

ProgramDesc::ProgramDesc(const ProgramDesc& other)
    : version_(other.version_), other_fields_(other.other_fields_) {
  for (const auto& block : other.blocks_) *AddBlock() = *block;
}

ProgramDesc& ProgramDesc::operator=(const ProgramDesc& other) {
  if (this != &other) *this = ProgramDesc(other);
  return *this;
}

ProgramDesc::ProgramDesc(ProgramDesc&& other) noexcept {
  *this = std::move(other);
}

ProgramDesc& ProgramDesc::operator=(ProgramDesc&& other) noexcept {
  if (this == &other) return *this;
  version_ = other.version_;
  blocks_ = std::move(other.blocks_);
  other_fields_ = std::move(other.other_fields_);
  for (const auto& block : blocks_) block->program_ = this;
  return *this;
}

ProgramDesc::~ProgramDesc() = default;

BlockDesc* ProgramDesc::AddBlock() {
  auto block = std::make_unique<BlockDesc>();
  block->program_ = this;
  block->set_index(num_blocks());
  return blocks_.emplace_back(std::move(block)).get();
}

BlockDesc* ProgramDesc::AppendBlock(const BlockDesc& parent) {
  BlockDesc* block = AddBlock();
  block->set_parent_index(parent.index());
  return block;
}

int64_t ProgramDesc::CountOps() const {
  int64_t count = 0;
  for (const auto& block : blocks_) count += std::ssize(block->ops());
  return count;
}

absl::Status ProgramDesc::Validate() const {
  if (num_blocks() > kMaxBlocks || CountOps() > kMaxOps) {
    return absl::InvalidArgumentError(
        absl::StrCat("the program is past the limit of ", kMaxBlocks,
                     " blocks or ", kMaxOps, " ops"));
  }
  std::vector<int> depths(blocks_.size(), 0);
  for (int32_t i = 0; i < num_blocks(); ++i) {
    REGATTA_RETURN_IF_ERROR(
        Annotate(CheckBlock(block(i), i, depths), absl::StrCat("block ", i)));
  }
  return absl::OkStatus();
}

}  // namespace regatta
