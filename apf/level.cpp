#include "apf/level.hpp"

#include <algorithm>
#include <tuple>

namespace fairgate::apf {
namespace {

std::string cut(std::string_view text) {
  return std::string{text.substr(0, RequestRow::longest_text)};
}

RequestRow row_of(const Job& job, bool queuing) {
  const Request& request = *job.request;
  return {
      .schema = job.lane->counts.schema,
      .distinguisher = cut(job.distinguisher),
      .queue = queuing ? job.queue->index : -1,
      .arrived = job.arrived,
      .started = job.started,
      .cost = job.cost,
      .user = cut(request.user),
      .verb = cut(request.verb),
      .path = cut(request.path),
      .namespace_name = cut(request.namespace_name),
      .name = cut(request.name),
      .api_group = cut(request.api_group),
      .api_version = cut(request.api_version),
      .resource = cut(request.resource),
      .subresource = cut(request.subresource),
  };
}

void add_waiters(std::vector<const Job*> jobs, std::vector<RequestRow>& rows) {
  std::stable_sort(jobs.begin(), jobs.end(), [](const Job* a, const Job* b) {
    return std::tie(a->queue->index, a->arrived) < std::tie(b->queue->index, b->arrived);
  });
  const Queue* queue = nullptr;
  std::int64_t position = 0;
  for (const Job* job : jobs) {
    position = job->queue == queue ? position + 1 : 0;
    queue = job->queue;
    rows.emplace_back(row_of(*job, true)).position = position;
  }
}

}  // namespace

LevelReport Level::report() const {
  return {
      .spec = spec,
      .quiescing = !configured,
      .limits = account.limits,
      .held_back = account.idle_reserve(),
      .active_queues = queues.queues_with_waiters(),
      .load = load,
      .totals = totals,
      .history = history.values(),
      .virtual_times = queues.virtual_times(),
  };
}

LevelContents Level::contents(std::size_t max_requests) const {
  LevelContents contents{.name = spec.name};
  if (spec.queuing) {
    contents.queue_count = spec.queuing->queues;
    contents.queues = queues.queue_rows();
  }
  std::vector<RequestRow>& rows = contents.requests;
  for (const JobList* list : {&running, &preempted}) {
    for (Job* job = list->front(); job != nullptr && rows.size() < max_requests;
         job = JobList::next(*job)) {
      rows.push_back(row_of(*job, spec.queuing.has_value()));
    }
  }
  add_waiters(queues.waiters(max_requests - rows.size()), rows);
  contents.requests_left_out =
      load.executing + load.waiting - static_cast<std::int64_t>(rows.size());
  return contents;
}

}  // namespace fairgate::apf
