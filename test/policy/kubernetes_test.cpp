// Reviews of credentials, the costs of calls, and what is read out of replies.
#include <algorithm>
#include <map>
#include <random>

#include "gateway/policy/kubernetes/costs.hpp"
#include "gateway/policy/kubernetes/replies.hpp"
#include "gateway/policy/kubernetes/reviews.hpp"
#include "gateway/policy/policy.hpp"
#include "test/support/catch.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using Kind = Review::Kind;

constexpr Instant start{1h};
constexpr std::string_view alice = R"({"status":{"userInfo":{"username":"alice"}}})";

Sha256 key(int number) { return sha256(std::to_string(number)); }

struct KubeCall : Call {
  KubeCall(std::string_view method, std::string given) : target{std::move(given)} {
    REQUIRE(read_request_line(method, target, *this));
    REQUIRE_FALSE(kubernetes_protocol()->read_head(*this));
    classification = apf::Classification{};
  }
  std::string target;
};

apf::Cost price(CostBook& book, std::string_view method, const std::string& target,
                Instant now = start) {
  const KubeCall call{method, target};
  return has_variable_cost(call) ? book.price(call, now) : apf::Cost{};
}

struct ProtobufReply final : apf::Headers {
  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override {
    if (name != "content-type") return std::nullopt;
    return "application/vnd.kubernetes.protobuf;stream=watch";
  }
};

TEST_CASE("a known caller outlasts an outage and a flood, but not a rejection") {
  Reviews reviews;
  reviews.record(key(0), read_review(201, alice, start), start);
  for (int i = 1; i < 20000; ++i) reviews.record(key(i), read_review(401, "", start), start);
  const Instant later = start + 1min;
  reviews.record(key(0), read_review(503, "", later), later);

  const Review kept = reviews.find(key(0), later).value_or(Review{});
  REQUIRE(kept.kind == Kind::known);
  CHECK(kept.identity->groups == std::vector<std::string>{"system:authenticated"});
  CHECK(kept.fresh_until == later + 1s);
  CHECK_FALSE(reviews.find(key(1), start));

  reviews.record(key(0), read_review(401, "", later), later);
  CHECK(reviews.find(key(0), later).value_or(Review{}).kind == Kind::rejected);
  CHECK_FALSE(reviews.find(key(0), later + 5s));
}

TEST_CASE("askers take turns, within bounds, and every question has its turn") {
  std::mt19937 random{1};
  ReviewQueue queue;
  std::map<Sha256, std::string> waiting;
  std::multimap<std::string, Sha256> open;
  Instant now = start;
  for (int step = 0; step < 5000 || !open.empty(); ++step) {
    const std::string asker = std::to_string(random() % 7);
    if (step < 5000 && queue.join(key(step), asker, now)) waiting[key(step)] = asker;
    if (const auto done = open.find(asker); done != open.end() && random() % 3 != 0) {
      queue.finish(asker, asker == "0" ? Kind::rejected : Kind::known, now += 1ms);
      open.erase(done);
    }
    while (const auto turn = queue.next(now)) {
      const std::string whose = waiting.extract(turn->key).mapped();
      if (turn->heard) open.emplace(whose, turn->key);
      REQUIRE((turn->heard || whose == "0"));
      REQUIRE(open.count(whose) <= ReviewQueue::max_open_per_asker);
      REQUIRE(open.size() <= ReviewQueue::max_open);
    }
  }
  CHECK(waiting.empty());
}

TEST_CASE("an address with bad tokens is heard fifty times, then twenty times a second") {
  ReviewQueue queue;
  int heard = 0;
  for (Instant now = start; now < start + 10s; now += 1ms) {
    if (!queue.join(key(heard), "flood", now)) continue;
    REQUIRE(queue.next(now));
    queue.finish("flood", Kind::rejected, now);
    ++heard;
  }
  CHECK(heard == 50 + 200);
}

