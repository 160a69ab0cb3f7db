#include "gateway/admission/buffer_budget.hpp"

#include <algorithm>
#include <utility>

namespace fairgate::admission {
namespace {

constexpr std::size_t uncounted_bytes = std::size_t{32} * 1024;
constexpr std::size_t step_bytes = std::size_t{64} * 1024;  // Keeps the lock off small changes.
constexpr std::uint32_t request_bytes = 64 * 1024;          // With the largest head.

thread_local std::size_t allowance_left = std::size_t{16} * 1024 * 1024;

std::size_t counted(std::size_t bytes) {
  return bytes <= uncounted_bytes ? 0 : (bytes + step_bytes - 1) / step_bytes * step_bytes;
}

}  // namespace

BufferBudget::Claim::Claim(BufferBudget& budget, net::Loop& loop, net::Callback evicted)
    : budget_{budget}, loop_{loop}, evicted_{evicted} {}

BufferBudget::Claim::~Claim() {
  stop_awaiting();
  if (!empty()) static_cast<void>(budget_.resize(*share_, 0, Need::optional));
}

bool BufferBudget::Claim::resize(std::size_t bytes, const apf::Request& request, Need need) {
  const std::size_t wanted = counted(bytes + surcharge_);
  if (wanted == granted_) return true;
  if (!share_) {
    share_ = std::make_unique<Share>(loop_, evicted_);
    share_->mailbox.open();
    apf::append_value({apf::Dimension::Kind::user}, request, share_->caller);
  }
  if (!budget_.resize(*share_, wanted, need)) return false;
  granted_ = wanted;
  return true;
}

bool BufferBudget::Claim::await_body(std::size_t room) {
  const std::size_t wanted = request_bytes + std::max(room, 2 * uncounted_bytes);
  if (wanted > allowance_left) {
    surcharge_ = request_bytes;
    return false;
  }
  allowance_left -= allowed_ = static_cast<std::uint32_t>(wanted);
  return true;
}

void BufferBudget::Claim::stop_awaiting() {
  allowance_left += std::exchange(allowed_, 0);
  surcharge_ = 0;
}

void BufferBudget::set_limit(std::size_t bytes) {
  const std::lock_guard lock{lock_};
  limit_ = bytes;
}

std::size_t BufferBudget::held() const {
  const std::lock_guard lock{lock_};
  return held_;
}

bool BufferBudget::resize(Share& share, std::size_t bytes, Claim::Need need) {
  const std::lock_guard lock{lock_};
  if (share.evicted) return bytes == 0;
  while (bytes > share.bytes && held_ + bytes - share.bytes > limit_) {
    if (need == Claim::Need::optional || !evict_for(share.caller, bytes - share.bytes))
      return false;
  }
  record(share, bytes);
  return true;
}

// Takes the newest share of the caller who holds most, unless that would be `caller`.
bool BufferBudget::evict_for(const std::string& caller, std::size_t growth) {
  const auto own = accounts_.find(caller);
  const std::size_t own_bytes = growth + (own != accounts_.end() ? own->second.bytes : 0);
  const auto largest =
      std::ranges::max_element(accounts_, {}, [](const auto& entry) { return entry.second.bytes; });
  if (largest == accounts_.end() || largest->second.bytes <= own_bytes) return false;

  Share& victim = largest->second.shares.back();
  record(victim, 0);
  victim.evicted = true;
  victim.mailbox.address().send();
  return true;
}

void BufferBudget::record(Share& share, std::size_t bytes) {
  Account& account = accounts_[share.caller];
  if (!share.is_linked()) account.shares.push_back(share);
  account.bytes += bytes - share.bytes;
  held_ += bytes - share.bytes;
  share.bytes = bytes;
  if (bytes == 0) share.unlink();
  if (account.bytes == 0) accounts_.erase(share.caller);
}

}  // namespace fairgate::admission
