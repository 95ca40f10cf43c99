#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BUDGET_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BUDGET_H_

#include <cstdint>
#include <limits>

#include "framework/base/stop.h"

namespace regatta::search {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Counts work, so that where the search stops does not depend on the machine.
// A unit is about one term of the cost model, which takes a microsecond.
class Budget {
 public:
  explicit Budget(double units) : units_(units) {}

  void Spend(double units) { spent_ += units; }
  void SpendEntries(int64_t table_entries) {
    spent_ += static_cast<double>(table_entries) / kEntriesPerUnit;
  }

  // Whether `units` more would stay within `share` of the budget.
  bool Allows(double units, double share = 1) const {
    return spent_ + units <= share * units_ && !StopRequested();
  }
  double units() const { return units_; }
  double spent() const { return spent_; }

 private:
  static constexpr double kEntriesPerUnit = 200;

  double units_;
  double spent_ = 0;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BUDGET_H_
