#include "gateway/api/endpoint.hpp"

#include <fmt/format.h>

#include "gateway/admin/access.hpp"
#include "gateway/api/discovery.hpp"
#include "gateway/api/reads.hpp"
#include "gateway/http/responder.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::api {
namespace {

constexpr std::size_t max_body_bytes = config::mebibyte;
constexpr std::size_t max_writes = 64;   // That wait for the control thread.
constexpr std::size_t max_watches = 32;  // Half of the listener's connections.
constexpr std::size_t max_backlog_bytes = 4 * config::mebibyte;

bool is_read(std::string_view method) { return method == "GET" || method == "HEAD"; }

std::vector<std::string> lacking_for_writes(const config::Gateway& gateway, bool is_admin) {
  std::vector<std::string> lacking;
  if (!gateway.admin.listener.tls) lacking.emplace_back("TLS on the admin listener (admin.tls)");
  if (!is_admin) lacking.emplace_back("the credentials of a member of admin.groups");
  if (gateway.replicas != 1) lacking.emplace_back("a single replica (replicas: 1)");
  if (gateway.state_dir.empty()) lacking.emplace_back("a stateDir to be stored in");
  return lacking;
}

Failure too_many(std::size_t bound, std::string_view what) {
  return {429, "TooManyRequests",
          fmt::format("{} {} are open already: try again later", bound, what)};
}

}  // namespace

// One request. As a watch, it is in the Endpoint's list.
class Call final : public http::Responder, public net::ListHook<Call> {
 public:
  Call(Endpoint& endpoint, http::StreamPtr stream, const http::Peer& peer)
      : Responder{endpoint.threads_.service, std::move(stream), max_body_bytes},
        endpoint_{endpoint},
        peer_{peer} {}

  // A client that does not keep up has its watch ended, and resumes from the last event it got.
  void send_events() {
    if (unsent() > max_backlog_bytes) return end_watch();
    if (const std::string lines = view_->events(*endpoint_.table_, wall_time()); !lines.empty())
      send(lines);
    if (view_->expired()) end_watch();
  }

 private:
  bool screen(http::Head& head) override {
    const auto snapshot = endpoint_.state_.snapshot();
    const identity::Caller caller = snapshot->identifier.identify(peer_, head);
    const bool is_admin = admin::is_admin(caller, snapshot->gateway().admin);
    user_ = caller.identity->user;
    if (!is_admin && !endpoint_.on_loopback_) {
      const bool unknown = caller.proof == identity::Proof::none;
      return refuse({unknown ? 401 : 403, unknown ? "Unauthorized" : "Forbidden",
                     "this API needs the credentials of a member of admin.groups"});
    }
    if (head.find("impersonate-user")) {
      return refuse({403, "Forbidden", "this API has no impersonation: leave out --as"});
    }
    if (is_read(head.method)) return true;
    const auto lacking = lacking_for_writes(snapshot->gateway(), is_admin);
    return lacking.empty() ||
           refuse({403, "Forbidden", fmt::format("writes need {}", fmt::join(lacking, ", and "))});
  }

  bool refuse(const Failure& failure) {
    reply(failure.reply());
    return false;
  }

  void respond(http::Head& head, std::string_view body) override {
    std::string_view query = head.target;
    const std::string_view path = take_until(query, '?');
    if (const Reply* document = find_document(path); document != nullptr && is_read(head.method)) {
      return reply(*document);
    }
    try {
      const auto key = key_in(path);
      if (!key)
        throw Failure{404, "NotFound",
                      "only flowschemas and prioritylevelconfigurations are served here"};
      const auto field = [&head](std::string_view name) {
        return std::string{head.find(name).value_or("")};
      };
      Request request{std::string{head.method}, *key,
                      std::string{query},       field("content-type"),
                      field("accept"),          std::string{body}};
      if (is_read(head.method)) return read(request);
      write(std::move(request));
    } catch (const Failure& failure) {
      refuse(failure);
    }
  }

  void read(const Request& request) {
    const View& view = view_.emplace(request);
    if (!view.is_watch()) return reply(view.get(*endpoint_.table_, wall_time()));
    if (endpoint_.watches_.size() >= max_watches) throw too_many(max_watches, "watches");
    endpoint_.watches_.push_back(*this);
    if (const auto timeout = view.timeout()) timer_.expire_after(*timeout);
    begin(200, "application/json");
    send_events();
  }

  void write(Request request) {
    if (endpoint_.writes_ >= max_writes) throw too_many(max_writes, "writes");
    ++endpoint_.writes_;
    mailbox_.open();
    endpoint_.threads_.control.post([&endpoint = endpoint_, asked = std::move(request),
                                     user = user_, result = result_, address = mailbox_.address()] {
      *result = endpoint.keeper_.write(asked, user);
      --endpoint.writes_;
      endpoint.threads_.when_in_force([address] { address.send(); });
    });
  }

  void reply(const Reply& reply) {
    std::vector<http::Field> fields;
    fields.reserve(reply.warnings.size());
    for (const std::string& warning : reply.warnings) fields.push_back({"Warning", warning});
    answer(reply.status, reply.content_type, reply.body, fields);
  }

  void end_watch() {
    on_abandoned();
    finish();
  }

  void on_abandoned() override {
    net::ListHook<Call>::unlink();
    timer_.cancel();
    mailbox_.close();
  }

  Endpoint& endpoint_;
  const http::Peer& peer_;
  std::string user_;
  std::optional<View> view_;
  net::Timer timer_{loop(), [this] { end_watch(); }};
  std::shared_ptr<Reply> result_ = std::make_shared<Reply>();
  net::Mailbox mailbox_{loop(), [this] { reply(*result_); }};
};

Endpoint::Endpoint(gateway::State& state, const config::Config& files, Threads threads,
                   bool on_loopback)
    : state_{state},
      threads_{std::move(threads)},
      on_loopback_{on_loopback},
      keeper_{threads_.control, state.sources, files.gateway.state_dir, [this](TablePtr table) {
                threads_.service.post([this, next = std::move(table)] { adopt(next); });
              }} {
  keeper_.observe(files);
  table_ = keeper_.table();
}

Endpoint::~Endpoint() = default;

http::Stream::Handler& Endpoint::serve(http::StreamPtr stream, const http::Peer& peer) {
  return *new Call{*this, std::move(stream), peer};
}

void Endpoint::adopt(TablePtr table) {
  table_ = std::move(table);
  for (auto next = watches_.begin(); next != watches_.end();) (next++)->send_events();
}

}  // namespace fairgate::api
