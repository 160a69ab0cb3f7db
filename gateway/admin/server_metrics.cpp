#include "gateway/admin/server_metrics.hpp"

namespace fairgate::admin {

void add_server_metrics(const Series& backend, const upstream::Fleet& fleet) {
  backend.gauge(ours("backend_seats", "The backend's seats on this replica."), fleet.seats());
  for (const upstream::ServerReport& server : fleet.report()) {
    const Series series = backend.with("server", server.name);
    series.gauge(ours("server_healthy", "1 unless the server failed its last check or connection."),
                 server.health == policy::Health::healthy);
    series.gauge(ours("server_seats", "The server's part of the seats while it is in use."),
                 server.seats);
    series.gauge(ours("server_open_requests", "Open requests, less the long-running ones."),
                 server.open);
    series.gauge(ours("server_long_running_requests", "Open watches, logs and tunnels."),
                 server.lasting);
    series.counter(ours("server_requests_total", "Attempts to send the server a request."),
                   server.requests);
    if (!server.engine) continue;
    series.gauge(ours("engine_running_requests", "What the engine last reported as running."),
                 server.engine->running);
    series.gauge(ours("engine_waiting_requests", "What the engine last reported as queued."),
                 server.engine->waiting);
  }
}

}  // namespace fairgate::admin
