// However the bytes are cut into reads, the reader finds the same messages and the same faults.
#include "gateway/http/http1_reader.hpp"

#include <array>
#include <random>
#include <string>

#include "test/support/catch.hpp"

namespace fairgate::http {
namespace {

using Found = Http1Reader::Found;

std::string fields_of(const HeadPtr& head) {
  std::string text;
  if (!head) return text;
  for (const Field& field : head->fields) {
    text.append(" ").append(field.name).append("=").append(field.value);
  }
  return text;
}

// What the reader finds in the requests when it gets `step` bytes at a time.
std::string transcript(std::string_view bytes, std::size_t step) {
  Http1Reader reader{Reads::requests};
  std::string seen;
  std::string unread;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    std::string_view input = unread.append(bytes.substr(at, step));
    for (Found found = reader.read(input); found != Found::nothing; found = reader.read(input)) {
      if (found == Found::fault) return seen + "<fault>";
      if (found == Found::data) seen += reader.data();
      if (found == Found::end) seen += "<end" + fields_of(reader.take_head()) + ">";
      if (found == Found::head) {
        const HeadPtr head = reader.take_head();
        seen.append("<").append(head->target).append(fields_of(head)).append(">");
      }
    }
    unread.erase(0, unread.size() - input.size());
  }
  return seen;
}

constexpr std::string_view pipeline =
    "POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\nX: 1\r\n\r\nabc"
    "\r\nPUT http://h/b?q HTTP/1.1\r\nHost: h\r\nConnection: Y\r\ny: 2\r\n"
    "Transfer-Encoding: chunked\r\n\r\n2;e=1\r\nde\r\n1\r\nf\r\n0\r\nT: 3\r\nY: 4\r\n\r\n"
    "POST /c HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";

TEST_CASE("pipelined requests read alike in pieces of every size") {
  for (std::size_t step = 1; step <= pipeline.size(); ++step) {
    CAPTURE(step);
    REQUIRE(transcript(pipeline, step) == "</a X=1>abc<end></b?q>def<end T=3></c><end>");
  }
}

TEST_CASE("a control character in a chunk extension is refused, between quotes too") {
  for (const char byte : {'\0', '\x04', '\n', '\t'}) {
    const std::string bytes =
        "PUT /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n1;e=\"" +
        std::string{byte} + "\"\r\nx\r\n0\r\n\r\n";
    for (const std::size_t step : {std::size_t{1}, bytes.size()}) {
      CHECK(transcript(bytes, step) == (byte == '\t' ? "</a>x<end>" : "</a><fault>"));
    }
  }
}

TEST_CASE("damaged requests read alike whole and in pieces") {
  constexpr auto damage = std::to_array<std::string_view>(
      {"\r", "\n", "\r\n", " ", "\t", ":", ";", "0", "f", ",", {"\0", 1}, "", "\r\n "});
  std::mt19937 random{11};
  int faults = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes{pipeline};
    bytes.replace(random() % bytes.size(), random() % 3, damage[random() % damage.size()]);
    bytes += "\r\n\r\n\r\n";  // Whatever was left unfinished now has to be judged.
    CAPTURE(round, bytes);
    const std::string whole = transcript(bytes, bytes.size());
    REQUIRE(transcript(bytes, 1 + random() % 7) == whole);
    faults += whole.find("</c>") == std::string::npos ? 1 : 0;
  }
  CHECK(faults > 1000);
}

}  // namespace
}  // namespace fairgate::http
