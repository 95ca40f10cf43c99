#ifndef REGATTA_AUTO_PARALLEL_SEARCH_CHOICE_PROBLEM_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_CHOICE_PROBLEM_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace regatta::search {

// Time and memory.
struct Score {
  double seconds = 0;
  double bytes = 0;

  // The Lagrangian, for a multiplier of memory in seconds a byte.
  double At(double multiplier) const { return seconds + multiplier * bytes; }

  Score& operator+=(const Score& other) {
    seconds += other.seconds;
    bytes += other.bytes;
    return *this;
  }
  Score operator*(double times) const {
    return {seconds * times, bytes * times};
  }
};

// For each variable, the index of one of its options.
using Choices = std::vector<int>;

// A score for each combination of some variables' options, the last variable
// varying fastest. No variable is there twice.
struct Table {
  absl::InlinedVector<int, 4> variables;
  std::vector<Score> scores;
};

// Choose an option for each variable, so that the sum of the tables is least.
struct ChoiceProblem {
  size_t EntryOf(const Table& table, const Choices& choices) const {
    size_t entry = 0;
    for (const int variable : table.variables) {
      entry = entry * sizes[variable] + choices[variable];
    }
    return entry;
  }

  Score ScoreOf(const Choices& choices) const {
    Score sum;
    for (const Table& table : tables) {
      sum += table.scores[EntryOf(table, choices)];
    }
    return sum;
  }

  int64_t Entries() const {
    int64_t entries = 0;
    for (const Table& table : tables) entries += std::ssize(table.scores);
    return entries;
  }

  std::vector<int> sizes;
  std::vector<Table> tables;
};

struct Minimum {
  Choices choices;
  bool is_exact = false;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_CHOICE_PROBLEM_H_
