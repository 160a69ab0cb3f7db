// Turns the fields of an HTTP/2 header block into a Head and back, without I/O. nghttp2 has checked
// their syntax, their order and the pseudo-headers (RFC 9113, sections 8.2 and 8.3).
#pragma once

#include <boost/container/small_vector.hpp>
#include <nghttp2/nghttp2.h>

#include <array>
#include <initializer_list>
#include <string>

#include "gateway/http/message.hpp"

namespace fairgate::http {

// Reads one block at a time. Past the bounds of a head, it keeps nothing more.
class Http2Reader {
 public:
  explicit Http2Reader(Reads reads) : reads_{reads} {}

  void begin(bool trailers);
  void take(std::string_view name, std::string_view value, bool never_indexed);
  [[nodiscard]] std::optional<Fault> finish(bool ends_stream);
  [[nodiscard]] HeadPtr take_head() { return std::move(head_); }  // Trailers may be null.

 private:
  void take_pseudo_header(std::string_view name, std::string_view value);
  void take_authority(std::string_view value);

  Reads reads_;
  bool trailers_ = false;
  std::size_t fields_ = 0;
  std::size_t bytes_ = 0;
  HeadPtr head_;
  std::string cookie_;
  std::optional<Fault> fault_;
};

// A head as nghttp2 takes it, which copies the text and puts names in lower case.
class Http2Block {
 public:
  Http2Block(std::initializer_list<Field> pseudo_headers, const Head& head);
  Http2Block(const Http2Block&) = delete;

  [[nodiscard]] const nghttp2_nv* data() const { return pairs_.data(); }
  [[nodiscard]] std::size_t size() const { return pairs_.size(); }

 private:
  void add(const Field& field);

  boost::container::small_vector<nghttp2_nv, 32> pairs_;
  std::array<char, 20> length_{};
};

}  // namespace fairgate::http
