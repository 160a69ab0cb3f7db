#include "gateway/policy/inference/outline.hpp"

#include <simdjson.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <span>

#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

namespace json = simdjson::ondemand;
using Type = Member::Type;

static_assert(body_slack_bytes >= simdjson::SIMDJSON_PADDING);

// In the order of Key.
constexpr auto key_names = std::to_array<std::string_view>({"model",
                                                            "stream",
                                                            "priority",
                                                            "background",
                                                            "response_fields",
                                                            "max_tokens",
                                                            "max_completion_tokens",
                                                            "max_output_tokens",
                                                            "n_predict",
                                                            "max_new_tokens",
                                                            "num_predict",
                                                            "n",
                                                            "n_cmpl",
                                                            "best_of",
                                                            "stream_options",
                                                            "parameters",
                                                            "sampling_params",
                                                            "options",
                                                            "include_usage",
                                                            "prompt",
                                                            "text",
                                                            "input_ids",
                                                            "inputs"});
static_assert(key_names.size() == static_cast<std::size_t>(Key::root));

// Under these, an address or an encoded blob is a medium, whose size says nothing of its tokens.
constexpr auto media_names = std::to_array<std::string_view>(
    {"image_url", "images", "image_data", "input_audio", "audio_url", "audio_data", "video_url",
     "video_data", "source", "file_data", "multimodal_data", "prompt_embeds", "input_embeds"});

constexpr std::string_view whitespace = " \t\r\n";
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::size_t sample_bytes = 4096;
// A bare prompt grows from turn to turn, so only its start is the same in all of them.
constexpr std::size_t prompt_opening_bytes = 512;
// A parser's index takes up to four times the largest body that it has read.
constexpr std::size_t kept_parser_bytes = 8 * config::mebibyte;

bool holds_options(Key key) { return key >= Key::stream_options && key <= Key::options; }

// Go's JSON reader ignores letter case, in which the long s and the Kelvin sign are `s` and `k`.
bool folds_to(std::string_view name, std::string_view plain) {
  if (name.size() < plain.size()) return false;
  for (const char letter : plain) {
    const std::string_view wide = letter == 's' ? "\u017F" : letter == 'k' ? "\u212A" : "";
    if (!name.empty() && to_lower(name.front()) == letter) {
      name.remove_prefix(1);
    } else if (!wide.empty() && name.starts_with(wide)) {
      name.remove_prefix(wide.size());
    } else {
      return false;
    }
  }
  return name.empty();
}

// The size of a string once its escapes are undone, judged by its start.
std::int64_t unescaped_size(std::string_view raw) {
  const std::string_view sample = raw.substr(0, sample_bytes);
  std::size_t saved = 0;
  for (auto at = sample.find('\\'); at < sample.size() - 1; at = sample.find('\\', at + 2)) {
    saved += sample[at + 1] != 'u' ? 1U : sample.substr(at + 2).starts_with('0') ? 4U : 3U;
  }
  const std::size_t spared = saved == 0 ? 0 : raw.size() * saved / sample.size();
  return static_cast<std::int64_t>(raw.size() - std::min(spared, raw.size()));
}

bool is_medium(std::string_view raw) {
  const std::string_view sample = raw.substr(0, sample_bytes);
  return (raw.size() >= 64 || raw.starts_with("http") || raw.starts_with("data:")) &&
         std::ranges::all_of(sample, [](char c) { return c > ' ' && c <= '~'; });
}

// Thrown at most once, and only for a body that is refused.
struct Unmeterable {
  Refusal refusal;
};

class Walker {
 public:
  Walker(std::string_view body, json::document& document, Outline& outline)
      : body_{body}, document_{document}, outline_{outline} {}

  void read_body() {
    read_section(document_.get_object(), Key::root);
    if (position() != body_.size()) throw simdjson::simdjson_error{simdjson::TRAILING_CONTENT};
  }

 private:
  // What the members above a value say about it.
  struct Place {
    std::size_t depth = 1;
    bool in_list = false;
    bool media = false;
    bool conversation = false;
    std::size_t opening_bytes = 0;  // How much of a string here belongs to the opening.
  };

  [[nodiscard]] std::size_t offset(const char* at) const {
    return static_cast<std::size_t>(at - body_.data());
  }

  [[nodiscard]] Span span_of(std::string_view part) const {
    return {offset(part.begin()), offset(part.end())};
  }

  // Of the next token.
  [[nodiscard]] std::size_t position() {
    const char* next = nullptr;
    return document_.current_location().get(next) == simdjson::SUCCESS ? offset(next)
                                                                       : body_.size();
  }

