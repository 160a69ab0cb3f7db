#include "gateway/policy/inference/request.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

using Type = Member::Type;

bool is_bound(Key key) { return key >= Key::max_tokens && key <= Key::num_predict; }
bool is_multiplier(Key key) { return key >= Key::n && key <= Key::best_of; }
bool is_batch(Key key) { return key >= Key::prompt && key <= Key::input_ids; }
bool is_set(const Member* member) { return member != nullptr && member->type != Type::null; }
bool is_true(const Member* member) { return member != nullptr && member->number != 0; }

bool spells(Key key, const OutputBound& place) {
  const bool alias = place.holder == Key::root && key >= Key::max_tokens && key <= Key::n_predict;
  return alias || key == place.key;
}

// What the member has to be, if it is not. Engines make different things of "100", 1.5 or "yes".
std::string_view wanted_type(const Member& member) {
  const auto unless = [&](bool right, std::string_view wanted) {
    return right || member.type == Type::null ? std::string_view{} : wanted;
  };
  if (is_bound(member.key) || is_multiplier(member.key) || member.key == Key::priority) {
    return unless(member.type == Type::number && member.number == std::floor(member.number),
                  "a whole number, without quotes");
  }
  switch (member.key) {
    case Key::model:
      return unless(member.type == Type::string, "a string");
    case Key::stream:
    case Key::background:
    case Key::include_usage:
      return unless(member.type == Type::boolean, "true or false, without quotes");
    case Key::sampling_params:
      return unless(member.type == Type::object || (member.type == Type::list && member.number > 0),
                    "an object or a list of objects");
    case Key::stream_options:
    case Key::parameters:
    case Key::options:
      return unless(member.type == Type::object, "an object");
    default:
      return {};
  }
}

double largest(const Outline& outline, bool (*among)(Key)) {
  double most = 1;
  for (const Member& member : outline.members) {
    if (among(member.key)) most = std::max(most, member.number);
  }
  return most;
}

Verdict check_members(const Outline& outline) {
  for (const Member& member : outline.members) {
    const std::string_view wanted = wanted_type(member);
    if (wanted.empty()) continue;
    return unmeterable(
        fmt::format("its '{}' has a type that servers read in different ways. Send {}.",
                    name_of(member.key), wanted));
  }
  if (largest(outline, is_multiplier) * largest(outline, is_batch) > max_sequences) {
    return unmeterable(
        fmt::format("it asks for too many sequences. Ask for at most {}.", max_sequences));
  }
  return std::nullopt;
}

// A negative bound is none, and so is one that an engine's 32 bits would turn negative.
std::optional<std::int64_t> bound_of(const Member& member) {
  if (member.type == Type::null || member.number < 0 || member.number > INT32_MAX) return {};
  return static_cast<std::int64_t>(member.number);
}

// Changes to a body, made in one pass. Only what follows the first of them is moved.
class Editor {
 public:
  Editor(const Outline& outline, std::string& body)
      : outline_{outline}, body_{body}, top_members_{outline.sections.back().all_members} {
    edits_.clear();
  }

  void set(const Member& member, const auto& value) { put(member.value, "{}", value); }
  void rename(const Member& member, Key key) { put(member.name, R"("{}")", name_of(key)); }

  void set(const Section& section, Key key, const auto& value) {
    if (const Member* member = outline_.find(section, key)) return set(*member, value);
    const bool first = (section.key == Key::root ? top_members_++ : section.all_members) == 0;
    put({section.close, section.close}, R"({}"{}":{})", first ? "" : ",", name_of(key), value);
  }

  // Gives the body an object of options that it lacks.
  void add_section(Key holder, Key key, const auto& value) {
    Text object;
    fmt::format_to(fmt::appender{object}, R"({{"{}":{}}})", name_of(key), value);
    set(outline_.sections.back(), holder, std::string_view{object.data(), object.size()});
  }

  // For one member of the body itself, before any is added.
  void remove(const Member& member) {
    Span span{member.name.begin, member.value.end};
    if (body_[span.end] == ',') {
      ++span.end;
    } else if (top_members_ > 1) {
      span.begin = body_.rfind(',', span.begin);
    }
    --top_members_;
    put(span, "");
  }

