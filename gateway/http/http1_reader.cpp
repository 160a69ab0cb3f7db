#include "gateway/http/http1_reader.hpp"

// Beast asserts that five bytes have come when an empty chunked body is split after four.
#define BOOST_DISABLE_ASSERTS
#include <boost/beast/http/basic_parser.hpp>

#include <charconv>
#include <cstring>
#include <string>

#include "gateway/policy/text.hpp"

namespace fairgate::http {
namespace {

namespace beast = boost::beast;
using Kind = Fault::Kind;

constexpr std::size_t max_chunk_line_bytes = 4096;
constexpr std::size_t max_connection_options = 64;

// No other upgrade is passed on: through h2c, requests would reach the server unseen.
constexpr std::array<std::string_view, 2> tunnelled_protocols{"websocket", "SPDY/3.1"};

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

bool is_control(unsigned char byte) { return byte < ' ' && byte != '\t'; }

std::string_view describe(const beast::error_code& code) {
  using beast::http::error;
  switch (static_cast<error>(code.value())) {
    case error::bad_method:
    case error::bad_target:
    case error::bad_version:
    case error::bad_status:
    case error::bad_reason:
      return "the first line is not HTTP/1.1";
    case error::bad_content_length:
    case error::multiple_content_length:
    case error::bad_transfer_encoding:
      return "Content-Length and Transfer-Encoding do not give one valid length";
    case error::bad_chunk:
    case error::bad_chunk_extension:
      return "a chunk is malformed";
    default:
      return "a header field is malformed";
  }
}

// Splits `http://authority/path?query`, whose authority overrides Host. False if that is not valid.
bool take_absolute_form(Head& head) {
  std::string_view rest = head.target;
  if (!starts_ignoring_case(rest, "http://") && !starts_ignoring_case(rest, "https://"))
    return true;
  rest.remove_prefix(rest.find("//") + 2);
  head.authority = rest.substr(0, rest.find_first_of("/?"));
  rest.remove_prefix(head.authority.size());
  head.target = rest.starts_with('/') ? rest : head.keep("/" + std::string{rest});
  return is_valid_authority(head.authority);
}

std::optional<Http1Reader::Seconds> keep_alive_timeout(std::string_view list) {
  while (!list.empty()) {
    std::string_view value = trim(take_until(list, ','));
    std::uint16_t seconds = 0;
    if (same_ignoring_case(take_until(value, '='), "timeout") &&
        std::from_chars(value.begin(), value.end(), seconds).ec == std::errc{}) {
      return Http1Reader::Seconds{seconds};
    }
  }
  return std::nullopt;
}

}  // namespace

// One message: gathers what the tokeniser reports into the reader's head, and judges it.
class Http1Reader::Message {
 public:
  explicit Message(Http1Reader& reader) : reader_{reader} {}
  virtual ~Message() = default;

  // Returns how much it took.
  virtual std::size_t put(std::string_view input, beast::error_code& error) = 0;

  bool faulty = false;  // The reader has the fault.
  bool done = false;
  bool ends_at_eof = false;

 protected:
  [[nodiscard]] Head& head() const { return *reader_.head_; }

  void take_field(std::string_view name, std::string_view value) {
    if (is_folded(name, value)) return refuse(malformed("a header field is folded over two lines"));
    if (++fields_ > max_fields) return refuse(too_large);
    const Name id = recognise(name);
    if (in_body_) return take_trailer({name, value, id});
    switch (id) {
      case Name::connection:
        return take_connection_options(value);
      case Name::host:
        head().authority = value;
        ++hosts_;
        return;
      case Name::keep_alive:
        reader_.hop_.idle_limit = keep_alive_timeout(value);
        return;
      case Name::transfer_encoding:
        return take_codings(value);
      case Name::upgrade:
        return take_upgrade(value);
      default:
        add_field(head(), {name, value, id});
    }
  }

  void finish_head(bool keep_alive, bool has_body) {
    in_body_ = true;
    fields_ = 0;
    reader_.hop_.keep_alive = keep_alive && head().version > 10;
    head().has_body = has_body;
    if (!options_.empty()) {
      std::erase_if(head().fields, [this](const Field& field) { return is_option(field.name); });
    }
    if (!head().upgrade.empty() && !may_upgrade()) head().upgrade = {};
    check_framing();
    if (reader_.reads_ == Reads::requests) check_host();
  }

