-- Comes before hello.lua and batch.lua. Times are microseconds by the store's clock. A lease lasts
-- for 5 s, and is remembered for a day.
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local function whole(number) return string.format('%.0f', number) end
local function lease_name(worker) return 'fairgate:1:lease:' .. worker end
local function lease_of(worker)
  local lease = redis.call('HMGET', lease_name(worker), 'generation', 'expiry', 'done')
  return tonumber(lease[1]), tonumber(lease[2]), tonumber(lease[3])
end
local function renew(worker, generation, done)
  local name = lease_name(worker)
  redis.call('HSET', name, 'generation', generation, 'expiry', whole(now + 5e6), 'done', done)
  redis.call('EXPIRE', name, '86400')
end