  // As it is written, without its quotes.
  [[nodiscard]] std::string_view raw_name(json::field& field) const {
    const std::size_t begin = offset(field.key().raw());
    const std::size_t end = body_.rfind('"', span_of(field.value().raw_json_token()).begin - 1);
    return body_.substr(begin, end - begin);
  }

  [[nodiscard]] std::string_view raw_string(json::value value) const {
    const std::string_view token = value.raw_json_token();
    // simdjson would skip such a string as the name of a member.
    if (body_.substr(span_of(token).end).starts_with(':')) {
      throw simdjson::simdjson_error{simdjson::TAPE_ERROR};
    }
    return token.substr(1, token.rfind('"') - 1);
  }

  void read_section(json::object object, Key key) {
    std::array<Member, key_names.size()>& found = found_[key == Key::root ? 0 : 1];
    Section section{key};
    for (json::field field : object) {
      ++section.all_members;
      const std::string_view raw = raw_name(field);
      const std::string_view name =
          raw.find('\\') == std::string_view::npos ? raw : field.unescaped_key().value();
      const std::optional known = recognise(name, std::span{found}.first(section.count));
      if (!known) {
        if (name == "previous_response_id") outline_.input.partial = true;
        measure(field.value(), top_place(name));
        continue;
      }
      Member& member = found[section.count++];
      member = {*known};
      member.name = {span_of(raw).begin - 1, span_of(raw).end + 1};
      read_member(field.value(), key == Key::root, member);
    }
    section.first = outline_.members.size();
    section.close = body_.rfind('}', position() - 1);
    outline_.members.insert(outline_.members.end(), found.begin(), found.begin() + section.count);
    outline_.sections.push_back(section);
    if (std::ssize(outline_.sections) > max_sequences) {
      throw Unmeterable{unmeterable("it has too many sets of options. Send a smaller batch.")};
    }
  }

  static std::optional<Key> recognise(std::string_view name, std::span<const Member> earlier) {
    const bool plain = std::ranges::all_of(name, [](char c) { return c >= '_' && c <= 'z'; });
    const auto* known = std::ranges::find_if(key_names, [&](std::string_view candidate) {
      return plain ? name == candidate : folds_to(name, candidate);
    });
    if (known == key_names.end()) return std::nullopt;
    const auto key = static_cast<Key>(known - key_names.begin());
    if (plain && std::ranges::count(earlier, key, &Member::key) == 0) return key;
    throw Unmeterable{unmeterable("it has '" + std::string{*known} +
                                  "' twice or in other letter case, which servers read in "
                                  "different ways. Send it once, in lower case.")};
  }

  void read_member(json::value value, bool at_top, Member& member) {
    const std::string_view token = value.raw_json_token();
    member.value = span_of(token);
    const bool options = at_top && holds_options(member.key);
    const Place place{.opening_bytes = member.key >= Key::prompt ? prompt_opening_bytes : 0};
    switch (value.type()) {
      case json::json_type::object:
        member.type = Type::object;
        return options ? read_section(value.get_object(), member.key) : measure(value, place);
      case json::json_type::array:
        member.type = Type::list;
        for (json::value item : value.get_array()) {
          if (item.type() != json::json_type::number) ++member.number;
          if (options) {
            read_section(item.get_object(), member.key);
          } else {
            measure(item, {.in_list = true});
          }
        }
        return;
      case json::json_type::string:
        member.type = Type::string;
        if (!at_top || member.key != Key::model) return measure(value, place);
        if (Verdict refusal = name_model(value.get_string(), outline_)) throw Unmeterable{*refusal};
        return;
      case json::json_type::number:
        member.type = Type::number;
        member.number = value.get_double();
        return;
      case json::json_type::boolean:
        member.type = Type::boolean;
        member.number = value.get_bool().value() ? 1 : 0;
        return;
      default:
        return measure(value, place);
    }
  }

  static Place top_place(std::string_view name) {
    const bool conversation = name == "messages" || name == "input";
    const bool opens = conversation || name == "system" || name == "instructions";
    return {.media = std::ranges::count(media_names, name) > 0,
            .conversation = conversation,
            .opening_bytes = opens ? sample_bytes : 0};
  }

