#include "gateway/policy/inference/models.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fairgate::policy {
namespace {

constexpr float learning_rate = 0.125F;
// From eight bytes a token to half a byte, so that one odd prompt cannot skew it at will.
constexpr float least_correction = 0.5F;
constexpr float most_correction = 8;

float plain_estimate(const InputSize& size) {
  return static_cast<float>(size.text_bytes) / bytes_per_token;
}

// Up to 64 bytes, and then each four times the last.
std::size_t order_of(const InputSize& size) {
  const std::size_t bits = std::bit_width(static_cast<std::uint64_t>(size.text_bytes) / 64);
  return std::min<std::size_t>((bits + 1) / 2, 7);
}

// The name's entry. With no room for a new name, the shared one.
auto& entry(auto& table, std::string_view name, bool has_room) {
  auto found = table.find(name);
  if (found == table.end() && !has_room) found = table.find(name = other_name);
  return (found != table.end() ? found : table.try_emplace(std::string{name}).first)->second;
}

}  // namespace

std::int64_t Estimator::estimate(const InputSize& size) const {
  const float correction = corrections_[order_of(size)];
  return std::llround(std::ceil(plain_estimate(size) * (correction > 0 ? correction : 1))) +
         size.token_ids + size.media * tokens_per_medium;
}

void Estimator::learn(const InputSize& size, std::int64_t reported) {
  if (size.text_bytes == 0 || size.media > 0 || size.token_ids > 0 || size.partial) return;
  const float seen = std::clamp(static_cast<float>(reported) / plain_estimate(size),
                                least_correction, most_correction);
  float& correction = corrections_[order_of(size)];
  correction = correction > 0 ? std::lerp(correction, seen, learning_rate) : seen;
}

void ModelTable::Model::note_stream(Duration to_first_token, const TokenGaps& gaps) {
  first_token.observe(apf::to_seconds(to_first_token));
  std::ranges::transform(token_gaps.counts, gaps.counts, token_gaps.counts.begin(), std::plus{});
  token_gaps.sum += gaps.sum;
}

std::int64_t ModelTable::estimate(std::string_view model, std::string_view user,
                                  const InputSize& size) const {
  if (const auto known = models_.find(model); known != models_.end()) {
    const auto own = known->second.users.find(user);
    if (own != known->second.users.end()) return own->second.estimator.estimate(size);
  }
  return Estimator{}.estimate(size);
}

std::pair<ModelTable::Model&, ModelTable::User&> ModelTable::add(std::string_view model,
                                                                 std::string_view user,
                                                                 const Tokens& tokens) {
  Model& known = entry(models_, model, models_.size() < max_models);
  const std::size_t before = known.users.size();
  User& own = entry(known.users, user, users_ < max_model_users);
  users_ += known.users.size() - before;
  own.tokens.input += tokens.input;
  own.tokens.cached_input += tokens.cached_input;
  own.tokens.output += tokens.output;
  return {known, own};
}

}  // namespace fairgate::policy
