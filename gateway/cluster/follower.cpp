#include "gateway/cluster/follower.hpp"

#include <algorithm>
#include <future>
#include <set>
#include <stdexcept>

#include "gateway/cluster/mirror.hpp"
#include "gateway/cluster/own_credentials.hpp"
#include "gateway/log.hpp"
#include "gateway/net/loop_thread.hpp"
#include "gateway/upstream/pool.hpp"

namespace fairgate::cluster {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds watch_length = 60s;
constexpr Duration longest_silence = 10s;  // Beyond a watch's length.
constexpr Duration shortest_pause = 100ms;
constexpr Duration longest_pause = 3s;
constexpr Duration settling = 20ms;  // So that one `kubectl apply` is one change.
constexpr Duration plugin_credentials_kept = 10min;
constexpr std::size_t max_reply_bytes = 64 * config::mebibyte;

// Makes the gateway's own calls, to one server until that fails. It blocks on DNS and credentials.
class OwnClient {
 public:
  OwnClient(net::Loop& loop, const config::Backend& backend, const config::Timeouts& timeouts,
            std::stop_token stop)
      : backend_{backend}, timeouts_{timeouts}, stop_{std::move(stop)}, pool_{loop} {}

  // Throws std::runtime_error if there is no credential or no address.
  http::StreamPtr get(const std::string& target, std::size_t turn, http::Stream::Handler& handler) {
    const OwnCredentials& credentials = current_credentials();
    const upstream::Endpoint endpoint = endpoint_for(turn, credentials);
    pool_.loop().read_clock();  // Or the time that those two took would count against connecting.
    http::Head head;
    head.method = "GET";
    head.target = target;
    head.authority = endpoint.authority;
    head.add("Accept", "application/json");
    head.add("User-Agent", "fairgate");
    if (!credentials.token.empty()) head.add_copy("Authorization", "Bearer " + credentials.token);
    auto stream = pool_.open(endpoint, handler, timeouts_, upstream::Pool::Reuse::never);
    stream->send_head(head);
    stream->send_end(nullptr);
    return stream;
  }

  void forget_credentials() { kept_until_ = {}; }

 private:
  const OwnCredentials& current_credentials() {
    const Instant now = pool_.loop().now();
    if (now >= kept_until_) {
      credentials_ = obtain_credentials(backend_, stop_);
      if (backend_.cluster_user && backend_.cluster_user->exec) {
        kept_until_ = now + plugin_credentials_kept;
      }
    }
    return credentials_;
  }

  [[nodiscard]] upstream::Endpoint endpoint_for(std::size_t turn,
                                                const OwnCredentials& credentials) const {
    const config::ServerUrl& url = backend_.servers[turn % backend_.servers.size()];
    const auto addresses = net::resolve(url.peer.host, url.peer.port);
    upstream::Endpoint endpoint{addresses.at(turn / backend_.servers.size() % addresses.size()),
                                url.peer.text()};
    if (!url.tls) return endpoint;
    const config::ClientTls& tls = backend_.tls;
    endpoint.tls = net::TlsContext::client(
        {.ca = tls.ca_pem, .identity = credentials.key_pair, .verify = !tls.insecure_skip_verify});
    endpoint.tls_name = tls.server_name.empty() ? url.peer.host : tls.server_name;
    return endpoint;
  }

  const config::Backend& backend_;
  config::Timeouts timeouts_;
  std::stop_token stop_;
  upstream::Pool pool_;
  OwnCredentials credentials_;
  Instant kept_until_;
};

std::string cause_of(int status, const std::string& resource) {
  if (status == 401) return "the apiserver does not accept the gateway's credentials";
  if (status != 403) return fmt::format("the apiserver answered {} for {}", status, resource);
  return "the gateway's user lacks RBAC: bind it to a ClusterRole with the verbs list and watch on "
         "flowschemas and prioritylevelconfigurations in the API group "
         "flowcontrol.apiserver.k8s.io";
}

// Keeps one Mirror up to date: a list, then one watch after another.
class Reflector final : public net::Resident, http::Stream::Handler {
 public:
  // `report` is called after every change, with the cause if something went wrong.
  Reflector(net::Loop& loop, OwnClient& client, Mirror& mirror, std::size_t servers,
            std::function<void(const std::string&)> report)
      : Resident{loop},
        client_{client},
        mirror_{mirror},
        servers_{servers},
        report_{std::move(report)},
        timer_{loop, [this] { call(); }} {
    timer_.expire_after({});
  }

 private:
  void call() {
    listing_ = mirror_.needs_list();
    status_ = 0;
    text_.clear();
    try {
      stream_ = client_.get(listing_ ? mirror_.list_target() : mirror_.watch_target(watch_length),
                            turn_, *this);
      stream_->set_timeout(listing_ ? longest_silence : watch_length + longest_silence);
    } catch (const std::runtime_error& error) {
      fail(error.what());
    }
  }

  void on_head(http::HeadPtr head) override {
    status_ = head->status;
    if (head->is_interim()) return;
    if (status_ == 401) client_.forget_credentials();
    if (status_ == 410) mirror_.forget_version();
    if (status_ != 200) return fail(cause_of(status_, mirror_.resource()));
    if (listing_) return;
    failures_ = 0;
    report_("");
  }

