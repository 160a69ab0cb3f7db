// Reads a request as kube-apiserver does (k8s.io/apiserver, pkg/endpoints/request/requestinfo.go),
// oddities included, so that no spelling is classified one way here and served another way there.
#include "gateway/policy/protocol.hpp"

#include <algorithm>
#include <array>

#include "config/duration.hpp"
#include "gateway/policy/kubernetes/selectors.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::policy {
namespace {

using namespace std::string_view_literals;

// The leading segments of a path. The longest that matters is
// apis/GROUP/VERSION/watch/namespaces/NAMESPACE/RESOURCE/NAME/SUBRESOURCE.
class Segments {
 public:
  explicit Segments(std::string_view path) {
    while (path.starts_with('/')) path.remove_prefix(1);
    while (path.ends_with('/')) path.remove_suffix(1);
    while (!path.empty() && end_ < all_.size()) all_[end_++] = take_until(path, '/');
  }

  [[nodiscard]] std::size_t left() const { return end_ - next_; }
  [[nodiscard]] std::string_view peek(std::size_t ahead = 0) const {
    return ahead < left() ? all_[next_ + ahead] : ""sv;
  }
  std::string_view take() { return left() > 0 ? all_[next_++] : ""sv; }

 private:
  std::array<std::string_view, 9> all_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

std::string_view verb_of(std::string_view method) {
  if (method == "GET" || method == "HEAD") return "get";
  if (method == "POST") return "create";
  if (method == "PUT") return "update";
  if (method == "PATCH") return "patch";
  return method == "DELETE" ? "delete" : "";
}

void read_collection(Call& call) {
  call.request.verb = query_flag(call.query, "watch").value_or(false) ? "watch" : "list";
  call.derived_text = name_from_list_options(call.query);
  call.request.name = call.derived_text;
}

Verdict read_resource(Call& call, Segments& path) {
  apf::Request& request = call.request;
  request.is_resource = true;
  if (path.take() == "apis") request.api_group = path.take();
  request.api_version = path.take();

  const bool verb_in_path = path.peek() == "watch" || path.peek() == "proxy";
  request.verb = verb_in_path ? path.take() : verb_of(request.method);
  if (path.left() == 0) {
    return Refusal{.reason = Reason::bad_request,
                   .message = "The path must name a resource after /" + std::string{request.verb},
                   .status_override = 500};  // As the apiserver answers.
  }

  if (path.peek() == "namespaces" && path.left() > 1) {
    request.namespace_name = path.peek(1);
    if (path.left() > 2 && path.peek(2) != "status" && path.peek(2) != "finalize") {
      path.take();
      path.take();
    }
  }
  request.resource = path.take();
  request.name = path.take();
  if (request.verb != "proxy") request.subresource = path.take();

  if (request.name.empty() && request.verb == "get") read_collection(call);
  if (request.name.empty() && request.verb == "delete") request.verb = "deletecollection";
  return std::nullopt;
}

Hold hold_of(const apf::Request& request) {
  if (request.verb == "watch") return Hold::until_established;
  constexpr std::array streams{"attach"sv, "exec"sv, "log"sv, "portforward"sv, "proxy"sv};
  const bool long_running =
      request.verb == "proxy" ||
      (request.is_resource ? std::ranges::find(streams, request.subresource) != streams.end()
                           : request.path.starts_with("/debug/pprof/"));
  return long_running ? Hold::never : Hold::whole_reply;
}

Verdict read_timeout(Call& call) {
  const auto text = query_value(call.query, "timeout");
  if (!text || text->empty()) return std::nullopt;
  const auto timeout = config::parse_duration(*text);
  if (!timeout) {
    return Refusal{Reason::bad_request,
                   "The timeout parameter is not a duration. Give it a unit, as in timeout=30s."};
  }
  if (*timeout > Duration::zero()) call.longest_wait = *timeout / 4;
  return std::nullopt;
}

class Kubernetes final : public Protocol {
 public:
  [[nodiscard]] Dialect dialect() const override { return Dialect::kubernetes; }

  [[nodiscard]] Verdict read_head(Call& call) const override {
    const apf::Request& request = call.request;
    Segments path{request.path};
    if ((path.peek() == "api" && path.left() > 2) || (path.peek() == "apis" && path.left() > 3)) {
      if (Verdict refusal = read_resource(call, path)) return refusal;
    }
    call.hold = hold_of(request);
    if (call.hold == Hold::never) {
      call.buffering = Buffering::none;
      call.bounded_body = false;
      if (request.subresource != "log") call.repeatable = false;
    }
    return call.long_running() ? std::nullopt : read_timeout(call);
  }
};

}  // namespace

std::unique_ptr<Protocol> kubernetes_protocol() { return std::make_unique<Kubernetes>(); }

}  // namespace fairgate::policy
