#include "test/bench/tool/http.hpp"

#include <boost/beast/http/basic_parser.hpp>

#include <optional>
#include <string>
#include <system_error>

namespace fairgate::bench {
namespace {

namespace http = boost::beast::http;
using Error = boost::beast::error_code;
using Text = boost::beast::string_view;

template <bool IsRequest>
class Parser final : public http::basic_parser<IsRequest> {
 public:
  explicit Parser(MessageHandler& handler) : handler_{handler} {
    this->eager(true);
    this->body_limit(boost::none);
  }

 private:
  void on_request_impl(http::verb, Text, Text target, int, Error&) override {
    handler_.on_target(target);
  }
  void on_response_impl(int status, Text, int, Error&) override { handler_.on_status(status); }
  std::size_t on_body_impl(Text bytes, Error&) override {
    handler_.on_body(bytes);
    return bytes.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, Error& error) override {
    return on_body_impl(bytes, error);
  }
  void on_field_impl(http::field, Text, Text, Error&) override {}
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Error&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, Error&) override {}
  void on_finish_impl(Error&) override {}

  MessageHandler& handler_;
};

template <bool IsRequest>
class Reader final : public MessageReader {
 public:
  explicit Reader(MessageHandler& handler) : handler_{handler} {}

  void feed(std::string_view bytes) override {
    if (!unparsed_.empty()) bytes = unparsed_.append(bytes);
    if (!parser_) parser_.emplace(handler_);
    unparsed_ = std::string{parse(bytes)};
    if (!parser_->is_done()) return;
    const bool keep_alive = parser_->keep_alive();
    parser_.reset();
    handler_.on_end(keep_alive);
  }

 private:
  std::string_view parse(std::string_view bytes) {
    while (!bytes.empty() && !parser_->is_done()) {
      Error error;
      bytes.remove_prefix(parser_->put({bytes.data(), bytes.size()}, error));
      if (error == http::error::need_more) break;
      if (error) throw std::system_error{error, "malformed HTTP"};
    }
    return bytes;
  }

  MessageHandler& handler_;
  std::optional<Parser<IsRequest>> parser_;
  std::string unparsed_;
};

}  // namespace

std::unique_ptr<MessageReader> request_reader(MessageHandler& handler) {
  return std::make_unique<Reader<true>>(handler);
}

std::unique_ptr<MessageReader> reply_reader(MessageHandler& handler) {
  return std::make_unique<Reader<false>>(handler);
}

}  // namespace fairgate::bench
