#include "gateway/policy/inference/reply.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "gateway/policy/errors.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

using Format = ReplyMeter::Format;

Format format_of(const apf::Headers& fields) {
  const std::string_view type = fields.find("content-type").value_or("application/json");
  if (is_compressed(fields) || starts_ignoring_case(type, "audio/")) return Format::opaque;
  if (starts_ignoring_case(type, "text/event-stream")) return Format::events;
  if (starts_ignoring_case(type, "application/x-ndjson")) return Format::lines;
  return starts_ignoring_case(type, "application/json") ? Format::json : Format::opaque;
}

// What the head says. TGI reports there, and a body that we cannot read pays for its reservation.
Report report_of(const apf::Headers& fields, const TokenDemand& demand, Format format) {
  Report report;
  if (format == Format::opaque) {
    report.values[static_cast<std::size_t>(Meaning::output)] =
        static_cast<std::int32_t>(std::min<std::int64_t>(demand.reservation().output, INT32_MAX));
  }
  for (const auto& [name, meaning] : {std::pair{"x-prompt-tokens", Meaning::input},
                                      std::pair{"x-generated-tokens", Meaning::output}}) {
    if (const auto value = fields.find(name)) {
      std::from_chars(value->begin(), value->end(),
                      report.values[static_cast<std::size_t>(meaning)]);
    }
  }
  return report;
}

}  // namespace

Tally::Tally(std::int64_t estimated_input, const Prepared& request)
    : estimated_input_{estimated_input},
      most_output_{request.output.value_or(0) > 0 ? *request.output * request.sequences
                                                  : INT64_MAX},
      samples_{static_cast<std::int32_t>(request.samples)},
      sequences_{static_cast<std::int32_t>(request.sequences)} {}

void Tally::add(const Report& report) {
  pieces_ += report.text_bytes > 0 ? 1 : 0;
  text_bytes_ += report.text_bytes;
  if (!report.has_counts()) return;

  const std::optional output = report[Meaning::output];
  if (output) pieces_ = text_bytes_ = 0;
  cached_ = report[Meaning::cached_input].value_or(cached_);
  cache_read_ = report[Meaning::cache_read].value_or(cache_read_);
  cache_written_ = report[Meaning::cache_written].value_or(cache_written_);
  if (sequences_ > 1) {
    if (report.of_one_sequence && report.choices > 1) return add_first_choice(report);
    if (const auto index = report[Meaning::sequence]) return add_sequence(*index, report);
    if (report.of_one_sequence && output) return add_sequence(std::ssize(by_sequence_), report);
  }
  whole_.output = output.value_or(whole_.output);
  if (const auto total = report[Meaning::total]) whole_.input = *total - whole_.output;
  whole_.input = report[Meaning::input].value_or(whole_.input);
}

// The other choices count by their text, and other prompts by the estimate.
void Tally::add_first_choice(const Report& report) {
  whole_.output = report[Meaning::output].value_or(0);
  pieces_ = report.choices - 1;
  text_bytes_ = report.later_text_bytes;
  estimated_input_ = std::max(estimated_input_, report[Meaning::input].value_or(0));
  if (sequences_ == samples_) whole_.input = report[Meaning::input].value_or(whole_.input);
}

// The samples of one prompt each report its tokens, which count once.
void Tally::add_sequence(std::int64_t index, const Report& report) {
  const auto place = static_cast<std::size_t>(std::min<std::int64_t>(index, sequences_ - 1));
  if (place >= by_sequence_.size()) by_sequence_.resize(place + 1, {.input = 0});
  Counts& own = by_sequence_[place];
  if (const auto output = report[Meaning::output]) {
    whole_.output = summed_.output += *output - std::exchange(own.output, *output);
  }
  if (const auto input = report[Meaning::input]) {
    summed_.input += *input - std::exchange(own.input, *input);
    whole_.input = std::max(*input, summed_.input / samples_);
  }
}

