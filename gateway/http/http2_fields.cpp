#include "gateway/http/http2_fields.hpp"

#include <charconv>

#include "gateway/policy/text.hpp"

namespace fairgate::http {
namespace {

// What HTTP/1.1 spends on a field besides its name and value, so that one bound serves both.
constexpr std::size_t field_overhead_bytes = 4;

// In a compression table that callers share, one could guess another's secret (RFC 7541, 7.1).
bool is_secret(const Field& field) {
  return field.never_indexed || field.id == Name::authorization || field.id == Name::x_api_key ||
         field.id == Name::cookie || field.id == Name::other_secret;
}

std::uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
}

}  // namespace

void Http2Reader::begin(bool trailers) {
  trailers_ = trailers;
  fields_ = bytes_ = 0;
  fault_.reset();
  cookie_.clear();
  head_ = trailers ? nullptr : std::make_unique<Head>();
  if (head_) head_->version = 20;
}

void Http2Reader::take(std::string_view name, std::string_view value, bool never_indexed) {
  bytes_ += name.size() + value.size() + field_overhead_bytes;
  if (bytes_ > max_head_bytes(reads_)) fault_ = too_large;
  if (fault_) return;
  if (name.starts_with(':')) return take_pseudo_header(name, value);
  if (++fields_ > max_fields) fault_ = too_large;

  const Field field{name, value, recognise(name), never_indexed};
  if (trailers_) return add_trailer(head_, field);
  if (field.id == Name::content_length) {
    std::from_chars(value.begin(), value.end(), head_->content_length.emplace());
  } else if (field.id == Name::host && reads_ == Reads::requests) {
    take_authority(value);
  } else if (field.id == Name::cookie) {
    cookie_.append(cookie_.empty() ? "" : "; ").append(value);
  } else {
    add_field(*head_, head_->keep(field));
  }
}

void Http2Reader::take_pseudo_header(std::string_view name, std::string_view value) {
  if (name == ":status") {
    std::from_chars(value.begin(), value.end(), head_->status);
  } else if (name == ":method") {
    head_->method = head_->keep(value);
  } else if (name == ":path") {
    head_->target = head_->keep(value);
  } else if (name == ":authority") {
    take_authority(value);
  }
}

void Http2Reader::take_authority(std::string_view value) {
  const bool is_first = head_->authority.empty();
  if (is_first) head_->authority = head_->keep(value);
  if (is_first ? !is_valid_authority(value) : !same_ignoring_case(value, head_->authority)) {
    fault_ = malformed(":authority and Host must name one valid host");
  }
}

std::optional<Fault> Http2Reader::finish(bool ends_stream) {
  if (fault_ || trailers_) return fault_;
  if (!cookie_.empty()) {
    head_->add("cookie", head_->keep(std::exchange(cookie_, {})), Name::cookie);
  }
  head_->has_body = !ends_stream && head_->may_have_body();
  return check_first_line(*head_, reads_);
}

Http2Block::Http2Block(std::initializer_list<Field> pseudo_headers, const Head& head) {
  for (const Field& field : pseudo_headers) add(field);
  for (const Field& field : head.fields) add(field);
  if (head.accepts_trailers && head.status == 0) add({"te", "trailers"});
  if (const auto length = head.stated_length()) {
    const char* end = std::to_chars(length_.begin(), length_.end(), *length).ptr;
    add({"content-length", {length_.data(), end}});
  }
}

void Http2Block::add(const Field& field) {
  // An Audit-ID never repeats, and would only push useful fields out of the table.
  const bool indexed = field.id != Name::audit_id && !is_secret(field);
  const std::uint8_t flags = indexed ? NGHTTP2_NV_FLAG_NONE : NGHTTP2_NV_FLAG_NO_INDEX;
  pairs_.push_back(
      {bytes_of(field.name), bytes_of(field.value), field.name.size(), field.value.size(), flags});
}

}  // namespace fairgate::http
