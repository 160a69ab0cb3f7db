#include "config/field.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "config/duration.hpp"

namespace fairgate::config {

using nlohmann::json;

namespace {

constexpr std::int64_t max_bytes = std::int64_t{1} << 40U;
// Far from where adding it to a clock's reading could overflow.
constexpr Duration max_duration = std::chrono::days{366};

std::string_view type_of(const json& value) {
  if (value.is_object()) return "a mapping";
  if (value.is_array()) return "a list";
  if (value.is_string()) return "text";
  if (value.is_boolean()) return "a boolean";
  return value.is_number_integer() ? "a number" : "a fraction, or a number too large";
}

std::optional<double> parse_quantity(std::string_view text) {
  static const std::vector<std::pair<std::string_view, double>> suffixes{
      {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}, {"k", 1e3},
      {"M", 1e6},     {"G", 1e9},     {"T", 1e12},    {"", 1}};
  const auto& [suffix, scale] = *std::find_if(
      suffixes.begin(), suffixes.end(), [&](const auto& s) { return text.ends_with(s.first); });
  const auto number = to_number<double>(text.substr(0, text.size() - suffix.size()));
  if (!number) return std::nullopt;
  return std::ceil(*number * scale);
}

const Lines* find_member(const Lines* lines, std::string_view key) {
  if (lines == nullptr) return nullptr;
  const auto found = std::partition_point(lines->children.begin(), lines->children.end(),
                                          [&](const Lines& child) { return child.key < key; });
  return found != lines->children.end() && found->key == key ? &*found : nullptr;
}

}  // namespace

struct Field::Source {
  std::shared_ptr<Document> document;
  std::string file;
  Diagnostics* diagnostics = nullptr;
  UnknownFields unknown = UnknownFields::refuse;
  std::string label;
  std::set<std::string> mistyped;  // Field paths.
  std::size_t errors = 0;
};

Field::Field(Document document, std::string file, Diagnostics& diagnostics, UnknownFields unknown)
    : source_{std::make_shared<Source>(Source{std::make_shared<Document>(std::move(document)),
                                              std::move(file), &diagnostics, unknown})},
      slot_{source_->document->value.get()},
      lines_{&source_->document->lines},
      line_{lines_->line} {}

Field Field::flag(std::string name, const std::string& value, Diagnostics& diagnostics) {
  return {Document{std::make_shared<json>(value.empty() ? json() : json(value))}, std::move(name),
          diagnostics};
}

json* Field::value() const {
  json* found = slot_;
  if (parent_ != nullptr) {
    const auto member = parent_->find(key_);
    if (member != parent_->end()) found = &*member;
  }
  return found != nullptr && !found->is_null() ? found : nullptr;
}

Field Field::child(std::string path, const Lines* lines) const {
  Field field = *this;
  field.slot_ = field.parent_ = nullptr;
  field.path_ = std::move(path);
  field.lines_ = lines;
  if (lines != nullptr) field.line_ = lines->line;
  return field;
}

Field Field::operator[](std::string_view key) const {
  const std::string shown = has_control(key) ? quote(key) : std::string{key};
  Field member = child(path_.empty() ? shown : path_ + "." + shown, find_member(lines_, key));
  member.key_ = key;
  if (expect(is_mapping(), "a mapping")) {
    member.parent_ = value();
  } else if (present()) {
    member.muted_ = true;
  }
  return member;
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  if (!expect(present() && value()->is_array(), "a list")) return fields;
  for (json& item : *value()) {
    const std::size_t index = fields.size();
    fields.push_back(child(fmt::format("{}[{}]", path_, index), &lines_->children.at(index)));
    fields.back().slot_ = &item;
  }
  return fields;
}

std::vector<std::string> Field::keys() const {
  std::vector<std::string> names;
  if (!expect(is_mapping(), "a mapping")) return names;
  for (const auto& member : value()->get_ref<json::object_t&>()) names.push_back(member.first);
  return names;
}

Field Field::as_object(std::string label) const {
  Field object = *this;
  object.source_ = std::make_shared<Source>(Source{
      source_->document, source_->file, source_->diagnostics, source_->unknown, std::move(label)});
  object.path_.clear();
  return object;
}

bool Field::present() const { return value() != nullptr; }
bool Field::is_text() const { return present() && value()->is_string(); }
bool Field::is_mapping() const { return present() && value()->is_object(); }
const std::string& Field::file() const { return source_->file; }
std::string Field::where() const { return fmt::format("{}:{}", file(), line_); }
std::size_t Field::errors() const { return source_->errors; }

std::string Field::json_text() const {
  return present() ? value()->dump(4, ' ', false, json::error_handler_t::replace) : "null";
}

void Field::allow(const Words& known) const {
  for (const std::string& key : keys()) {
    if (!contains(known, key)) {
      (*this)[key].unknown("field", key, known);
    } else if (value()->at(key).is_null()) {
      value()->erase(key);
    }
  }
}

bool Field::expect(bool right, std::string_view type) const {
  if (!present() || right) return present();
  std::string fix = fmt::format("write {} here", type);
  if (type == "text" && value()->is_primitive()) {
    fix = "put it in quotes: YAML reads 1.0, yes, no, on and off as other types";
  } else if (is_text() && !type.ends_with("list") && !type.ends_with("mapping")) {
    fix += ", without quotes";
  }
  error(fmt::format("must be {}, but is {}", type, type_of(*value())), std::move(fix));
  source_->mistyped.insert(path_);
  return false;
}

std::string Field::text() const {
  return expect(is_text(), "text") ? value()->get<std::string>() : std::string{};
}

std::string Field::required_text(std::string_view fix) const {
  std::string found = text();
  if (found.empty()) error(present() ? "must not be empty" : "is required", std::string{fix});
  return found;
}

std::vector<std::string> Field::texts() const {
  std::vector<std::string> found;
  for (const Field& item : items()) {
    if (!item.present()) item.set("");
    found.push_back(item.text());
  }
  return found;
}

std::optional<std::size_t> Field::choice(const Words& words) const {
  if (!expect(is_text(), "text")) return std::nullopt;
  const std::string word = text();
  const auto found = std::find(words.begin(), words.end(), word);
  if (found != words.end()) return found - words.begin();
  error(quote(word) + " is not supported", suggest(word, words));
  return std::nullopt;
}

std::optional<std::size_t> Field::required_choice(const Words& words) const {
  if (!present()) error("is required", suggest("", words));
  return choice(words);
}

std::optional<bool> Field::boolean() const {
  if (!expect(present() && value()->is_boolean(), "true or false")) return std::nullopt;
  return value()->get<bool>();
}

std::optional<std::int64_t> Field::integer(Range range) const {
  if (!expect(present() && value()->is_number_integer(), "a whole number")) return std::nullopt;
  const auto number = value()->get<std::int64_t>();
  if (number >= range.min && number <= range.max) return number;
  error(fmt::format("{} is out of range", number),
        fmt::format("use a number from {} to {}", range.min, range.max));
  return std::nullopt;
}

std::optional<Duration> Field::duration(Duration least) const {
  if (!present()) return std::nullopt;
  const auto parsed = parse_duration_with_days(is_text() ? text() : json_text());
  if (!parsed) {
    error("is not a duration", "write a number and a unit, such as 250ms, 30s, 1h30m or 1d");
  } else if (*parsed < least || *parsed > max_duration) {
    error(format_duration(*parsed) + " is out of range",
          least > Duration{} ? "use more than 0s and at most 366d" : "use 0s to 366d");
  } else {
    return parsed;
  }
  return std::nullopt;
}

std::size_t Field::choice_or(std::size_t fallback, const Words& words) const {
  if (!present()) set(words.at(fallback));
  return choice(words).value_or(fallback);
}

bool Field::boolean_or(bool fallback) const {
  if (!present()) write(fallback);
  return boolean().value_or(fallback);
}

std::int32_t Field::integer_or(std::int32_t fallback, Range range) const {
  if (!present()) set(fallback);
  return static_cast<std::int32_t>(integer(range).value_or(fallback));
}

std::int32_t Field::nonzero_or(std::int32_t fallback, Range range) const {
  if (present() && *value() == 0) erase();
  return integer_or(fallback, range);
}

double Field::number_or(double fallback, Range range) const {
  if (!present()) write(fallback);
  if (!expect(present() && value()->is_number(), "a number")) return fallback;
  const auto number = value()->get<double>();
  if (number < static_cast<double>(range.min) || number > static_cast<double>(range.max)) {
    error(fmt::format("{} is out of range", number),
          fmt::format("use a number from {} to {}", range.min, range.max));
  }
  return number;
}

Duration Field::duration_or(Duration fallback, Duration least) const {
  if (!present()) set(format_duration(fallback));
  return duration(least).value_or(fallback);
}

std::size_t Field::bytes_or(std::size_t fallback) const {
  if (!present()) {
    write(fallback);
    return fallback;
  }
  const auto bytes = parse_quantity(is_text() ? text() : json_text());
  if (bytes && *bytes >= 1 && *bytes <= max_bytes) return static_cast<std::size_t>(*bytes);
  error("is not a size from 1 byte to 1Ti", "write bytes, or a quantity such as 512Ki, 3Mi or 1G");
  return fallback;
}

void Field::mapping(const Words& known) const {
  if (!present()) write(json::object());
  allow(known);
}

void Field::write(json value) const {
  if (slot_ != nullptr) {
    *slot_ = std::move(value);
  } else if (parent_ != nullptr) {
    (*parent_)[key_] = std::move(value);
  }
}

void Field::set(std::string_view text) const { write(text); }
void Field::set(std::int64_t number) const { write(number); }
void Field::set_null() const { write(nullptr); }

void Field::erase() const {
  if (parent_ != nullptr) parent_->erase(key_);
}

void Field::report(Severity severity, std::string problem, std::string fix) const {
  if (muted_ || source_->mistyped.contains(path_)) return;
  if (severity == Severity::error) ++source_->errors;
  source_->diagnostics->push_back(
      {severity, file(), line_, path_, std::move(problem), std::move(fix), source_->label});
}

void Field::error(std::string problem, std::string fix) const {
  report(Severity::error, std::move(problem), std::move(fix));
}

void Field::warn(std::string problem, std::string fix) const {
  report(Severity::warning, std::move(problem), std::move(fix));
}

void Field::note(std::string problem) const { report(Severity::note, std::move(problem), ""); }

void Field::forbid(std::string_view problem) const {
  if (present()) error(std::string{problem}, "remove it");
}

void Field::unknown(std::string_view what, std::string_view name, const Words& known) const {
  if (source_->unknown == UnknownFields::refuse) {
    error(fmt::format("unknown {}", what), suggest(name, known));
  }
}

}  // namespace fairgate::config
