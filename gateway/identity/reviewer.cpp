#include "gateway/identity/reviewer.hpp"

#include <algorithm>
#include <mutex>

#include "gateway/identity/credentials.hpp"
#include "gateway/log.hpp"
#include "gateway/policy/kubernetes/reviews.hpp"
#include "gateway/upstream/fetch.hpp"

namespace fairgate::identity {
namespace {

using namespace std::chrono_literals;
using policy::Reason;
using policy::Review;
using Kind = Review::Kind;

constexpr Duration longest_wait = 10s;
constexpr Duration review_timeout = 5s;
constexpr Duration stale_recheck = 100ms;
constexpr Duration complaint_interval = 1min;
constexpr int max_attempts = 3;
constexpr std::size_t max_waiters = 65536;  // For one answer.

// What is put to the apiserver.
struct Question {
  std::string asker;  // Whose turn it takes; empty for those that nobody waits for.
  Fields fields;
  upstream::Channel channel = upstream::Channel::pass_through;
  bool impersonates = false;
};

struct Answer {
  enum class State : std::uint8_t { given, pending, crowded_out };
  State state = State::given;
  Kind kind = Kind::unanswered;
  std::shared_ptr<const policy::Identity> identity;
};

// The line break keeps it apart from the hash of any token.
Sha256 key_of(const Fields& fields, std::string text = {}) {
  for (const auto& [name, value] : fields) text.append(name).append(":").append(value) += '\n';
  return sha256(text);
}

// It changes when a server joins, and when the gateway's TLS settings or certificate change.
std::uint64_t newest_endpoint(const upstream::Fleet& fleet) {
  std::uint64_t newest = 0;
  for (const auto& contact : fleet.contacts()) newest = std::max(newest, contact.endpoint.id);
  return newest;
}

Question question_about(const Caller& caller) {
  Question question{std::string{caller.address_text}};
  if (caller.proof == Proof::certificate) {
    question.channel = upstream::Channel::front_proxy;
    state_identity(*caller.identity, [&](auto name, const auto& value) {
      question.fields.emplace_back(name, value);
    });
  } else {
    question.fields.emplace_back("Authorization", "Bearer " + std::string{caller.token});
  }
  return question;
}

upstream::FetchRequest request_for(const Question& question) {
  upstream::FetchRequest request{
      .method = "POST",
      .target = "/apis/authentication.k8s.io/v1/selfsubjectreviews",
      .fields = question.fields,
      .body = R"({"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"})",
      .timeout = review_timeout};
  request.fields.insert(request.fields.end(), {{"Content-Type", "application/json"},
                                               {"Accept", "application/json"},
                                               {"User-Agent", "fairgate"}});
  return request;
}

// The same user, in no group beyond those proved.
bool is_within(const policy::Identity& seen, const policy::Identity& proved) {
  return seen.user == proved.user && std::ranges::all_of(seen.groups, [&](const auto& group) {
           return std::ranges::count(proved.groups, group) > 0;
         });
}

Finding refuse(Reason reason, const char* message, std::optional<Duration> retry_after = {}) {
  return {.refusal = policy::Refusal{reason, message, retry_after}};
}

Finding finding_without(const Answer& answer) {
  if (answer.state == Answer::State::pending) return {.pending = true};
  return refuse(Reason::unavailable,
                "Too many credentials are waiting to be checked, or too many from your address "
                "were not valid. Try again in 1 s.",
                1s);
}

}  // namespace

Wait::Wait(net::Loop& loop, net::Callback callback)
    : mailbox_{loop, callback}, timer_{loop, callback}, deadline_{loop.now() + longest_wait} {
  mailbox_.open();
  timer_.expire_at(deadline_);
}

void Wait::stop() {
  mailbox_.close();
  timer_.cancel();
}

class Reviewer::Desk {
 public:
  Desk(std::weak_ptr<upstream::Fleet> fleet, std::size_t workers)
      : fleet_{std::move(fleet)}, met_(workers) {}

  Finding confirm_token(const Asker& asker, Caller& caller) {
    Answer answer = ask(asker, caller.token_hash, [&] { return question_about(caller); });
    if (answer.state != Answer::State::given) return finding_without(answer);
    if (answer.kind == Kind::rejected) {
      return refuse(Reason::unauthorized, "Unauthorized: the apiserver does not accept the token");
    }
    if (answer.kind == Kind::known) {
      caller.proved = std::move(answer.identity);
      caller.identity = caller.proved.get();
      caller.proof = Proof::token;
    }
    return {};
  }

