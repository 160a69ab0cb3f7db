-- Begins a connection's lease, which fences off the worker's earlier connections.
-- ARGV: the worker, its new generation.
-- Returns the time and the number of the last batch applied, or -1 if the worker is not known.
local generation, _, done = lease_of(ARGV[1])
if generation and generation >= tonumber(ARGV[2]) then
  return redis.error_reply('STALE a later connection has the lease')
end
renew(ARGV[1], ARGV[2], whole(done or 0))
return struct.pack('<dd', now, done or -1)
