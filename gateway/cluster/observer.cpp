#include "gateway/cluster/observer.hpp"

namespace fairgate::cluster {
namespace {

constexpr std::size_t status_text_bytes = 2048;

}  // namespace

std::unique_ptr<Observer> Observer::of(const policy::Call& call, const http::Head& reply) {
  const apf::Request& request = call.request;
  const bool lists = reply.status == 200 && reply.has_body && request.verb == "list" &&
                     policy::has_variable_cost(call);
  const bool refuses = reply.status == 429 || (reply.status >= 400 && !request.read_only());
  return lists || refuses ? std::make_unique<Observer>(call, reply) : nullptr;
}

Observer::Observer(const policy::Call& call, const http::Head& reply)
    : call_{call}, status_{reply.status}, size_{reply.find("content-encoding") == "gzip"} {}

void Observer::on_data(std::string_view data) {
  size_.add(data);
  if (status_ != 200) status_text_ += data.substr(0, status_text_bytes - status_text_.size());
}

void Observer::finish(Ledger& ledger, record::Outcome& outcome, Instant now) {
  const bool whole = outcome.cut.empty();
  if (status_ == 200) return ledger.learn(call_, size_.bytes(whole), whole, now);
  outcome.upstream_refuser = policy::refuser_of(call_.request, status_, status_text_);
}

}  // namespace fairgate::cluster
