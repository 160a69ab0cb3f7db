// What the apiserver has said about credentials, and whose question it hears next.
//
// An answer only classifies: the apiserver still judges every request. So a known caller keeps its
// identity while that is asked about again, and never waits for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "apf/sha256.hpp"
#include "apf/units.hpp"
#include "gateway/policy/identity.hpp"
#include "gateway/policy/kubernetes/recent.hpp"

namespace fairgate::policy {

// The answer to a SelfSubjectReview.
struct Review {
  enum class Kind : std::uint8_t {
    known,
    rejected,   // The credential is not valid.
    forbidden,  // It is, but the impersonation is not allowed.
    unsupported,
    unanswered,
  };
  Kind kind = Kind::unanswered;
  std::shared_ptr<const Identity> identity;  // If known.
  Instant fresh_until;
  Instant usable_until;
};

// `status` is 0 if there was no reply.
[[nodiscard]] Review read_review(int status, std::string_view body, Instant now,
                                 bool impersonating = false);

// The known are kept apart from the rest, so that no flood of bad tokens can push them out.
class Reviews {
 public:
  static constexpr std::size_t max_known = 65536;

  [[nodiscard]] std::optional<Review> find(const Sha256& key, Instant now);
  void record(const Sha256& key, Review review, Instant now);

 private:
  Recent<Sha256, Review, CredentialHasher> known_{max_known};
  Recent<Sha256, Review, CredentialHasher> others_{4096};
};

// The questions that wait for the apiserver. Askers take turns, and one whose questions keep being
// turned down is heard only a few times a second.
class ReviewQueue {
 public:
  static constexpr int max_open = 32;
  static constexpr int max_open_per_asker = 8;
  static constexpr std::size_t max_waiting = 16384;
  static constexpr std::size_t max_waiting_per_asker = 2048;
  static constexpr int failure_burst = 50;
  static constexpr Duration failure_interval = std::chrono::milliseconds{50};

  struct Turn {
    Sha256 key{};
    bool heard = true;  // If so, `finish` must follow; if not, the question is dropped.
  };

  // False if the question is not taken.
  [[nodiscard]] bool join(const Sha256& key, const std::string& asker, Instant now);
  [[nodiscard]] std::optional<Turn> next(Instant now);
  void finish(const std::string& asker, Review::Kind result, Instant now);

 private:
  struct Lane {
    std::deque<Sha256> waiting;
    int open = 0;
    bool in_rota = false;
  };
  using Lanes = std::unordered_map<std::string, Lane>;

  [[nodiscard]] bool has_failed_too_often(const std::string& asker, Instant now);
  void file(Lanes::iterator lane);

  Lanes lanes_;
  std::deque<std::string> rota_;
  Recent<std::string, Instant> forgiven_at_{8192};
  std::size_t waiting_ = 0;
  int open_ = 0;
};

}  // namespace fairgate::policy