Tokens Tally::tokens() const {
  // An event has at least one token, even past the bound, whose spelling the engine may not know.
  const std::int64_t by_size =
      std::min(text_bytes_ / bytes_per_token, most_output_ - whole_.output);
  const std::int64_t input =
      knows_input() ? whole_.input + cache_read_ + cache_written_ : estimated_input_;
  return {.input = input,
          .cached_input = std::min(input, std::max(cached_, cache_read_)),
          .output = whole_.output + std::max(pieces_, by_size)};
}

ReplyMeter::ReplyMeter(const apf::Headers& fields, const TokenDemand& demand,
                       const Prepared& request)
    : format_{format_of(fields)},
      scanner_{is_stream()},
      tally_{demand.input, request},
      hides_usage_{request.hides_usage} {
  tally_.add(report_of(fields, demand, format_));
  // TGI's plain reply has the text that its head has counted.
  if (format_ == Format::json && tally_.knows_input()) format_ = Format::opaque;
}

std::string_view ReplyMeter::pass(std::string_view data, std::string& spare) {
  if (format_ == Format::json) scan(data);
  if (!is_stream()) return data;

  spare.clear();
  const char* run = data.data();  // From here to `event` is passed on, after what is in `spare`.
  const char* event = run;
  std::string_view rest = data;
  if (std::exchange(after_cr_, false) && rest.starts_with('\n')) {
    rest.remove_prefix(1);
    if (!in_event_) event = rest.data();
    if (!in_event_ && hide_) run = event;
  }
  for (; take_event(rest); event = rest.data()) {
    hide_ = !std::exchange(overlong_, false) && hide_;
    if (hide_) {
      spare.append(std::exchange(run, rest.data()), event);
    } else {
      spare += held_;
    }
    if (!held_.empty()) std::string{}.swap(held_);
  }

  const std::string_view unfinished{event, data.data() + data.size()};
  overlong_ = overlong_ || held_.size() + unfinished.size() > max_held_event_bytes;
  if (overlong_) {
    spare += std::exchange(held_, {});
    event += unfinished.size();
  } else {
    held_ += unfinished;
  }
  return spare.empty() ? std::string_view{run, event} : spare.append(run, event);
}

// False if `rest` runs out first.
bool ReplyMeter::take_event(std::string_view& rest) {
  while (!rest.empty()) {
    if (!std::exchange(in_event_, true)) hide_ = false;
    if (!take_line(rest)) return false;
    const bool blank = !std::exchange(in_line_, false);
    if (blank || format_ == Format::lines) {
      in_event_ = false;
      scanner_.restart();
      return true;
    }
  }
  return false;
}

// A line ends in LF, CR or both. The names of an event's fields mean nothing to the scanner.
bool ReplyMeter::take_line(std::string_view& rest) {
  std::string_view line = rest.substr(0, rest.find('\n'));
  line = line.substr(0, line.find('\r'));
  rest.remove_prefix(line.size());
  if (!line.empty()) {
    if (!std::exchange(in_line_, true)) in_comment_ = line.starts_with(':');
    if (!in_comment_) scan(line);
  }
  if (rest.empty()) return false;
  after_cr_ = rest == "\r";
  rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  return true;
}

void ReplyMeter::scan(std::string_view text) {
  while (const Report* report = scanner_.scan(text)) {
    tally_.add(*report);
    generating_ = report->text_bytes > 0;
    text_events_ += generating_ ? 1 : 0;
    hide_ = hides_usage_ && report->choices == 0 && report->has_counts();
  }
}

std::string ReplyMeter::error_event(Dialect dialect, const Refusal& refusal) const {
  if (!is_stream() || overlong_) return {};
  const std::string error = error_body(dialect, refusal, "");
  if (format_ == Format::lines) return error + "\n";
  return (dialect == Dialect::anthropic ? "event: error\ndata: " : "data: ") + error + "\n\n";
}

}  // namespace fairgate::policy