  void on_data(std::string_view data) override {
    text_ += data;
    if (text_.size() > max_reply_bytes) return fail("the apiserver's reply is too large");
    if (listing_ || data.find('\n') == std::string_view::npos) return;
    std::size_t start = 0;
    for (std::size_t end = 0; (end = text_.find('\n', start)) != std::string::npos;) {
      const std::string_view line = std::string_view{text_}.substr(start, end - start);
      if (!take(&Mirror::take_event, line)) return call_again(shortest_pause);
      start = end + 1;
    }
    text_.erase(0, start);
  }

  void on_end(http::HeadPtr /*trailers*/) override {
    if (!listing_) return call_again(shortest_pause);
    if (take(&Mirror::take_list, text_)) return call_again({});
    fail("the reply is no list of " + mirror_.resource());
  }

  void on_drained() override {}
  void on_fault(const http::Fault& fault) override { fail(std::string{fault.detail}); }

  bool take(bool (Mirror::*step)(std::string_view, Mirror::Flaws&), std::string_view text) {
    Mirror::Flaws flaws;
    const bool taken = (mirror_.*step)(text, flaws);
    for (const std::string& flaw : flaws) log::warning("the cluster's {}", flaw);
    if (taken) report_("");
    return taken;
  }

  // Trouble is worth telling once every server has had its chance.
  void fail(const std::string& cause) {
    ++turn_;
    const auto beyond = static_cast<int>(std::min<std::size_t>(failures_++ / servers_, 8));
    call_again(std::min(shortest_pause * (1 << beyond), longest_pause));
    if (failures_ > servers_) report_(cause);
  }

  void call_again(Duration pause) {
    stream_.reset();
    timer_.expire_after(pause);
  }

  OwnClient& client_;
  Mirror& mirror_;
  std::size_t servers_;
  std::function<void(const std::string&)> report_;
  net::Timer timer_;
  http::StreamPtr stream_;
  std::string text_;
  std::size_t turn_ = 0;
  std::size_t failures_ = 0;  // Since the last watch began.
  int status_ = 0;
  bool listing_ = false;
};

}  // namespace

class Follower::Session {
 public:
  Session(config::Backend given, const config::Timeouts& timeouts, Listener listener)
      : backend{std::move(given)},
        listener_{std::move(listener)},
        client_{loop_, backend, timeouts, stop_.get_token()},
        settle_timer_{loop_, [this] { publish(); }} {
    for (Mirror* mirror : {&schemas_, &levels_}) {
      new Reflector{loop_, client_, *mirror, backend.servers.size(),
                    [this](const std::string& trouble) { on_report(trouble); }};
    }
    thread_.emplace(loop_, "cluster");
  }
  Session(const Session&) = delete;
  ~Session() { stop_.request_stop(); }

  const config::Backend backend;

 private:
  void on_report(const std::string& trouble) {
    if (!trouble.empty()) {
      if (troubles_.insert(trouble).second) listener_.on_trouble(trouble);
    } else if (settle_timer_.deadline() == Instant::max()) {
      settle_timer_.expire_after(settling);
    }
  }

  void publish() {
    settle_timer_.cancel();
    if (!schemas_.was_listed() || !levels_.was_listed()) return;
    config::ApfObjects objects;
    schemas_.add_to(objects);
    levels_.add_to(objects);
    if (objects == published_ && troubles_.empty()) return;
    troubles_.clear();
    published_ = objects;
    listener_.on_objects(std::move(objects));
  }

  Listener listener_;
  Mirror schemas_{"FlowSchema", "flowschemas"};
  Mirror levels_{"PriorityLevelConfiguration", "prioritylevelconfigurations"};
  std::optional<config::ApfObjects> published_;
  std::set<std::string> troubles_;  // Told since the last objects.
  std::stop_source stop_;
  net::Loop loop_;
  OwnClient client_;
  net::Timer settle_timer_;
  std::optional<net::LoopThread> thread_;
};

Follower::Follower(config::Backend backend, const config::Timeouts& timeouts, Listener listener)
    : session_{std::make_unique<Session>(std::move(backend), timeouts, std::move(listener))} {}

Follower::~Follower() = default;

bool Follower::suits(const config::Backend& backend) const {
  const config::Backend& own = session_->backend;
  return own.servers == backend.servers && own.tls == backend.tls &&
         own.cluster_user == backend.cluster_user;
}

config::ApfObjects list_objects(const config::Backend& backend, const config::Timeouts& timeouts) {
  std::promise<config::ApfObjects> result;
  auto answer = result.get_future();
  bool told = false;
  const auto give = [&](config::ApfObjects objects) {
    if (!std::exchange(told, true)) result.set_value(std::move(objects));
  };
  const auto give_up = [&](const std::string& cause) {
    if (std::exchange(told, true)) return;
    result.set_exception(std::make_exception_ptr(
        std::runtime_error{"cannot read the cluster's FlowSchemas and levels: " + cause}));
  };
  const Follower follower{backend, timeouts, {give, give_up}};
  return answer.get();
}

}  // namespace fairgate::cluster
