#include "gateway/inference/metering.hpp"

#include "gateway/faults.hpp"
#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::inference {
namespace {

using policy::Verdict;

constexpr std::uint64_t max_withheld_bytes = 4096;

policy::Outline& thread_outline() {
  thread_local policy::Outline outline;
  return outline;
}

// A compressed reply would hide its usage, and a caller may not pick its place in the engine's
// queue.
void prepare_fields(http::Head& request) {
  std::erase_if(request.fields, [](const http::Field& field) {
    return same_ignoring_case(field.name, "accept-encoding") ||
           same_ignoring_case(field.name, "x-vllm-priority");
  });
  request.add("Accept-Encoding", "identity");
}

}  // namespace

Verdict Metering::read_request(const gateway::Snapshot& snapshot,
                               const gateway::Backend*& backend) {
  policy::Call& call = order_.call;
  policy::Outline& outline = thread_outline();
  if (Verdict refusal = policy::read_request(call, order_.body, outline)) return refusal;

  call.request.model = order_.request.keep(outline.model);
  auto routed = snapshot.policy.route_by_model(http::host_of(order_.request.authority), call);
  if (routed.refusal) return std::move(routed.refusal);
  backend = &snapshot.backends[routed.backend->index];
  if (Verdict refusal = backend->policy.protocol->authorize(call)) return refusal;
  backend->policy.classify(call);

  const std::size_t limit = backend->policy.settings.max_body_bytes;
  if (order_.body.size() > limit) return gateway::body_too_large(limit);
  if (!call.route->is_metered()) return std::nullopt;
  if (backend->policy.limits_tokens) {
    if (Verdict refusal = policy::require_usage(outline)) return refusal;
  }
  prepare(snapshot, *backend, outline);
  return std::nullopt;
}

void Metering::prepare(const gateway::Snapshot& snapshot, const gateway::Backend& backend,
                       const policy::Outline& outline) {
  policy::Call& call = order_.call;
  const config::Backend& settings = backend.policy.settings;
  const std::optional cap = policy::max_output_tokens(snapshot.policy.config(), settings, call);
  prepared_ = policy::prepare_request(*call.route, outline, cap, order_.body);
  order_.request.content_length = order_.body.size();
  prepare_fields(order_.request);

  input_ = outline.input;
  const std::int64_t input = backend.state->models.with([&](const policy::ModelTable& models) {
    return models.estimate(outline.model, call.request.user, input_);
  });
  policy::price({input, prepared_.output, prepared_.sequences}, settings, call);
  if (call.route->bound) call.affinity = outline.opening;
}

void Metering::on_forwarded() {
  withheld_.reset();
  if (order_.call.demand) order_.ticket.report({.input = order_.call.demand->input});
}

void Metering::on_reply_head(http::HeadPtr& reply) {
  if (!order_.call.demand) return;
  if (reply->status / 100 == 2) {
    reply_.emplace(*reply, *order_.call.demand, prepared_);
    if (reply_->is_stream()) reply->content_length.reset();
    return order_.ticket.report(reply_->tally().tokens());
  }
  order_.ticket.report({});
  if (prepared_.own_bound && (reply->status == 400 || reply->status == 422) &&
      reply->content_length.value_or(UINT64_MAX) <= max_withheld_bytes) {
    withheld_ = std::make_unique<Withheld>(std::move(reply));
  }
}

std::string_view Metering::on_reply_data(std::string_view data, Instant now) {
  if (withheld_) {
    withheld_->body += data;
    return {};
  }
  if (!reply_) return data;

  thread_local std::string spare;
  const std::int64_t events_before = reply_->text_events();
  const std::string_view passed = reply_->pass(data, spare);
  const policy::Tokens tokens = reply_->tally().tokens();
  const bool streaming = reply_->is_stream();
  if (streaming) time_tokens(reply_->text_events() - events_before, now);
  streaming && reply_->is_generating() ? order_.ticket.meter(tokens) : order_.ticket.report(tokens);
  return passed;
}

// Events that arrive together share the time since the last.
void Metering::time_tokens(std::int64_t events, Instant now) {
  if (events == 0) return;
  if (first_token_) {
    gaps_.observe(apf::to_seconds(now - last_token_) / static_cast<double>(events),
                  static_cast<std::uint32_t>(events));
  } else {
    first_token_ = now - order_.arrived;
  }
  last_token_ = now;
}

bool Metering::cure(const Withheld& error) {
  prepared_.own_bound = false;
  policy::Outline& outline = thread_outline();
  if (!policy::says_bound_exceeds_context(error.body) ||
      policy::outline_json(order_.body, outline)) {
    return false;
  }
  policy::lift_bound(*order_.call.route, outline, order_.body);
  order_.request.content_length = order_.body.size();
  return true;
}

std::string Metering::error_event(const policy::Refusal& refusal) const {
  return reply_ ? reply_->error_event(order_.call.dialect, refusal) : "";
}

void Metering::record(gateway::BackendState& backend) const {
  const policy::Tokens& tokens = order_.ticket.tokens();
  if (tokens == policy::Tokens{}) return;
  const apf::Request& request = order_.call.request;
  backend.models.with([&](policy::ModelTable& models) {
    const auto [model, user] = models.add(request.model, request.user, tokens);
    if (reply_ && reply_->tally().knows_input()) user.estimator.learn(input_, tokens.input);
    if (first_token_) model.note_stream(*first_token_, gaps_);
  });
}

}  // namespace fairgate::inference
