#include "config/document.hpp"

#include <nlohmann/json.hpp>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <sstream>

#include "config/text.hpp"

namespace fairgate::config {
namespace {

using nlohmann::json;

constexpr std::size_t max_depth = 100;
constexpr std::size_t max_values = 4'000'000;
constexpr std::size_t max_copied_values = 1'000'000;

struct SyntaxError {
  int line = 0;
  std::string problem;
  std::string fix;
};

// kubectl turns YAML into JSON first, which writes 1.0 and 1e3 as integers.
json real_number(double value) {
  if (value == std::trunc(value) && std::abs(value) < 0x1p63) {
    return static_cast<std::int64_t>(value);
  }
  return value;
}

std::optional<json> yaml_number(std::string text) {
  if (!contains(std::string_view{"+-.0123456789"}, text.front())) return std::nullopt;
  std::erase(text, '_');
  std::string_view digits = text;
  const int sign = digits.starts_with('-') ? -1 : 1;
  if (sign < 0 || digits.starts_with('+')) digits.remove_prefix(1);
  if (digits.find_first_of(".0123456789") != 0) return std::nullopt;

  const std::string prefix = lower(digits.substr(0, 2));
  const int base = prefix == "0x" ? 16 : prefix == "0b" ? 2 : digits.front() == '0' ? 8 : 10;
  const bool prefixed = base == 16 || base == 2 || prefix == "0o";
  const auto whole = to_number<std::int64_t>(digits.substr(prefixed ? 2 : 0), base);
  if (whole && *whole >= 0) return json(sign * *whole);
  if (const auto real = to_number<double>(digits)) return real_number(sign * *real);
  return std::nullopt;
}

// An unquoted scalar, by the rules of go-yaml v2.
json yaml_scalar(const std::string& text) {
  static const Words nulls{"", "~", "null", "Null", "NULL"};
  static const Words truths{"y",  "Y",  "yes",  "Yes",  "YES", "on",
                            "On", "ON", "true", "True", "TRUE"};
  static const Words lies{"n",   "N",   "no",    "No",    "NO",   "off",
                          "Off", "OFF", "false", "False", "FALSE"};
  if (contains(nulls, text)) return nullptr;
  if (contains(truths, text)) return true;
  if (contains(lies, text)) return false;
  if (auto number = yaml_number(text)) return std::move(*number);
  return text;
}

// yaml-cpp makes one byte of the escapes \N and \_, with which kubectl writes U+0085 and U+00A0.
std::string with_whole_characters(std::string_view text) {
  std::string whole;
  int awaited = 0;  // The bytes that the current character still lacks.
  for (const char c : text) {
    const int ones = std::countl_one(static_cast<unsigned char>(c));
    if (ones == 1 && awaited == 0) whole += '\xC2';
    awaited = std::max(0, (ones == 1 ? awaited : ones) - 1);
    whole += c;
  }
  return whole;
}

// NOLINTNEXTLINE(bugprone-exception-escape): json's destructor allocates.
struct Node {
  json value;
  Lines lines;
  std::size_t weight = 1;  // About what a copy costs, in values.
  std::size_t depth = 0;
  bool is_merge_key = false;
};

Node leaf(json value, int line) {
  const std::size_t bytes = value.is_string() ? value.get_ref<std::string&>().size() : 0;
  return {.value = std::move(value), .lines = {.line = line}, .weight = 1 + bytes / 64};
}

// Builds documents from a parser's events, within the bounds above.
class Builder {
 public:
  explicit Builder(std::string file) : file_{std::move(file)} {}

  void open(json container, int line, std::size_t anchor = 0) {
    check_depth(1, line);
    open_.push_back({.node = leaf(std::move(container), line), .anchor = anchor});
  }

  void close() {
    Frame frame = std::move(open_.back());
    open_.pop_back();
    for (auto& [key, member] : frame.members) {
      member.lines.key = key;
      frame.node.lines.children.push_back(std::move(member.lines));
    }
    add(std::move(frame.node), frame.anchor);
  }

  void add(Node node, std::size_t anchor = 0) {
    if (++values_ > max_values) {
      throw SyntaxError{node.lines.line, "the file holds over 4 million values", "split it"};
    }
    if (anchor != 0) anchors_[anchor] = copy(node, node.lines.line);
    if (open_.empty()) return finish(std::move(node));
    Frame& frame = open_.back();
    frame.node.weight += node.weight;
    frame.node.depth = std::max(frame.node.depth, node.depth + 1);
    if (frame.node.value.is_array()) {
      frame.node.value.push_back(std::move(node.value));
      frame.node.lines.children.push_back(std::move(node.lines));
    } else if (!frame.key) {
      frame.key = std::move(node);
    } else {
      add_member(frame, *std::exchange(frame.key, std::nullopt), std::move(node));
    }
  }

  void add_alias(std::size_t anchor, int line) {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw SyntaxError{line, "an alias stands inside its own anchor", "write the value out"};
    }
    check_depth(found->second.depth, line);
    add(copy(found->second, line));
  }