  void take_chunk_line(std::string_view extensions) {
    if (extensions.size() > max_chunk_line_bytes)
      refuse(malformed("a chunk extension is too long"));
    // Between quotes Beast takes any byte, even a line feed at which another reader would stop.
    if (std::ranges::any_of(extensions, is_control)) refuse(malformed("a chunk is malformed"));
  }

  std::size_t take_data(std::string_view data) {
    reader_.data_ = data;
    return data.size();
  }

 private:
  void refuse(const Fault& why) {
    if (!std::exchange(faulty, true)) reader_.fault_ = why;
  }

  // Beast unfolds in silence. An unfolded value starts after the colon and its blanks.
  static bool is_folded(std::string_view name, std::string_view value) {
    const char* start = name.end() + 1;
    while (*start == ' ' || *start == '\t') ++start;
    return start != value.data();
  }

  void take_connection_options(std::string_view list) {
    while (!list.empty()) {
      const std::string_view option = trim(take_until(list, ','));
      if (same_ignoring_case(option, "keep-alive") || option.empty()) continue;
      if (options_.size() == max_connection_options) return refuse(too_large);
      options_.emplace_back(option);
    }
  }

  [[nodiscard]] bool is_option(std::string_view name) const {
    return std::ranges::any_of(
        options_, [name](const std::string& option) { return same_ignoring_case(option, name); });
  }

  void take_codings(std::string_view list) {
    has_codings_ = true;
    while (!list.empty()) {
      const std::string_view coding = trim(take_until(list, ','));
      if (ends_chunked_) refuse(malformed("Transfer-Encoding goes on after chunked"));
      ends_chunked_ = same_ignoring_case(coding, "chunked");
      has_other_coding_ |= !ends_chunked_;
    }
  }

  // A trailer that the gateway would act on as a header field is not one to pass on.
  void take_trailer(const Field& field) {
    trailer_bytes_ += field.name.size() + field.value.size();
    if (trailer_bytes_ > reader_.head_limit()) return refuse(too_large);
    if (!is_option(field.name)) add_trailer(reader_.head_, field);
  }

  void take_upgrade(std::string_view list) {
    for (const std::string_view protocol : tunnelled_protocols) {
      if (head().upgrade.empty() && list_has(list, protocol)) head().upgrade = protocol;
    }
  }

  [[nodiscard]] bool may_upgrade() const {
    if (reader_.reads_ == Reads::replies) return head().status == 101;
    return is_option("upgrade") && head().version > 10 && !head().has_body &&
           (head().method == "GET" || head().method == "POST");
  }

  void check_framing() {
    if (!has_codings_) return;
    if (!ends_chunked_) refuse(malformed("Transfer-Encoding does not end in chunked"));
    if (head().content_length) refuse(malformed("both Content-Length and Transfer-Encoding"));
    if (head().version == 10) refuse(malformed("Transfer-Encoding in HTTP/1.0"));
    if (has_other_coding_) refuse({Kind::unsupported, "a transfer coding other than chunked"});
  }

  void check_host() {
    Head& request = head();
    if (hosts_ > 1 ||
        (hosts_ == 1 ? !is_valid_authority(request.authority) : request.version > 10)) {
      refuse(malformed("there must be exactly one valid Host field"));
    } else if (!request.target.starts_with('/') && !take_absolute_form(request)) {
      refuse(malformed("the target's host is not valid"));
    }
  }

  Http1Reader& reader_;
  std::vector<std::string> options_;  // The field names that Connection makes hop-by-hop.
  std::size_t trailer_bytes_ = 0;
  std::uint32_t fields_ = 0;
  std::uint16_t hosts_ = 0;
  bool in_body_ = false;
  bool has_codings_ = false;
  bool has_other_coding_ = false;
  bool ends_chunked_ = false;
};

template <bool IsRequest>
class Http1Reader::Tokeniser final : public Message, beast::http::basic_parser<IsRequest> {
  using Base = beast::http::basic_parser<IsRequest>;
  using Error = beast::error_code;
  using Text = beast::string_view;

 public:
  explicit Tokeniser(Http1Reader& reader) : Message{reader} {
    Base::header_limit(static_cast<std::uint32_t>(reader.head_limit()));
    Base::body_limit(boost::none);
    Base::skip(reader.no_body_);
  }

  std::size_t put(std::string_view input, Error& error) override {
    return Base::put(boost::asio::const_buffer{input.data(), input.size()}, error);
  }