TEST_CASE("a list costs what such lists returned") {
  const std::string pods = "/api/v1/namespaces/a/pods";
  CostBook book{1};
  const auto seats = [&](const std::string& target) {
    return price(book, "GET", target).initial_seats;
  };
  CHECK(seats(pods) == 1);
  book.learn(KubeCall{"GET", pods}, 3'000'001, true, start);
  book.learn(KubeCall{"GET", pods + "?labelSelector=a%3Db"}, 150'000, true, start);
  CHECK(seats(pods) == 31);
  CHECK(seats(pods + "?labelSelector=a=b") == 2);
  CHECK(seats(pods + "?labelSelector=unseen") == 31);
  CHECK(price(book, "GET", pods + "?labelSelector=unseen", start + 10min).initial_seats == 1);
  CHECK(seats(pods + "?fieldSelector=metadata.name=one") == 1);
  CHECK(seats("/api/v1/namespaces/b/pods") == 1);
  CHECK(price(book, "DELETE", pods).initial_seats == 31);
  CHECK(seats(pods + "?watch=1") == 10);
  CHECK(seats(pods + "?watch=1&resourceVersion=5") == 1);
  CHECK(seats(pods + "?watch=1&resourceVersion=5&sendInitialEvents=true") == 10);
  CHECK(seats(pods + "?watch=1&sendInitialEvents=false") == 1);

  book.learn(KubeCall{"GET", pods}, 10, false, start);
  CHECK(seats(pods) == 31);
  book.learn(KubeCall{"GET", pods}, 10, true, start);
  CHECK(seats(pods) == 16);
  book.learn(KubeCall{"GET", pods}, 1'000'000'000, false, start);
  CHECK(seats(pods) == 100);
}

TEST_CASE("a write pays for the watches that it wakes") {
  const std::string pods = "/api/v1/namespaces/a/pods";
  CostBook book{1};
  book.count_watch(KubeCall{"GET", "/api/v1/pods?watch=1"}, 5);
  book.count_watch(KubeCall{"GET", pods + "?watch=1"}, 4);
  book.count_watch(KubeCall{"GET", pods + "?watch=1&fieldSelector=metadata.name=one"}, 191);
  book.count_watch(KubeCall{"GET", "/api/v1/pods?watch=1&fieldSelector=spec.nodeName%3Dn"}, 1000);

  const apf::Cost few = price(book, "PUT", pods + "/two");
  CHECK(few.watchers == 9);
  CHECK(few.final_seats == 0);
  const apf::Cost many = price(book, "PATCH", pods + "/one/status");
  CHECK(many.watchers == 200);
  CHECK(many.final_seats == 10);
  CHECK(many.additional_latency == 10ms);
  CHECK(price(book, "POST", "/api/v1/namespaces/b/pods").watchers == 5);
}

TEST_CASE("the ends of protobuf events are found however the bytes are cut") {
  std::mt19937 random{2};
  std::string stream;
  std::vector<std::size_t> ends{0};
  for (int i = 0; i < 300; ++i) {
    const std::size_t size = random() % 3 == 0 ? random() % 3 : random() % 700;
    stream += {'\0', '\0', static_cast<char>(size / 256), static_cast<char>(size % 256)};
    stream.append(size, '\n');
    ends.push_back(stream.size());
  }
  EventFraming framing{ProtobufReply{}};
  for (std::size_t at = 0; at < stream.size();) {
    const std::string piece = stream.substr(at, 1 + random() % (random() % 2 == 0 ? 5 : 900));
    const std::size_t last = *(std::ranges::upper_bound(ends, at + piece.size()) - 1);
    REQUIRE(framing.feed(piece) == std::max(last, at) - at);
    at += piece.size();
  }
}

TEST_CASE("a gzip body is as large as its last four bytes say") {
  BodySize size{true};
  size.add("start@");
  size.add({"\x42\x0f\x00", 3});
  CHECK(size.bytes(true) == 1'000'000);
  CHECK(size.bytes(false) == 9);
}

TEST_CASE("a refusal is put down to the layer that gave it") {
  const apf::Request write{.verb = "create"};
  CHECK(refuser_of(write, 400, R"(admission webhook \"w\" denied)") == Refuser::admission);
  CHECK(refuser_of(write, 422, "ValidatingAdmissionPolicy 'p' with binding") == Refuser::admission);
  CHECK(refuser_of(write, 403, "pods is forbidden: violates PodSecurity") == Refuser::admission);
  CHECK(refuser_of(write, 403, "pods is forbidden: failed quota: q: must") == Refuser::quota);
  CHECK_FALSE(refuser_of(write, 403, R"(pods is forbidden: User \"a\" cannot create)"));
  CHECK_FALSE(refuser_of(write, 409, "already exists"));
}

}  // namespace
}  // namespace fairgate::policy