  void report(SyntaxError error) {
    errors_.push_back({.file = file_,
                       .line = error.line,
                       .problem = std::move(error.problem),
                       .fix = std::move(error.fix)});
  }

  std::vector<Document> take(Diagnostics& diagnostics) {
    diagnostics.insert(diagnostics.end(), errors_.begin(), errors_.end());
    return std::move(documents_);
  }

 private:
  struct Member {
    Lines lines;
    bool written = false;  // As opposed to merged.
  };
  // NOLINTNEXTLINE(bugprone-exception-escape): as Node.
  struct Frame {
    Node node;
    std::size_t anchor = 0;
    std::optional<Node> key;
    std::map<std::string, Member> members;
  };

  void check_depth(std::size_t more, int line) const {
    if (open_.size() + more > max_depth) {
      throw SyntaxError{line, "values are nested over 100 deep", "look for an unclosed bracket"};
    }
  }

  Node copy(const Node& node, int line) {
    copied_ += node.weight;
    if (copied_ > max_copied_values) {
      throw SyntaxError{line, "aliases expand to over a million values", "use fewer aliases"};
    }
    return node;
  }

  void finish(Node node) {
    anchors_.clear();
    if (node.value.is_null()) return;
    documents_.push_back({std::make_shared<json>(std::move(node.value)), std::move(node.lines)});
  }

  void add_member(Frame& frame, const Node& key, Node node) {
    if (key.is_merge_key) return merge(frame, node.value, node.lines);
    const int line = key.lines.line;
    if (key.value.is_structured() || key.value.is_null()) {
      throw SyntaxError{line, "a key is not plain text",
                        "quote it, or render the template if the file is one"};
    }
    const std::string name =
        key.value.is_string() ? key.value.get<std::string>() : key.value.dump();
    Member& member = frame.members[name];
    if (member.written) {
      return report(
          {line,
           "duplicate key " + quote(name) + ", first on line " + std::to_string(member.lines.line),
           "remove one, or put a line of --- between two objects"});
    }
    node.lines.line = line;
    member = {std::move(node.lines), true};
    frame.node.value[name] = std::move(node.value);
  }

  // As in kubectl, a merge replaces the keys above it, and the first of several mappings wins.
  static void merge(Frame& frame, json& value, Lines& lines) {
    if (!value.is_array()) return merge_mapping(frame, value, lines);
    for (std::size_t i = value.size(); i-- > 0;) merge_mapping(frame, value[i], lines.children[i]);
  }

  static void merge_mapping(Frame& frame, json& value, Lines& lines) {
    if (!value.is_object()) {
      throw SyntaxError{lines.line, "<< merges only mappings",
                        "write <<: *name, or a list of such"};
    }
    for (Lines& child : lines.children) {
      const std::string name = child.key;
      frame.node.value[name] = std::move(value[name]);
      frame.members[name].lines = std::move(child);
    }
  }

  std::string file_;
  std::vector<Frame> open_;
  std::map<std::size_t, Node> anchors_;
  std::size_t values_ = 0;
  std::size_t copied_ = 0;
  std::vector<Document> documents_;
  Diagnostics errors_;
};

class YamlReader final : public YAML::EventHandler {
 public:
  explicit YamlReader(Builder& builder) : builder_{builder} {}

  void read(const std::string& text) {
    // yaml-cpp lets a final newline close a quote, so the text ends in a comment instead.
    std::istringstream stream{text + (text.ends_with('\n') ? "#" : "\n#")};
    try {
      YAML::Parser parser{stream};
      while (parser.HandleNextDocument(*this)) {
      }
    } catch (const YAML::Exception& error) {
      const auto last_line = std::count(text.begin(), text.end() - 1, '\n') + 1;
      refuse_invisible_causes(text, error.mark.line + 1);
      throw explain(error.msg, std::min(error.mark.line + 1, static_cast<int>(last_line)));
    }
  }

 private:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  // The parser stumbles on these at their line or soon after, and blames something else.
  static void refuse_invisible_causes(std::string_view text, int last_line) {
    int number = 0;
    for (const std::string_view line : split(text, '\n')) {
      if (++number > last_line || trim(text).starts_with('{')) return;
      if (trim(line).empty() || trim(line).starts_with('#')) continue;
      if (line[line.find_first_not_of(' ')] == '\t') {
        throw SyntaxError{number, "the line is indented with a tab", "indent YAML with spaces"};
      }
      if (line.find("\xC2\xA0") != std::string_view::npos) {
        throw SyntaxError{number, "the line has a no-break space", "type a plain space instead"};
      }
    }
  }

  static SyntaxError explain(const std::string& message, int line) {
    namespace said = YAML::ErrorMsg;
    if (message == said::EOF_IN_SCALAR || message == said::DOC_IN_SCALAR) {
      return {line, "a quote on or above this line is never closed",
              "close it, or restore the file if it was cut short"};
    }
    if (message == said::ALIAS_NOT_FOUND || message.starts_with(said::UNKNOWN_ANCHOR)) {
      return {line, "* starts an alias, but no anchor has this name",
              "quote a value that starts with *, as in \"*\""};
    }
    // What follows a colon is an excerpt of the file, which may hold a secret.
    return {line, "not valid YAML or JSON: " + message.substr(0, message.find(':')),
            "check the indentation, quotes and brackets on and above this line"};
  }

