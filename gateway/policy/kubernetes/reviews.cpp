#include "gateway/policy/kubernetes/reviews.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using Kind = Review::Kind;

constexpr Duration known_fresh = 10s;  // As long as the apiserver's own cache of tokens.
constexpr Duration known_usable = 1h;
constexpr Duration refusal_kept = 5s;
constexpr Duration outage_kept = 1s;  // For those who waited to read.

std::shared_ptr<const Identity> read_user(std::string_view body) {
  try {
    const auto user = nlohmann::json::parse(body).at("status").at("userInfo");
    return std::make_shared<Identity>(
        with_implied_group({user.at("username").get<std::string>(), user.value("uid", ""),
                            user.value("groups", std::vector<std::string>{})}));
  } catch (const nlohmann::json::exception&) {
    return nullptr;
  }
}

Kind kind_of_failure(int status, bool impersonating) {
  if (status == 401) return Kind::rejected;
  if (status == 403 && impersonating) return Kind::forbidden;
  return status == 0 || status == 429 || status >= 500 ? Kind::unanswered : Kind::unsupported;
}

}  // namespace

Review read_review(int status, std::string_view body, Instant now, bool impersonating) {
  if (auto identity = status / 100 == 2 ? read_user(body) : nullptr) {
    return {Kind::known, std::move(identity), now + known_fresh, now + known_usable};
  }
  const Kind kind = kind_of_failure(status, impersonating);
  const Instant until = now + (kind == Kind::unanswered ? outage_kept : refusal_kept);
  return {kind, nullptr, until, until};
}

std::optional<Review> Reviews::find(const Sha256& key, Instant now) {
  const Review* found = known_.find(key);
  if (found == nullptr) found = others_.find(key);
  if (found == nullptr || now >= found->usable_until) return std::nullopt;
  return *found;
}

void Reviews::record(const Sha256& key, Review review, Instant now) {
  Review* known = known_.find(key);
  if (review.kind == Kind::unanswered && known != nullptr && now < known->usable_until) {
    known->fresh_until = review.fresh_until;
    return;
  }
  known_.erase(key);
  others_.erase(key);
  auto& table = review.kind == Kind::known ? known_ : others_;
  table.put(key, std::move(review));
}

bool ReviewQueue::join(const Sha256& key, const std::string& asker, Instant now) {
  if (waiting_ >= max_waiting || has_failed_too_often(asker, now)) return false;
  const auto lane = lanes_.try_emplace(asker).first;
  if (lane->second.waiting.size() >= max_waiting_per_asker) return false;
  lane->second.waiting.push_back(key);
  ++waiting_;
  file(lane);
  return true;
}

std::optional<ReviewQueue::Turn> ReviewQueue::next(Instant now) {
  if (open_ >= max_open || rota_.empty()) return std::nullopt;
  const auto found = lanes_.find(rota_.front());
  rota_.pop_front();
  auto& [asker, lane] = *found;
  const Turn turn{lane.waiting.front(), !has_failed_too_often(asker, now)};
  lane.waiting.pop_front();
  lane.in_rota = false;
  --waiting_;
  if (turn.heard) {
    ++lane.open;
    ++open_;
  }
  file(found);
  return turn;
}

void ReviewQueue::finish(const std::string& asker, Review::Kind result, Instant now) {
  if (result == Kind::rejected || result == Kind::forbidden) {
    const Instant* owed = forgiven_at_.find(asker);
    forgiven_at_.put(asker, std::max(now, owed != nullptr ? *owed : now) + failure_interval);
  }
  const auto lane = lanes_.find(asker);
  --lane->second.open;
  --open_;
  file(lane);
}

bool ReviewQueue::has_failed_too_often(const std::string& asker, Instant now) {
  const Instant* owed = forgiven_at_.find(asker);
  return owed != nullptr && *owed >= now + failure_burst * failure_interval;
}

// Puts a lane in the rota if it may be heard, and forgets it if it is empty.
void ReviewQueue::file(Lanes::iterator lane) {
  auto& [waiting, open, in_rota] = lane->second;
  if (waiting.empty()) {
    if (open == 0) lanes_.erase(lane);
  } else if (open < max_open_per_asker && !std::exchange(in_rota, true)) {
    rota_.push_back(lane->first);
  }
}

}  // namespace fairgate::policy
