// Who may take how many of a backend's seats now: the arithmetic of lending and borrowing.
//
// A level always has its lower seats. Each seat beyond those is drawn from one pool, whether the
// level is under its nominal or over it. A seat is drawn while a request holds it, and also while
// it is kept idle for the level: held back for a quiet flow, or recalled after a refusal.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "apf/seats.hpp"

namespace fairgate::apf {

// One level's seats. Change it only through `Pool::edit`.
struct Account {
  SeatLimits limits;
  std::int32_t shares = 0;
  std::int64_t ordinary = 0;    // Held by requests that started in their turn.
  std::int64_t on_reserve = 0;  // Held by requests that were given a held-back seat.
  std::int64_t recalled = 0;    // So many seats are not lent, even when idle.
  bool crowded = false;         // It has had several flows lately.
  std::int64_t reserve = 0;     // How many seats are held back; follows from the above.

  [[nodiscard]] std::int64_t held() const { return ordinary + on_reserve; }
  [[nodiscard]] std::int64_t in_use() const { return ordinary + std::max(reserve, on_reserve); }
  [[nodiscard]] std::int64_t idle_reserve() const { return in_use() - held(); }
  [[nodiscard]] std::int64_t under_nominal() const { return limits.nominal - in_use(); }

  // The fewest seats with which a request of that width starts: all of them, unless waiting for
  // the level's other requests cannot bring it nearer.
  [[nodiscard]] std::int64_t least_for(std::int64_t width) const {
    return ordinary > 0 ? width : std::min(width, std::max<std::int64_t>(under_nominal(), 1));
  }

  // The level with the least goes first: those that stay within their nominal, then borrowers in
  // proportion to their shares, then levels without shares.
  [[nodiscard]] std::pair<int, double> rank(std::int64_t seats) const {
    const auto used = static_cast<double>(in_use());
    if (seats <= under_nominal()) return {0, used / limits.nominal};
    if (shares > 0) return {1, (used - limits.nominal + 0.5) / shares};
    return {2, used};
  }
};

class Pool {
 public:
  // No seat is given out beyond `ceiling`, not even a level's lower ones.
  void resize(std::int64_t lendable, std::int64_t ceiling) {
    lendable_ = lendable;
    ceiling_ = ceiling;
  }

  template <class Edit>
  void edit(Account& account, Edit apply) {
    count(account, -1);
    apply(account);
    account.reserve = account.crowded ? reserve_for(account) : 0;
    count(account, 1);
  }

  // The seats that the level could take now without drawing more from the pool.
  [[nodiscard]] std::int64_t own_room(const Account& account) const {
    const std::int64_t own = std::max<std::int64_t>(account.limits.lower, account.recalled);
    return std::min(own - account.in_use(), vacant(account));
  }

  // The seats that it could take now if it were first in rank. Up to its nominal, that includes
  // the seats that others hold back beyond their own nominal.
  [[nodiscard]] std::int64_t room(const Account& account) const {
    const std::int64_t lower = account.limits.lower;
    const std::int64_t by_right = std::min<std::int64_t>(
        std::max(lower, owned(account)) + spare(owned_), account.limits.nominal);
    const std::int64_t by_loan = std::min<std::int64_t>(
        std::max(lower, booked(account)) + spare(booked_), account.limits.upper);
    return std::min(std::max(by_right, by_loan) - account.in_use(), vacant(account));
  }

  // The seats within the level's reach that no request holds, kept for somebody or not.
  [[nodiscard]] std::int64_t vacant(const Account& account) const {
    const std::int64_t held = account.held();
    const std::int64_t unused_lower = std::max<std::int64_t>(account.limits.lower - held, 0);
    return std::min({unused_lower + spare(lent_), account.limits.upper - held, ceiling_ - held_});
  }

  // Whether the level could take so many more seats if all other levels were idle.
  [[nodiscard]] bool within_reach(const Account& account, std::int64_t seats) const {
    const SeatLimits& limits = account.limits;
    return account.in_use() + seats <=
           std::min<std::int64_t>(limits.upper, limits.lower + lendable_);
  }

  // How much more the level would draw with so many more seats, all within its nominal.
  [[nodiscard]] static std::int64_t further_draw(const Account& account, std::int64_t seats) {
    const std::int64_t covered = std::max<std::int64_t>(account.limits.lower, owned(account));
    return std::max<std::int64_t>(account.in_use() + seats - covered, 0);
  }

  // How many borrowed seats must come back before the owners can draw so many.
  [[nodiscard]] std::int64_t shortfall(std::int64_t draw) const {
    return owned_ + draw - lendable_;
  }

 private:
  // One seat in twenty, or one from ten seats up, of the nominal or of what the level has grown to.
  static std::int64_t reserve_for(const Account& account) {
    const std::int64_t seats = std::max<std::int64_t>(account.limits.nominal, account.ordinary + 1);
    return seats < 10 ? 0 : std::max<std::int64_t>(seats / 20, 1);
  }

  // The seats that no other level may take, and those that no other level may borrow.
  static std::int64_t owned(const Account& account) {
    const std::int64_t within = std::min<std::int64_t>(account.in_use(), account.limits.nominal);
    return std::max({account.held(), account.recalled, within});
  }
  static std::int64_t booked(const Account& account) {
    return std::max(account.in_use(), account.recalled);
  }

  [[nodiscard]] std::int64_t spare(std::int64_t drawn) const {
    return std::max<std::int64_t>(lendable_ - drawn, 0);
  }

  void count(const Account& account, std::int64_t sign) {
    const auto drawn = [&](std::int64_t seats) {
      return sign * std::max<std::int64_t>(seats - account.limits.lower, 0);
    };
    held_ += sign * account.held();
    lent_ += drawn(account.held());
    owned_ += drawn(owned(account));
    booked_ += drawn(booked(account));
  }

  std::int64_t lendable_ = 0;
  std::int64_t ceiling_ = 0;
  std::int64_t held_ = 0;
  // What all levels draw from the pool, counting their held, their owned and their booked seats.
  std::int64_t lent_ = 0;
  std::int64_t owned_ = 0;
  std::int64_t booked_ = 0;
};

}  // namespace fairgate::apf