  // yaml-cpp yields empty documents for ever at a token that starts no value.
  void OnDocumentStart(const Mark& mark) override {
    if (mark.pos == std::exchange(document_start_, mark.pos)) {
      throw explain("stray punctuation", mark.line + 1);
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(const Mark& mark, Anchor anchor) override {
    builder_.add(leaf(nullptr, mark.line + 1), anchor);
  }
  void OnAlias(const Mark& mark, Anchor anchor) override {
    builder_.add_alias(anchor, mark.line + 1);
  }
  void OnScalar(const Mark& mark, const std::string& tag, Anchor anchor,
                const std::string& scanned) override {
    const std::string text = with_whole_characters(scanned);
    const bool typed = tag == "?" || (tag.starts_with("tag:yaml.org,") && !tag.ends_with(":str"));
    Node node = leaf(typed ? yaml_scalar(text) : json(text), mark.line + 1);
    node.is_merge_key = typed && text == "<<";
    builder_.add(std::move(node), anchor);
  }
  void OnSequenceStart(const Mark& mark, const std::string&, Anchor anchor, Style) override {
    builder_.open(json::array(), mark.line + 1, anchor);
  }
  void OnSequenceEnd() override { builder_.close(); }
  void OnMapStart(const Mark& mark, const std::string&, Anchor anchor, Style) override {
    builder_.open(json::object(), mark.line + 1, anchor);
  }
  void OnMapEnd() override { builder_.close(); }

  Builder& builder_;
  int document_start_ = -1;
};

// JSON has a reader of its own because YAML knows neither surrogate pairs nor streams of values.
class JsonReader final : public json::json_sax_t {
 public:
  JsonReader(Builder& builder, const std::string& text)
      : builder_{builder}, text_{text}, stream_{text} {}

  bool read() {
    while (!(stream_ >> std::ws).eof()) {
      if (!json::sax_parse(stream_, this, json::input_format_t::json, false)) return false;
    }
    return true;
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override {
    return value > INT64_MAX ? add(static_cast<double>(value))
                             : add(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string&) override { return add(real_number(value)); }
  bool string(std::string& value) override { return add(value); }
  bool key(std::string& value) override { return add(value); }
  bool start_object(std::size_t) override { return open(json::object()); }
  bool start_array(std::size_t) override { return open(json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool binary(json::binary_t&) override { return false; }
  bool parse_error(std::size_t, const std::string&, const json::exception&) override {
    return false;
  }

 private:
  bool add(json value) {
    builder_.add(leaf(std::move(value), line()));
    return true;
  }
  bool open(json container) {
    builder_.open(std::move(container), line());
    return true;
  }
  bool close() {
    builder_.close();
    return true;
  }
  // The last character read is left out: the lexer looks one past a number.
  int line() {
    const std::streamoff next = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    const std::streamoff read = next - 1;
    line_ += static_cast<int>(std::count(text_.begin() + counted_, text_.begin() + read, '\n'));
    counted_ = read;
    return line_;
  }

  Builder& builder_;
  const std::string& text_;
  std::istringstream stream_;
  std::streamoff counted_ = 0;
  int line_ = 1;
};

void emit_string(YAML::Emitter& out, const std::string& text) {
  // Some readers take a value that starts with a digit for a date or a time.
  const bool plain = yaml_scalar(text).is_string() && text.find_first_of("0123456789+-.<=") != 0;
  // yaml-cpp would leave a carriage return bare.
  if (!plain || has_control(text)) out << YAML::DoubleQuoted;
  out << text;
}

void emit(YAML::Emitter& out, const json& value) {
  if (value.is_structured() && value.empty()) out << YAML::Flow;
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, member] : value.get_ref<const json::object_t&>()) {
      emit_string(out, key);
      emit(out, member);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const json& item : value) emit(out, item);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    emit_string(out, value.get_ref<const std::string&>());
  } else if (value.is_null()) {
    out << YAML::Null;
  } else {
    out << value.dump();
  }
}

}  // namespace

std::vector<Document> parse_documents(const std::string& file, const std::string& text,
                                      Diagnostics& diagnostics) {
  if (trim(text).empty()) return {};
  Builder builder{file};
  try {
    if (!trim(text).starts_with('{') || !JsonReader{builder, text}.read()) {
      builder = Builder{file};
      YamlReader{builder}.read(text);
    }
  } catch (SyntaxError& error) {
    builder.report(std::move(error));
  }
  return builder.take(diagnostics);
}

std::string json_to_yaml(std::string_view json_text) {
  YAML::Emitter out;
  emit(out, json::parse(json_text));
  return std::string{out.c_str()} + "\n";
}

}  // namespace fairgate::config