  void apply() {
    if (edits_.empty()) return;
    std::ranges::sort(edits_, {},
                      [](const Edit& edit) { return std::pair{edit.at.begin, edit.order}; });
    const std::size_t start = edits_.front().at.begin;
    std::size_t done = start;
    fmt::memory_buffer edited;
    for (const Edit& edit : edits_) {
      edited.append(std::string_view{body_}.substr(done, edit.at.begin - done));
      edited.append(edit.text);
      done = edit.at.end;
    }
    body_.replace(start, done - start, edited.data(), edited.size());
  }

 private:
  using Text = fmt::basic_memory_buffer<char, 64>;
  struct Edit {
    Span at;
    std::size_t order = 0;
    Text text;
  };

  template <class... Values>
  void put(Span at, fmt::format_string<const Values&...> format, const Values&... values) {
    Edit& edit = edits_.emplace_back();
    edit.at = at;
    edit.order = edits_.size();
    fmt::format_to(fmt::appender{edit.text}, format, values...);
  }

  static thread_local inline std::vector<Edit> edits_;
  const Outline& outline_;
  std::string& body_;
  std::size_t top_members_;
};

// Finds the bound that a request asks for, and holds it to the cap.
class Bounder {
 public:
  Bounder(const OutputBound& place, const Outline& outline, std::optional<std::int64_t> cap,
          Editor& editor)
      : place_{place}, outline_{outline}, cap_{cap}, editor_{editor} {}

  void apply(Prepared& prepared) {
    bool found = false;
    for (const Section& section : outline_.sections) {
      if (section.key != place_.holder) continue;
      found = true;
      bound_section(section);
    }
    if (!found) {
      const std::optional given = give(place_.preset);
      if (given) editor_.add_section(place_.holder, place_.key, *given);
    }
    prepared.output = endless_ ? std::nullopt : std::optional{most_};
    prepared.own_bound = cap_ && !named_ && !place_.preset;
  }

 private:
  // Engines differ in which spelling wins, so the largest counts and each is held to the cap.
  void bound_section(const Section& section) {
    const Member* main = outline_.find(section, place_.key);
    const Member* alias = nullptr;
    for (const Member& member : outline_.members_of(section)) {
      if (!is_set(&member) || !spells(member.key, place_)) continue;
      alias = &member;
      hold(member);
    }
    if (is_set(main)) return;
    if (alias == nullptr) {
      // Among options, null lifts the preset.
      const bool lifted = main != nullptr && place_.holder != Key::root;
      const std::optional given = give(lifted ? std::nullopt : place_.preset);
      if (given) editor_.set(section, place_.key, *given);
    } else if (cap_ && main == nullptr) {
      // Some engines do not read the alias, and TGI refuses it beside the main spelling.
      editor_.rename(*alias, place_.key);
    } else if (cap_) {
      editor_.set(*main, most_);
    }
  }

  void hold(const Member& member) {
    const std::optional asked = bound_of(member);
    named_ = named_ || asked;
    // Ollama takes 0 as no bound.
    const std::optional held =
        cap_ ? std::clamp<std::int64_t>(asked.value_or(*cap_), 1, *cap_) : asked;
    if (held != asked) editor_.set(member, *held);
    count(held);
  }

  // The bound for a request that names none.
  std::optional<std::int64_t> give(std::optional<std::int64_t> preset) {
    const std::optional given = cap_ ? std::min(*cap_, preset.value_or(*cap_)) : cap_;
    count(given);
    return given;
  }

  void count(std::optional<std::int64_t> bound) {
    endless_ = endless_ || !bound;
    most_ = std::max(most_, bound.value_or(0));
  }

  const OutputBound& place_;
  const Outline& outline_;
  std::optional<std::int64_t> cap_;
  Editor& editor_;
  std::int64_t most_ = 0;
  bool endless_ = false;
  bool named_ = false;
};

