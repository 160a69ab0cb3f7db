// The reader of HTTP/1.1. The input is what a client sends or, if it starts with `HTTP/`, a server.
#include <fmt/format.h>

#include <cctype>

#include "gateway/http/http1_reader.hpp"
#include "test/fuzz/support.hpp"
#include "test/fuzz/targets.hpp"

namespace fairgate::fuzz {
namespace {

using namespace http;
using Found = Http1Reader::Found;

bool is_token(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view{"!#$%&'*+-.^_`|~"}.find(c) != std::string_view::npos;
  });
}

bool is_one_line(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return c < ' ' && c != '\t'; });
}

// With the empty line after them.
std::string fields_of(const Head* head) {
  if (head == nullptr) return "\r\n";
  std::string text;
  for (const Field& field : head->fields) {
    require(is_token(field.name) && is_one_line(field.value), "a field can be sent on as it is");
    for (const char* own : {"connection", "content-length", "host", "transfer-encoding"}) {
      require(!same_ignoring_case(field.name, own), "no field of this hop is passed on");
    }
    text += fmt::format("{}: {}\r\n", field.name, field.value);
  }
  return text + "\r\n";
}

std::string first_line_of(const Head& head, Reads reads) {
  if (reads == Reads::replies) {
    require(is_one_line(head.reason), "a reason can be sent on as it is");
    return fmt::format("HTTP/1.1 {} {}\r\n", head.status, head.reason);
  }
  require(is_token(head.method) && is_one_line(head.target) &&
              head.target.find_first_of(" \t") == std::string_view::npos,
          "a request line can be sent on as it is");
  return fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\n", head.method, head.target,
                     head.authority.empty() ? "none" : head.authority);
}

// Reads messages and writes them out again, framed as the gateway frames them for the next hop.
class Relay {
 public:
  Relay(Reads reads, const Pieces& pieces) : reads_{reads}, reader_{reads} {
    std::vector<char> unread;
    for (const auto& piece : pieces) {
      unread.insert(unread.end(), piece.begin(), piece.end());
      const std::vector exact{unread};
      std::string_view input = view(exact);
      while (!failed && take(reader_.read(input))) {
      }
      if (failed) return;
      unread.assign(input.begin(), input.end());
    }
    if (reader_.ends_at_eof()) finish(nullptr);
  }

  std::string whole;  // The messages that have ended.
  std::string head;   // Of the one that has not.
  std::string body;
  bool failed = false;

 private:
  bool take(Found found) {
    if (found == Found::head) begin(*reader_.take_head());
    if (found == Found::data) body += reader_.data();
    if (found == Found::end) finish(reader_.take_head().get());
    failed = found == Found::fault;
    return found != Found::nothing;
  }

  void begin(const Head& read) {
    length_ = read.has_body ? read.content_length : 0;
    head = first_line_of(read, reads_);
    if (!read.upgrade.empty()) {
      head += fmt::format("Connection: Upgrade\r\nUpgrade: {}\r\n", read.upgrade);
    }
    if (!length_) {
      head += "Transfer-Encoding: chunked\r\n";
    } else if (const auto stated = read.stated_length()) {
      head += fmt::format("Content-Length: {}\r\n", *stated);
    }
    head += fields_of(&read);
    if (read.status / 100 == 1) whole += std::exchange(head, {});
  }

  void finish(const Head* trailers) {
    require(!length_ || length_ == body.size(), "a body has the length that its head states");
    if (!length_ && !body.empty()) body = fmt::format("{:x}\r\n{}\r\n", body.size(), body);
    if (!length_) body += "0\r\n" + fields_of(trailers);
    whole += std::exchange(head, {}) + std::exchange(body, {});
  }

  Reads reads_;
  Http1Reader reader_;
  std::optional<std::uint64_t> length_;
};

}  // namespace

void http1(std::string_view input) {
  const Reads reads = input.starts_with("HTTP/") ? Reads::replies : Reads::requests;
  const Relay at_once{reads, uncut(input)};
  for (const std::size_t longest : {1U, 40U}) {
    const Relay pieced{reads, cut(input, longest)};
    // How soon a fault is seen may depend on the cuts, but not what is read before it.
    require(
        pieced.whole == at_once.whole && pieced.head == at_once.head && pieced.body == at_once.body,
        "what is read does not depend on the cuts");
  }
  const Relay next_hop{reads, uncut(at_once.whole)};
  require(!next_hop.failed && next_hop.whole == at_once.whole,
          "the next hop reads the same messages");
}

}  // namespace fairgate::fuzz