 private:
  void on_request_impl(beast::http::verb, Text method, Text target, int version, Error&) override {
    head().method = view(method);
    head().target = view(target);
    head().version = version;
  }
  void on_response_impl(int status, Text reason, int version, Error&) override {
    head().status = status;
    head().reason = view(reason);
    head().version = version;
  }
  void on_field_impl(beast::http::field, Text name, Text value, Error&) override {
    take_field(view(name), view(value));
  }
  void on_header_impl(Error&) override {
    if (const auto length = Base::content_length()) head().content_length = *length;
    ends_at_eof = Base::need_eof();
    finish_head(Base::keep_alive(), !Base::is_done());
  }
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Error&) override {}
  std::size_t on_body_impl(Text data, Error&) override { return take_data(view(data)); }
  void on_chunk_header_impl(std::uint64_t, Text extensions, Error&) override {
    take_chunk_line(view(extensions));
  }
  std::size_t on_chunk_body_impl(std::uint64_t, Text data, Error&) override {
    return take_data(view(data));
  }
  void on_finish_impl(Error&) override { done = true; }
};

Http1Reader::Http1Reader(Reads reads) : reads_{reads} {}
Http1Reader::~Http1Reader() = default;

bool Http1Reader::ends_at_eof() const { return switched_ || (message_ && message_->ends_at_eof); }

Http1Reader::Found Http1Reader::read(std::string_view& input) {
  if (!switched_) return message_ ? read_body(input) : read_head(input);
  data_ = std::exchange(input, {});
  return data_.empty() ? Found::nothing : Found::data;
}

// Waits for the whole head and copies it once, so that every view points into the Head.
Http1Reader::Found Http1Reader::read_head(std::string_view& input) {
  if (input.empty()) return Found::nothing;
  const std::string_view window = input.substr(0, head_limit());
  const std::size_t blank_line = window.find("\r\n\r\n", scanned_ - std::min(scanned_, 3UL));
  if (blank_line == std::string_view::npos) return await_more(input);
  scanned_ = 0;

  head_ = std::make_unique<Head>();
  hop_ = {};
  std::string_view text = head_->keep(input.substr(0, blank_line + 4));
  input.remove_prefix(text.size());
  if (reads_ == Reads::requests) {
    if (text.starts_with("\r\n")) text.remove_prefix(2);
    message_ = std::make_unique<Tokeniser<true>>(*this);
  } else {
    message_ = std::make_unique<Tokeniser<false>>(*this);
  }

  beast::error_code error;
  message_->put(text, error);
  if (message_->faulty) return Found::fault;
  if (error) return fail(Kind::malformed, describe(error));
  if (const auto fault = check_first_line(*head_, reads_)) return fail(fault->kind, fault->detail);
  if (head_->status / 100 == 1) message_.reset();
  return Found::head;
}

Http1Reader::Found Http1Reader::read_body(std::string_view& input) {
  data_ = {};
  while (!message_->done) {
    if (input.empty()) return Found::nothing;
    beast::error_code error;
    input.remove_prefix(message_->put(input, error));
    if (message_->faulty) return Found::fault;
    if (error == beast::http::error::need_more) {
      if (input.size() > max_chunk_line_bytes && input.find('\n', 2) > max_chunk_line_bytes) {
        return fail(Kind::malformed, "a chunk extension is too long");
      }
      return await_more(input);
    }
    if (error) return fail(Kind::malformed, describe(error));
    scanned_ = 0;
    if (!data_.empty()) return Found::data;
  }
  message_.reset();
  return Found::end;
}

// Refuses at once what more bytes cannot mend, such as a TLS handshake or lines that end in LF.
Http1Reader::Found Http1Reader::await_more(std::string_view unfinished) {
  if (unfinished.size() >= head_limit()) return fail(too_large.kind, too_large.detail);
  for (; scanned_ < unfinished.size(); ++scanned_) {
    const auto byte = static_cast<unsigned char>(unfinished[scanned_]);
    const bool after_cr = scanned_ > 0 && unfinished[scanned_ - 1] == '\r';
    if (after_cr != (byte == '\n')) return fail(Kind::malformed, "a line does not end in CRLF");
    if (is_control(byte) && byte != '\r' && byte != '\n') {
      return fail(Kind::malformed, "a control character, or TLS on a plain port");
    }
  }
  return Found::nothing;
}

Http1Reader::Found Http1Reader::fail(Kind kind, std::string_view detail) {
  fault_ = {kind, detail};
  return Found::fault;
}

}  // namespace fairgate::http
