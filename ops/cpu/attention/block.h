#ifndef REGATTA_OPS_CPU_ATTENTION_BLOCK_H_
#define REGATTA_OPS_CPU_ATTENTION_BLOCK_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/attention/buffers.h"
#include "ops/cpu/attention/problem.h"
#include "ops/cpu/attention/routines.h"
#include "ops/defs/attention.h"

// What the forward and the backward pass share: a block of queries, and its
// scores against the keys that it sees, a tile at a time.

namespace regatta::cpu::attention {

inline constexpr int64_t kMaxPanels = 16;
inline constexpr int64_t kBlockKeys = 96;

// Queries that share a key head. They are counted by row, then within the
// group.
struct BlockIndex {
  int64_t batch = 0;
  int64_t key_head = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// A panel's scores against some keys, which need not be consecutive.
struct Tile {
  int64_t panel = 0;
  const QuerySet* queries = nullptr;
  ScoreTile scores;                  // Minus infinity where hidden.
  const int64_t* indices = nullptr;  // Of the keys.
  const float* keys = nullptr;       // In rows of RowStride.
  const float* values = nullptr;
  const PanelBits* kept = nullptr;  // By dropout, if there is any.
  bool may_hide = false;
};

// One thread's.
class Block {
 public:
  Block(const Routines& routines, const ops::AttentionSizes& sizes,
        int64_t max_panels, Scratch& scratch);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  void Start(const Problem& problem, const BlockIndex& index);

  absl::Span<const Panel> panels() const {
    return absl::MakeConstSpan(panels_, num_panels_);
  }

  // The panel's scaled queries, in rows of RowStride.
  const float* QueryRows(int64_t panel) const;

  // Copies the panel's rows of a [B,S,H,N] tensor, as they are and transposed.
  void LoadPanel(int64_t panel, const Tensor& tensor, float scale, float* rows,
                 float* columns);

  // In the order of the keys. It leaves out keys that no query sees.
  void ForEachTile(absl::FunctionRef<void(const Tile&)> visit);

  // Whether the keys and values that the current tile is among are.
  bool AreKeysFinite();

  // If `skips_zeros`, a term with a factor of zero is left out, so that no NaN
  // passes a mask. That is slow.
  void Multiply(const Product& product, bool skips_zeros) const;

 private:
  void VisitPanel(int64_t panel, absl::FunctionRef<void(const Tile&)> visit);
  void LoadBias(const QuerySet& set, int64_t first, int64_t end);
  void LoadKeys();

  const Routines& routines_;
  const ops::AttentionSizes sizes_;
  const int64_t value_stride_;
  const int64_t key_stride_;

  const Problem* problem_ = nullptr;
  BlockIndex index_;
  int64_t num_panels_ = 0;
  bool shares_bias_ = false;  // TakeKeys has then left out what it hides.

  // The current keys.
  KeyList list_;
  std::array<PanelBits, kBlockKeys> seen_ = {};
  std::array<PanelBits, kBlockKeys> kept_ = {};
  bool are_loaded_ = false;
  std::optional<bool> are_finite_;

  std::array<int64_t, kBlockKeys> offsets_ = {};  // Of the rows to load.
  Query* queries_;
  Panel* panels_;
  float* query_rows_;
  float* query_columns_;
  float* keys_;
  float* values_;
  float* scores_;
  float* bias_;
  float* bias_rows_;  // Before they are transposed.
};

// Calls `work(thread, next)` on `threads` threads, which share `count` tasks.
// `next` gives the next task that none has taken, or -1.
void ShareTasks(
    int64_t threads, int64_t count,
    absl::FunctionRef<void(int64_t, absl::FunctionRef<int64_t()>)> work);

// How many threads are worth starting.
int64_t UsefulThreads(const ops::AttentionSizes& sizes);

}  // namespace regatta::cpu::attention

#endif  // REGATTA_OPS_CPU_ATTENTION_BLOCK_H_
