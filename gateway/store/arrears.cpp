#include "gateway/store/arrears.hpp"

namespace fairgate::store {

void Arrears::note_held(const CounterId& counter, double amount) {
  if (amount == 0) return;
  const auto entry = held_.try_emplace(counter).first;
  entry->second += amount;
  if (entry->second <= 0) held_.erase(entry);
}

void Arrears::add(const CounterId& counter, double held, double spent) {
  note_held(counter, held);
  const auto entry = untold_.try_emplace(counter).first;
  entry->second.held += held;
  entry->second.spent += spent;
  if (untold_.size() > max_entries && entry->second.held == 0) untold_.erase(entry);
}

void Arrears::take(std::size_t most, std::vector<Entry>& out) {
  for (; most > 0 && !untold_.empty(); --most) {
    auto node = untold_.extract(untold_.begin());
    out.push_back({std::move(node.key()), node.mapped().held, node.mapped().spent});
  }
}

void Arrears::hold_anew() {
  for (auto& [counter, change] : untold_) change.held = 0;
  for (const auto& [counter, amount] : held_) untold_[counter].held = amount;
}

}  // namespace fairgate::store