  // Visits every value, since simdjson checks only what is visited.
  void measure(json::value value, Place place) {
    if (++place.depth > max_json_depth) throw simdjson::simdjson_error{simdjson::DEPTH_ERROR};
    switch (value.type()) {
      case json::json_type::object:
        return measure_object(value.get_object(), place);
      case json::json_type::array:
        place.in_list = true;
        for (json::value item : value.get_array()) measure(item, place);
        return;
      case json::json_type::string:
        return measure_string(raw_string(value), place);
      case json::json_type::number:
        static_cast<void>(value.get_double().value());
        if (place.in_list && !place.media) ++outline_.input.token_ids;
        return;
      case json::json_type::boolean:
        return static_cast<void>(value.get_bool().value());
      default:
        const std::string_view token = value.raw_json_token();
        if (token.substr(0, token.find_first_of(whitespace)) == "null") return;
        throw simdjson::simdjson_error{simdjson::N_ATOM_ERROR};
    }
  }

  // Names count as text: those of a tool's schema are, and a message's stand in for its template.
  void measure_object(json::object object, const Place& place) {
    bool from_user = false;
    for (json::field field : object) {
      const std::string_view name = raw_name(field);
      outline_.input.text_bytes += std::ssize(name);
      if (name == "role") from_user = field.value().raw_json_token().starts_with(R"("user")");
      measure(field.value(), {.depth = place.depth,
                              .media = place.media || std::ranges::count(media_names, name) > 0,
                              .opening_bytes = (name == "content" || name == "text") &&
                                                       !(place.conversation && opening_over_)
                                                   ? place.opening_bytes
                                                   : 0});
    }
    if (place.conversation && from_user) opening_over_ = true;
  }

  void measure_string(std::string_view raw, const Place& place) {
    if (place.media && is_medium(raw)) {
      ++outline_.input.media;
      return;
    }
    outline_.input.text_bytes += unescaped_size(raw);
    // A sum, since the members of a body come in any order.
    const std::string_view opening = raw.substr(0, place.opening_bytes);
    if (!opening.empty()) outline_.opening += XXH3_64bits(opening.data(), opening.size());
  }

  // The members of the body, and of the options being read. No key occurs twice in either.
  static thread_local inline std::array<std::array<Member, key_names.size()>, 2> found_;
  std::string_view body_;
  json::document& document_;
  Outline& outline_;
  bool opening_over_ = false;
};

Refusal broken_json(simdjson::error_code error) {
  if (error == simdjson::DEPTH_ERROR) {
    return unmeterable("its JSON is nested more than " + std::to_string(max_json_depth) +
                       " deep. Send flatter JSON.");
  }
  return unmeterable(std::string{"its body is not a JSON object in UTF-8 ("} +
                     simdjson::error_message(error) + "). Send valid JSON.");
}

}  // namespace

const Member* Outline::find(const Section& section, Key key) const {
  const auto own = members_of(section);
  const auto found = std::ranges::find(own, key, &Member::key);
  return found != own.end() ? &*found : nullptr;
}

void Outline::clear() {
  model.clear();
  input = {};
  opening = 0;
  members.clear();
  sections.clear();
}

std::string_view name_of(Key key) { return key_names.at(static_cast<std::size_t>(key)); }

Refusal unmeterable(std::string_view problem) {
  return {Reason::bad_request, std::string{"The request cannot be metered: "}.append(problem)};
}

Verdict name_model(std::string_view name, Outline& outline) {
  if (name.size() > max_model_bytes || !simdjson::validate_utf8(name) ||
      std::ranges::any_of(name, [](unsigned char c) { return c < ' '; })) {
    return unmeterable("its model is no name. Send one line of at most " +
                       std::to_string(max_model_bytes) + " bytes of UTF-8.");
  }
  outline.model = name;
  return std::nullopt;
}

Verdict outline_json(std::string& body, Outline& outline) {
  thread_local json::parser parser;
  outline.clear();
  if (body.capacity() < body.size() + simdjson::SIMDJSON_PADDING) {
    body.reserve(body.size() + body_slack_bytes);
  }
  const std::size_t start = body.starts_with(byte_order_mark) ? byte_order_mark.size() : 0;
  Verdict refusal;
  try {
    json::document document =
        parser.iterate(body.data() + start, body.size() - start, body.capacity() - start);
    Walker{body, document, outline}.read_body();
  } catch (const simdjson::simdjson_error& error) {
    refusal = broken_json(error.error());
  } catch (Unmeterable& error) {
    refusal = std::move(error.refusal);
  }
  if (parser.capacity() > kept_parser_bytes) parser = json::parser{};
  return refusal;
}

}  // namespace fairgate::policy
