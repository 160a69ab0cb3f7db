// Which connections give up their places when there is none for a newcomer. Call on the loop's
// thread.
#pragma once

#include <cstddef>
#include <string>

#include "gateway/net/loop.hpp"

namespace fairgate::gateway {

// Closes a few of the loop's idle connections, of the addresses that hold most, and counts them.
std::size_t shed_idle_connections(net::Loop& loop, const std::string& newcomer_address);
// Cuts a connection of the address that holds most, if that is more than the newcomer's would.
bool shed_busy_connection(net::Loop& loop, const std::string& newcomer_address);

}  // namespace fairgate::gateway