  // An apiserver that took the front-proxy certificate for a user's would run the request as that
  // user, so it is asked whom it sees, and asked again when either end is new.
  Finding confirm_certificate(const Asker& asker, const Caller& caller) {
    if (!is_expressible(*caller.identity)) {
      return refuse(Reason::unauthorized,
                    "The certificate's names cannot be passed on. Use one whose names are not "
                    "empty and have no control characters or outer spaces.");
    }
    Question question = question_about(caller);
    const Sha256 key = key_of(question.fields, std::to_string(newest_endpoint(*fleet_.lock())));
    const Answer answer = ask(asker, key, [&] { return std::move(question); });
    if (answer.state != Answer::State::given) return finding_without(answer);
    if (answer.kind == Kind::unanswered) {
      return refuse(Reason::unavailable,
                    "The apiserver did not say whom it takes you for. Try again in 1 s.", 1s);
    }
    if (answer.kind == Kind::unsupported) {
      return refuse(Reason::bad_gateway,
                    "The apiserver does not say whom it takes you for. Callers with certificates "
                    "need Kubernetes 1.28 or later and the right to create selfsubjectreviews, "
                    "which the ClusterRole system:basic-user gives.");
    }
    if (answer.kind != Kind::known || !is_within(*answer.identity, *caller.identity)) {
      return refuse(Reason::bad_gateway,
                    "The apiserver does not take the gateway for a front proxy. Give the Backend a "
                    "frontProxy certificate that its --requestheader-client-ca-file and "
                    "--requestheader-allowed-names accept.");
    }
    return {};
  }

  Finding confirm_impersonation(const Asker& asker, const Fields& claim, Caller& caller) {
    Question question = question_about(caller);
    question.impersonates = true;
    question.asker = "user " + caller.identity->user;
    question.fields.insert(question.fields.end(), claim.begin(), claim.end());
    Answer answer = ask(asker, key_of(question.fields), [&] { return std::move(question); });
    if (answer.state != Answer::State::given) return finding_without(answer);
    caller.acts_as = std::move(answer.identity);
    if (caller.acts_as) caller.identity = caller.acts_as.get();
    return {};
  }

 private:
  struct Acquaintance {
    std::shared_ptr<const policy::Identity> identity;  // The worker's own copy.
    Instant until;
  };
  struct alignas(64) Met {
    policy::Recent<Sha256, Acquaintance, policy::CredentialHasher> table{8192};
  };
  struct Inquiry {
    Question question;
    std::vector<net::Mailbox::Address> waiters;
  };
  // One question on its way to the apiserver and back, on one worker.
  struct Errand {
    Sha256 key;
    Question question;
    upstream::Pool& pool;
    config::Timeouts timeouts;
    std::shared_ptr<upstream::Fleet> fleet;
    std::optional<upstream::Fleet::Lease> lease;
    int attempts = 0;
  };

  Answer ask(const Asker& asker, const Sha256& key, auto&& make_question) {
    const Instant now = asker.pool.loop().now();
    auto& met = met_[asker.worker].table;
    if (const Acquaintance* found = met.find(key); found != nullptr && now < found->until) {
      return {.kind = Kind::known, .identity = found->identity};
    }
    std::unique_lock lock{lock_};
    const std::optional<Review> review = reviews_.find(key, now);
    Answer answer;
    if (!review) {
      answer.state = wait_for(key, make_question(), asker.wait, now);
    } else if (now >= review->fresh_until) {
      Question again = make_question();
      again.asker.clear();
      enqueue(key, std::move(again), now);
    }
    lock.unlock();
    send_questions(asker.pool, asker.timeouts);

    if (review) answer.kind = review->kind;
    if (review && review->identity) {
      answer.identity = std::make_shared<policy::Identity>(*review->identity);
      met.put(key, {answer.identity, std::max(review->fresh_until, now + stale_recheck)});
    }
    return answer;
  }

  // These two are called under the lock.
  Answer::State wait_for(const Sha256& key, Question question, const Wait* wait, Instant now) {
    if (wait == nullptr) return Answer::State::pending;
    Inquiry* inquiry = now < wait->deadline_ ? enqueue(key, std::move(question), now) : nullptr;
    if (inquiry == nullptr || inquiry->waiters.size() >= max_waiters) {
      return Answer::State::crowded_out;
    }
    inquiry->waiters.push_back(wait->mailbox_.address());
    return Answer::State::pending;
  }

