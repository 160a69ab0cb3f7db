// What one backend has learned about its models: how their tokenisers compare with our estimate,
// how quickly they answer, and who has used how much. Its owner calls it under one lock.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "apf/report.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::policy {

// Past these bounds, new names share the one below.
inline constexpr std::size_t max_models = 256;
inline constexpr std::size_t max_model_users = 4096;  // Over all models.
inline constexpr std::string_view other_name = "(other)";

inline constexpr std::int64_t tokens_per_medium = 1024;

inline constexpr auto first_token_buckets =
    std::to_array<double>({0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60});
inline constexpr auto token_gap_buckets =
    std::to_array<double>({0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 1, 2.5});
using TokenGaps = apf::Histogram<token_gap_buckets, std::uint32_t>;  // Of one stream.

// Estimates a prompt's tokens from its size. Short prompts are mostly template and long ones mostly
// text, so each order of size has a correction of its own.
class Estimator {
 public:
  [[nodiscard]] std::int64_t estimate(const InputSize& size) const;
  void learn(const InputSize& size, std::int64_t reported);

 private:
  std::array<float, 8> corrections_{};  // 0 until there has been a report.
};

class ModelTable {
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  template <class T>
  using ByName = std::unordered_map<std::string, T, Hash, std::equal_to<>>;

 public:
  // Each user has an estimator, since odd text from one must not get another's prompts refused.
  struct User {
    Tokens tokens;
    Estimator estimator;
  };
  struct Model {
    apf::Histogram<first_token_buckets> first_token;
    apf::Histogram<token_gap_buckets> token_gaps;
    ByName<User> users;

    void note_stream(Duration to_first_token, const TokenGaps& gaps);
  };

  [[nodiscard]] std::int64_t estimate(std::string_view model, std::string_view user,
                                      const InputSize& size) const;
  // Returns the entries, for what else is to be noted.
  std::pair<Model&, User&> add(std::string_view model, std::string_view user, const Tokens& tokens);

  [[nodiscard]] const ByName<Model>& models() const { return models_; }

 private:
  ByName<Model> models_;
  std::size_t users_ = 0;
};

}  // namespace fairgate::policy
