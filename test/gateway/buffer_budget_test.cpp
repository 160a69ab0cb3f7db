#include "gateway/admission/buffer_budget.hpp"

#include "test/support/catch.hpp"

namespace fairgate::admission {
namespace {

using Need = BufferBudget::Claim::Need;
constexpr std::size_t mebibyte = std::size_t{1} << 20U;

struct Holder {
  Holder(BufferBudget& budget, net::Loop& loop, std::string_view user)
      : request{.user = user}, claim{budget, loop, [this] { evicted = true; }} {}
  bool hold(std::size_t bytes, Need need = Need::essential) {
    return claim.resize(bytes, request, need);
  }

  apf::Request request;
  bool evicted = false;
  BufferBudget::Claim claim;
};

TEST_CASE("when the buffers are full, the caller who holds most gives way") {
  net::Loop loop;
  BufferBudget budget;
  budget.set_limit(4 * mebibyte);
  {
    Holder old_hog{budget, loop, "hog"};
    Holder new_hog{budget, loop, "hog"};
    Holder quiet{budget, loop, "quiet"};
    REQUIRE(old_hog.hold(2 * mebibyte));
    REQUIRE(new_hog.hold(2 * mebibyte));

    CHECK(!new_hog.hold(3 * mebibyte));
    CHECK(quiet.hold(1024));  // Too small to count.
    CHECK(!quiet.hold(mebibyte, Need::optional));
    CHECK(quiet.hold(mebibyte));
    CHECK(budget.held() == 3 * mebibyte);

    loop.stop();
    loop.run();
    CHECK(new_hog.evicted);
    CHECK(!old_hog.evicted);
    CHECK(!quiet.evicted);
  }
  CHECK(budget.held() == 0);
}

TEST_CASE("past a thread's allowance, a request counts for as long as its body is awaited") {
  net::Loop loop;
  BufferBudget budget;
  budget.set_limit(mebibyte);
  Holder late{budget, loop, "late"};
  {
    Holder early{budget, loop, "early"};
    REQUIRE(early.claim.await_body(15 * mebibyte));
    CHECK(early.hold(1));
    CHECK(budget.held() == 0);

    CHECK(!late.claim.await_body(mebibyte));
    CHECK(late.hold(0));
    CHECK(budget.held() == mebibyte / 16);
    late.claim.stop_awaiting();
    CHECK(late.hold(1));
    CHECK(budget.held() == 0);
  }
  CHECK(late.claim.await_body(15 * mebibyte));
}

}  // namespace
}  // namespace fairgate::admission