  Inquiry* enqueue(const Sha256& key, Question question, Instant now) {
    if (const auto found = inquiries_.find(key); found != inquiries_.end()) return &found->second;
    if (!queue_.join(key, question.asker, now)) return nullptr;
    return &(inquiries_[key] = {std::move(question)});
  }

  void send_questions(upstream::Pool& pool, const config::Timeouts& timeouts) {
    std::unique_lock lock{lock_};
    while (const auto turn = queue_.next(pool.loop().now())) {
      if (!turn->heard) {
        close(turn->key, lock);
      } else {
        const std::shared_ptr<Errand> errand{new Errand{
            turn->key, inquiries_.at(turn->key).question, pool, timeouts, fleet_.lock()}};
        lock.unlock();
        send(errand);
      }
      lock.lock();
    }
  }

  void send(const std::shared_ptr<Errand>& errand) {
    net::Loop& loop = errand->pool.loop();
    errand->lease.emplace(*errand->fleet, upstream::Wish{errand->question.channel}, false);
    if (!*errand->lease) {
      return loop.post([this, errand] { receive(errand, {.failure = "it has no address"}); });
    }
    upstream::fetch(errand->pool, errand->lease->endpoint(), errand->timeouts,
                    request_for(errand->question),
                    [this, errand](const upstream::Fetched& reply) { receive(errand, reply); });
  }

  void receive(const std::shared_ptr<Errand>& errand, const upstream::Fetched& reply) {
    if (!reply.head && ++errand->attempts < max_attempts) return send(errand);
    errand->lease.reset();
    const Instant now = errand->pool.loop().now();
    const Review review = policy::read_review(reply.head ? reply.head->status : 0, reply.body, now,
                                              errand->question.impersonates);

    std::unique_lock lock{lock_};
    if (review.kind == Kind::unanswered || review.kind == Kind::unsupported) complain(reply, now);
    reviews_.record(errand->key, review, now);
    queue_.finish(errand->question.asker, review.kind, now);
    close(errand->key, lock);
    send_questions(errand->pool, errand->timeouts);
  }

  // Ends an inquiry, releases the lock and wakes those who waited.
  void close(const Sha256& key, std::unique_lock<std::mutex>& lock) {
    const auto waiters = std::move(inquiries_.at(key).waiters);
    inquiries_.erase(key);
    lock.unlock();
    for (const net::Mailbox::Address& waiter : waiters) waiter.send();
  }

  void complain(const upstream::Fetched& reply, Instant now) {
    if (now < quiet_until_) return;
    quiet_until_ = now + complaint_interval;
    log::warning(
        "a SelfSubjectReview named no user ({}), so new tokens are classified as anonymous",
        reply.head ? fmt::format("status {}", reply.head->status) : reply.failure);
  }

  std::weak_ptr<upstream::Fleet> fleet_;
  std::vector<Met> met_;  // By worker.

  std::mutex lock_;
  policy::Reviews reviews_;
  policy::ReviewQueue queue_;
  boost::unordered_flat_map<Sha256, Inquiry, policy::CredentialHasher> inquiries_;
  Instant quiet_until_;
};

Reviewer::Reviewer(std::weak_ptr<upstream::Fleet> fleet, std::size_t workers)
    : desk_{std::make_unique<Desk>(std::move(fleet), workers)} {}

Reviewer::~Reviewer() = default;

Finding Reviewer::confirm(const Asker& asker, http::Head& request, Caller& caller) {
  if (caller.proof == Proof::none && caller.token.empty()) {
    caller.token = websocket_token(request);
    if (!caller.token.empty()) caller.token_hash = sha256(caller.token);
  }
  const bool certified = caller.proof == Proof::certificate;
  if (!certified && caller.token.empty()) return {};

  Finding finding;
  if (certified) finding = desk_->confirm_certificate(asker, caller);
  if (caller.proof == Proof::none) finding = desk_->confirm_token(asker, caller);
  if (finding.pending || finding.refusal || caller.proof == Proof::none) return finding;
  const Fields claim = impersonation_fields(request);
  return claim.empty() ? finding : desk_->confirm_impersonation(asker, claim, caller);
}

}  // namespace fairgate::identity
