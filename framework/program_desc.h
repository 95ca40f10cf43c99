#ifndef REGATTA_FRAMEWORK_PROGRAM_DESC_H_
#define REGATTA_FRAMEWORK_PROGRAM_DESC_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "framework/block_desc.h"

namespace regatta {

// A Paddle program. Block 0 runs, and control-flow ops run the others.
class ProgramDesc {
 public:
  ProgramDesc();  // Has one empty block.
  ProgramDesc(const ProgramDesc& other);
  ProgramDesc& operator=(const ProgramDesc& other);
  // Moving keeps pointers to blocks, ops and vars valid.
  ProgramDesc(ProgramDesc&& other) noexcept;
  ProgramDesc& operator=(ProgramDesc&& other) noexcept;
  ~ProgramDesc();

  int64_t version() const { return version_; }
  void set_version(int64_t version) { version_ = version; }

  int32_t num_blocks() const { return static_cast<int32_t>(blocks_.size()); }
  // `index` must be in [0, num_blocks()).
  const BlockDesc& block(int32_t index) const { return *blocks_[index]; }
  BlockDesc* mutable_block(int32_t index) { return blocks_[index].get(); }
  BlockDesc* AppendBlock(const BlockDesc& parent);

  // The number of ops in all blocks.
  int64_t CountOps() const;

  // Checks that the blocks form a tree within program_limits.h: each has
  // its own index and follows its parent, and a block that an op names exists,
  // follows the op's block and belongs to no other op. Every reader calls this.
  absl::Status Validate() const;

  // What else the file said, in wire format, for writing it back.
  const std::string& other_fields() const { return other_fields_; }
  void set_other_fields(std::string bytes) { other_fields_ = std::move(bytes); }

 private:
  BlockDesc* AddBlock();

  int64_t version_ = 0;
  std::vector<std::unique_ptr<BlockDesc>> blocks_;
  std::string other_fields_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_PROGRAM_DESC_H_
