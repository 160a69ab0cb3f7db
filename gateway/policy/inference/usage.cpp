#include "gateway/policy/inference/usage.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace fairgate::policy {
namespace {

using enum Meaning;

struct Row {
  std::string_view name;
  Meaning meaning;
};

constexpr auto in_root = std::to_array<Row>({
    {"choices", choice},
    {"usage", usage},
    {"delta", delta},        // Anthropic; OpenAI's responses.
    {"message", message},    // Anthropic; Ollama.
    {"response", response},  // OpenAI's responses; Ollama.
    {"index", sequence},
    {"content", message},  // llama.cpp; Anthropic.
    {"tokens_evaluated", input},
    {"tokens_predicted", output},
    {"timings", timings},
    {"prompt_eval_count", input},  // Ollama.
    {"eval_count", output},
    {"thinking", text},
    {"meta_info", counts},  // SGLang.
    {"text", whole_text},
    {"details", counts},  // TGI.
    {"token", delta},
    {"generated_text", whole_text},
});

constexpr auto in_choice =
    std::to_array<Row>({{"index", sequence}, {"delta", delta}, {"message", delta}, {"text", text}});

constexpr auto in_delta = std::to_array<Row>({
    {"content", text},
    {"text", text},
    {"reasoning", text},
    {"reasoning_content", text},
    {"thinking", text},
    {"refusal", text},
    {"partial_json", text},
    {"tool_calls", delta},
    {"function", delta},
    {"arguments", text},
});

constexpr auto in_message = std::to_array<Row>({
    {"usage", usage},
    {"content", text},
    {"text", text},
    {"thinking", text},
    {"tool_calls", delta},
});

constexpr auto in_response = std::to_array<Row>({{"usage", usage}});

constexpr auto in_usage = std::to_array<Row>({
    {"prompt_tokens", input},
    {"completion_tokens", output},
    {"total_tokens", total},
    {"input_tokens", input},
    {"output_tokens", output},
    {"prompt_tokens_details", usage_details},
    {"input_tokens_details", usage_details},
    {"cache_read_input_tokens", cache_read},
    {"cache_creation_input_tokens", cache_written},
});

constexpr auto in_usage_details = std::to_array<Row>({{"cached_tokens", cached_input}});

constexpr auto in_counts = std::to_array<Row>({
    {"prompt_tokens", input},
    {"completion_tokens", output},
    {"cached_tokens", cached_input},
    {"input_length", input},
    {"generated_tokens", output},
});

constexpr auto in_timings = std::to_array<Row>({{"cache_n", cached_input}});

std::span<const Row> rows_in(Meaning container) {
  switch (container) {
    case root:
      return in_root;
    case choice:
      return in_choice;
    case delta:
      return in_delta;
    case message:
      return in_message;
    case response:
      return in_response;
    case usage:
      return in_usage;
    case usage_details:
      return in_usage_details;
    case counts:
      return in_counts;
    case timings:
      return in_timings;
    default:
      return {};
  }
}

Meaning meaning_of(std::string_view name, Meaning container) {
  for (const Row& row : rows_in(container)) {
    if (row.name == name) return row.meaning;
  }
  return nothing;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Where the string ends whose rest this is. `escaped` carries a final backslash to the next piece.
std::size_t closing_quote(std::string_view rest, bool& escaped) {
  const std::size_t start = std::exchange(escaped, false) ? 1 : 0;
  const auto is_escaped = [&](std::size_t at) {
    std::size_t run = at;
    while (run > start && rest[run - 1] == '\\') --run;
    return (at - run) % 2 == 1;
  };
  for (auto at = rest.find('"', start); at != std::string_view::npos; at = rest.find('"', at + 1)) {
    if (!is_escaped(at)) return at;
  }
  escaped = is_escaped(rest.size());
  return rest.size();
}

}  // namespace

bool Report::has_counts() const {
  return std::any_of(values.begin(), values.begin() + static_cast<std::ptrdiff_t>(sequence),
                     [](std::int32_t value) { return value >= 0; });
}

const Report* UsageScanner::scan(std::string_view& rest) {
  while (!rest.empty()) {
    if (state_ == State::number) {
      scan_number(rest);
      continue;
    }
    if (state_ != State::between) {
      scan_string(rest);
      continue;
    }
    const char c = rest.front();
    if (next_ < text && is_digit(c)) {
      state_ = State::number;
      report_.values[static_cast<std::size_t>(next_)] = 0;
      continue;
    }
    rest.remove_prefix(1);
    switch (c) {
      case '"':
        if (depth_ > 0) state_ = std::exchange(expects_name_, false) ? State::name : State::string;
        break;
      case '{':
      case '[':
        open(c == '[');
        break;
      case '}':
      case ']':
        if (close()) return &report_;
        break;
      case ',':
        expect_item();
        break;
      case '-':
        next_ = nothing;
        break;
      default:
        break;
    }
  }
  return nullptr;
}

void UsageScanner::scan_string(std::string_view& rest) {
  std::string_view piece = rest.substr(0, closing_quote(rest, escaped_));
  const bool ended = piece.size() < rest.size();
  rest.remove_prefix(piece.size() + (ended ? 1 : 0));
  if (state_ == State::string) {
    if (next_ >= text && next_ <= (streamed_ ? response : whole_text)) {
      report_.text_bytes += std::ssize(piece);
      if (report_.choices > 1) report_.later_text_bytes += std::ssize(piece);
    }
  } else {
    if (!ended || name_size_ > 0) {
      name_size_ += static_cast<std::uint32_t>(
          piece.copy(name_.data() + name_size_, name_.size() - name_size_));
      piece = {name_.data(), ended ? std::exchange(name_size_, 0) : 0};
    }
    next_ = meaning_of(piece, level().meaning);
  }
  if (ended) state_ = State::between;
}

void UsageScanner::scan_number(std::string_view& rest) {
  std::int32_t& value = report_.values[static_cast<std::size_t>(next_)];
  for (; !rest.empty() && is_digit(rest.front()); rest.remove_prefix(1)) {
    value = static_cast<std::int32_t>(
        std::min<std::int64_t>(std::int64_t{value} * 10 + (rest.front() - '0'), INT32_MAX));
  }
  if (rest.empty()) return;
  state_ = State::between;
  next_ = nothing;
}

void UsageScanner::open(bool is_list) {
  if (depth_ == 0) {
    next_ = root;
    items_ = is_list ? 0 : -1;
  }
  if (!is_list && next_ == root) {
    report_ = {};
    if (items_ >= 0) report_.values[static_cast<std::size_t>(sequence)] = items_++;
  }
  if (!is_list && next_ == choice) ++report_.choices;
  // llama.cpp takes `n` on /v1/responses too, and ends each sequence with a response of its own.
  if (next_ == timings || next_ == response) report_.of_one_sequence = true;
  if (++depth_ < levels_.size()) levels_[depth_] = {next_, is_list};
  expect_item();
}

bool UsageScanner::close() {
  if (depth_ == 0) return false;
  const Level closed = level();
  --depth_;
  next_ = nothing;
  expects_name_ = false;
  return closed.meaning == root && !closed.is_list;
}

void UsageScanner::expect_item() {
  const Level current = level();
  expects_name_ = !current.is_list;
  next_ = current.is_list ? current.meaning : nothing;
}

void UsageScanner::restart() {
  depth_ = name_size_ = 0;
  next_ = nothing;
  state_ = State::between;
  escaped_ = false;
}

}  // namespace fairgate::policy
