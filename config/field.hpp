// A place in a document, present or not, that is read as a type and reports its own faults.
//
// A reader never stops: a bad value is reported and reads as absent, and nothing more is said of
// a value of the wrong type or of what it should have held. Null is absent, as in Kubernetes.
// Defaults are written into the document, which thus ends as the defaulted object.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "apf/units.hpp"
#include "config/diagnostic.hpp"
#include "config/document.hpp"
#include "config/text.hpp"

namespace fairgate::config {

enum class UnknownFields { refuse, ignore };

struct Range {
  std::int64_t min = std::numeric_limits<std::int32_t>::min();
  std::int64_t max = std::numeric_limits<std::int32_t>::max();
};

class Field {
 public:
  // The root of a document. `diagnostics` must outlive it and every Field reached from it.
  Field(Document document, std::string file, Diagnostics& diagnostics,
        UnknownFields unknown = UnknownFields::refuse);
  // A flag's value, so that one reader serves flags and files. An empty value is absent.
  static Field flag(std::string name, const std::string& value, Diagnostics& diagnostics);

  [[nodiscard]] Field operator[](std::string_view key) const;
  [[nodiscard]] std::vector<Field> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;
  // This value as an object of its own: field paths start here, and messages carry the label.
  [[nodiscard]] Field as_object(std::string label) const;

  [[nodiscard]] bool present() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool is_mapping() const;
  [[nodiscard]] const std::string& file() const;
  [[nodiscard]] std::string where() const;  // FILE:LINE.
  [[nodiscard]] std::string json_text() const;
  // Reports each key that is not among these.
  void allow(const Words& known) const;
  // Reports a value that is absent or none of these.
  void require(const Words& words) const { (void)required_choice(words); }

  [[nodiscard]] std::string text() const;  // Empty if absent.
  [[nodiscard]] std::string required_text(std::string_view fix) const;
  [[nodiscard]] std::vector<std::string> texts() const;
  // The index of the value among `words`.
  [[nodiscard]] std::optional<std::size_t> choice(const Words& words) const;
  [[nodiscard]] std::optional<std::size_t> required_choice(const Words& words) const;
  [[nodiscard]] std::optional<bool> boolean() const;
  [[nodiscard]] std::optional<std::int64_t> integer(Range range = {}) const;
  [[nodiscard]] std::optional<Duration> duration(Duration least = Duration{1}) const;

  // These write their default into the document.
  [[nodiscard]] std::size_t choice_or(std::size_t fallback, const Words& words) const;
  [[nodiscard]] bool boolean_or(bool fallback) const;
  [[nodiscard]] std::int32_t integer_or(std::int32_t fallback, Range range) const;
  // Go cannot tell 0 from absent in a field that is not a pointer.
  [[nodiscard]] std::int32_t nonzero_or(std::int32_t fallback, Range range) const;
  [[nodiscard]] double number_or(double fallback, Range range) const;
  [[nodiscard]] Duration duration_or(Duration fallback, Duration least = Duration{1}) const;
  // An integer or a Kubernetes quantity, such as 3Mi.
  [[nodiscard]] std::size_t bytes_or(std::size_t fallback) const;
  // As `allow`, after making an absent mapping, so that it can take defaults.
  void mapping(const Words& known) const;

  // Nothing is written where the parent is absent. Writing spoils Fields below this one.
  void set(std::string_view text) const;
  void set(std::int64_t number) const;
  void set_null() const;
  void erase() const;

  void error(std::string problem, std::string fix) const;
  void warn(std::string problem, std::string fix) const;
  void note(std::string problem) const;
  // Reports a value that is there and should not be.
  void forbid(std::string_view problem) const;
  // Reports a name that is none of `known`, unless unknown fields are ignored.
  void unknown(std::string_view what, std::string_view name, const Words& known) const;
  // How many errors this object has so far.
  [[nodiscard]] std::size_t errors() const;

  // Each item through `read`, less those for which it gives nothing.
  template <typename Read>
  [[nodiscard]] auto each(Read read) const {
    std::vector<typename std::invoke_result_t<Read, const Field&>::value_type> values;
    for (const Field& item : items()) {
      if (auto value = read(item)) values.push_back(std::move(*value));
    }
    return values;
  }

 private:
  struct Source;

  [[nodiscard]] nlohmann::json* value() const;
  [[nodiscard]] Field child(std::string path, const Lines* lines) const;
  // Whether the value is present and `right`; one that is present and not is reported.
  [[nodiscard]] bool expect(bool right, std::string_view type) const;
  void write(nlohmann::json value) const;
  void report(Severity severity, std::string problem, std::string fix) const;

  std::shared_ptr<Source> source_;
  nlohmann::json* slot_ = nullptr;    // Of a root or an item.
  nlohmann::json* parent_ = nullptr;  // Of a member, with its key.
  std::string key_;
  std::string path_;
  const Lines* lines_ = nullptr;
  int line_ = 0;  // Of the nearest value that is written in the file.
  bool muted_ = false;
};

}  // namespace fairgate::config
