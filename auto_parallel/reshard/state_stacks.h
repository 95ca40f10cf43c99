#ifndef REGATTA_AUTO_PARALLEL_RESHARD_STATE_STACKS_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_STATE_STACKS_H_

#include <bit>
#include <cstdint>

#include "auto_parallel/reshard/state_graph.h"

namespace regatta::reshard {

constexpr uint32_t Bit(int index) { return uint32_t{1} << index; }

// A state, unpacked so that atoms can be pushed and popped.
class StateGraph::Stacks {
 public:
  explicit Stacks(State packed) : state(packed) {
    for (int atom = 0; packed != 0; ++atom, packed >>= 8) {
      const uint64_t place = packed & 0xff;
      if (place == 0) continue;
      used |= Bit(atom);
      if (place == kPartial) {
        partial |= Bit(atom);
        continue;
      }
      const auto slot = static_cast<int>((place - 1) / kMaxAtoms);
      atoms[slot][(place - 1) % kMaxAtoms] = atom;
      ++depth[slot];
      split |= Bit(slot);
    }
  }

  void Push(int slot, int atom) {
    state |= static_cast<State>(1 + slot * kMaxAtoms + depth[slot])
             << (8 * atom);
    atoms[slot][depth[slot]++] = atom;
    used |= Bit(atom);
    split |= Bit(slot);
  }

  int Pop(int slot) {
    const int atom = atoms[slot][--depth[slot]];
    state &= ~(uint64_t{0xff} << (8 * atom));
    used &= ~Bit(atom);
    if (depth[slot] == 0) split &= ~Bit(slot);
    return atom;
  }

  Stack Of(int slot) const { return {atoms[slot], depth[slot]}; }

  // Makes unused atoms partial, and partial atoms unused.
  void TogglePartial(Mask toggled) {
    used ^= toggled;
    partial ^= toggled;
    for (; toggled != 0; toggled &= toggled - 1) {
      state ^= kPartial << (8 * std::countr_zero(toggled));
    }
  }

  State state;
  Mask used = 0;
  Mask partial = 0;
  Mask split = 0;  // The slots that hold an atom.
  uint8_t depth[kMaxSlots] = {};
  uint8_t atoms[kMaxSlots][kMaxAtoms] = {};

 private:
  // An atom's byte: 0 if unused, this if partial, or else its slot and depth.
  static constexpr State kPartial = 255;
};

}  // namespace regatta::reshard

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_STATE_STACKS_H_
