-- Each holder is its token and its lease, if it has one.
local kind, holders = kind_of(lock), {}
for index, member in ipairs(members(kind)) do
  local lease = lease_of(holder_of(member))
  holders[index] = {holder_of(member), lease and lease.text or false}
end
for holder, lease in pairs(kind == 'none' and evicted_leases() or {}) do
  table.insert(holders, {holder, lease.text})
end
local expiry = redis.call('PTTL', lock)
if is_moving then return answer({holders, expiry, 0, {}, {}}) end
-- This may be a replica, or a user who may only read.
if args.sweeps and kind == 'none' and #holders == 0 then pcall(sweep) end

local waiters = math.min(redis.call('ZCARD', queue), redis.call('ZCOUNT', present, int(now + 1), 'inf'))
local line, waiting = args.lists_waiters and redis.call('ZRANGE', queue, 0, -1, 'WITHSCORES') or {}, {}
for index = 1, #line, 2 do
  if tonumber(redis.call('ZSCORE', present, line[index]) or 0) > now then
    table.insert(waiting, {line[index], tonumber(line[index + 1])})
  end
end
return answer({holders, expiry, waiters, waiting, redis.call('ZRANGE', old_line, 0, -1)})
