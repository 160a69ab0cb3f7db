// Outlines a multipart/form-data body (RFC 7578), which is how audio is uploaded.
#include <cstring>
#include <optional>

#include "gateway/policy/inference/outline.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

// Takes the text up to the next `mark`, and the mark, off the front of `rest`.
std::optional<std::string_view> take_before(std::string_view& rest, std::string_view mark) {
  const void* found = memmem(rest.data(), rest.size(), mark.data(), mark.size());
  if (found == nullptr) return std::nullopt;
  const std::string_view taken{rest.begin(), static_cast<const char*>(found)};
  rest.remove_prefix(taken.size() + mark.size());
  return taken;
}

// The one value of a field's parameter. Nothing if there are several, or if it is escaped or
// extended (RFC 2231), since servers then disagree.
std::optional<std::string_view> parameter(std::string_view field, std::string_view name) {
  std::optional<std::string_view> found;
  while (!field.empty()) {
    std::string_view value = take_until(field, ';');
    const std::string_view key = trim(take_until(value, '='));
    if (!same_ignoring_case(key.substr(0, key.find('*')), name)) continue;
    value = trim(value);
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"')) {
      value = value.substr(1, value.size() - 2);
    }
    if (found || key.size() != name.size() || value.find_first_of("\\\"") != std::string::npos) {
      return std::nullopt;
    }
    found = value;
  }
  return found;
}

std::optional<std::string_view> part_name(std::string_view head) {
  constexpr std::string_view disposition = "content-disposition:";
  std::optional<std::string_view> name;
  for (bool seen = false; !head.empty();) {
    std::string_view line = take_until(head, '\n');
    if (!starts_ignoring_case(line, disposition)) continue;
    if (std::exchange(seen, true)) return std::nullopt;
    name = parameter(take_until(line, '\r'), "name");
  }
  return name;
}

Refusal broken_form() {
  return unmeterable(
      "its body is not a whole multipart form. Send parts that have one plain name each, with one "
      "model among them, and end with the closing boundary.");
}

}  // namespace

Verdict outline_form(std::string_view content_type, std::string_view body, Outline& outline) {
  outline.clear();
  const std::string_view boundary = parameter(content_type, "boundary").value_or("");
  const std::string delimiter = std::string{"\r\n--"}.append(boundary);
  if (boundary.empty() || !take_before(body, std::string_view{delimiter}.substr(2))) {
    return broken_form();
  }
  for (bool has_model = false; !body.starts_with("--");) {
    std::optional content = take_before(body, delimiter);
    const std::optional head = content ? take_before(*content, "\r\n\r\n") : std::nullopt;
    const std::optional name = head ? part_name(*head) : std::nullopt;
    if (!name) return broken_form();
    if (name == "model") {
      if (std::exchange(has_model, true)) return broken_form();
      if (Verdict refusal = name_model(*content, outline)) return refusal;
    } else if (name == "file") {
      ++outline.input.media;
    } else {
      outline.input.text_bytes += std::ssize(*content);
    }
  }
  return std::nullopt;
}

}  // namespace fairgate::policy