// False if the client has asked already.
bool ask_for_usage(const Outline& outline, Editor& editor) {
  const auto options = std::ranges::find(outline.sections, Key::stream_options, &Section::key);
  if (options == outline.sections.end()) {
    editor.add_section(Key::stream_options, Key::include_usage, true);
    return true;
  }
  if (is_true(outline.find(*options, Key::include_usage))) return false;
  editor.set(*options, Key::include_usage, true);
  return true;
}

}  // namespace

bool is_compressed(const apf::Headers& fields) {
  const std::string_view encoding = fields.find("content-encoding").value_or("");
  return !encoding.empty() && !same_ignoring_case(encoding, "identity");
}

Verdict read_request(Call& call, std::string& body, Outline& outline) {
  const std::string_view type = call.request.header("content-type").value_or("");
  if (call.route->kind == Route::Kind::metered_form &&
      starts_ignoring_case(type, "multipart/form-data")) {
    return outline_form(type, body, outline);
  }
  if (Verdict refusal = outline_json(body, outline)) return refusal;
  if (const Route& meant = with_inputs(*call.route);
      &meant != call.route && outline.find(Key::inputs) != nullptr) {
    if (outline.find(Key::text) != nullptr || outline.find(Key::input_ids) != nullptr) {
      return unmeterable("it has the input of both TGI and SGLang. Send 'inputs' or 'text'.");
    }
    call.route = &meant;
    call.dialect = meant.dialect;
  }
  return check_members(outline);
}

Verdict require_usage(const Outline& outline) {
  if (is_true(outline.find(Key::background))) {
    return unmeterable("'background' lets the work go on after the reply. Send it without.");
  }
  if (is_set(outline.find(Key::response_fields))) {
    return unmeterable(
        "'response_fields' takes the token counts out of the reply. Send it without.");
  }
  return std::nullopt;
}

Prepared prepare_request(const Route& route, const Outline& outline,
                         std::optional<std::int64_t> cap, std::string& body) {
  Prepared prepared{.output = 0};
  if (outline.sections.empty()) return prepared;
  prepared.samples = static_cast<std::int64_t>(largest(outline, is_multiplier));
  prepared.sequences = prepared.samples * static_cast<std::int64_t>(largest(outline, is_batch));

  Editor editor{outline, body};
  if (const Member* priority = outline.find(Key::priority)) editor.remove(*priority);
  if (cap) cap = std::min<std::int64_t>(*cap, INT32_MAX);
  if (route.bound) Bounder{*route.bound, outline, cap, editor}.apply(prepared);
  if (route.usage_on_request && is_true(outline.find(Key::stream))) {
    prepared.hides_usage = ask_for_usage(outline, editor);
  }
  editor.apply();
  return prepared;
}

// Only the start is read: further on, an error may quote the caller's own text.
bool says_bound_exceeds_context(std::string_view error) {
  constexpr auto phrases =
      std::to_array<std::string_view>({"maximum context length", "This model supports at most",
                                       "tokens + `max_new_tokens` must be"});
  const std::string_view start = error.substr(0, 200);
  return std::ranges::any_of(phrases, [start](std::string_view phrase) {
    return start.find(phrase) != std::string::npos;
  });
}

void lift_bound(const Route& route, const Outline& outline, std::string& body) {
  Editor editor{outline, body};
  for (const Member& member : outline.members) {
    if (spells(member.key, *route.bound)) editor.set(member, "null");
  }
  editor.apply();
}

Refusal preempted() {
  return {Reason::preempted,
          "The request ran on a borrowed seat, which its owner needed back. Send it again.",
          std::chrono::seconds{1}};
}

void price(const TokenDemand& demand, const config::Backend& backend, Call& call) {
  const Tokens reserved = demand.reservation();
  call.demand = demand;
  call.cost.tokens = weigh(reserved, backend.token_cost);
  if (backend.tokens_per_seat == 0) return;
  const std::int64_t seats = (reserved.input + reserved.output - 1) / backend.tokens_per_seat + 1;
  call.cost.initial_seats =
      static_cast<std::int32_t>(std::clamp<std::int64_t>(seats, 1, INT32_MAX));
}

}  // namespace fairgate::policy
