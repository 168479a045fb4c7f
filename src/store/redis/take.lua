local window, age, card, manner, ticket, presence, previous = unpack(ARGV, 5)
local waiter = prefix .. 'waiter:' .. token

-- A write comes first, so that a replica or a full server refuses us and is not taken for busy.
aside('SET', waiter, 1, 'XX', 'PX', presence)
if previous ~= '' and not holds(previous, kind_of(previous)) then return {'later', {}} end

local function taken()
  return {'taken', {micros, tonumber(info('replication', 'connected_slaves') or -1)}}
end

local kind = kind_of(lock)
if holds(lock, kind) then
  extend(kind)
  return taken()
end
local young = is_young(window, age)
if young ~= false then return {young and 'young' or 'ageless', {}} end

local function has_room()
  if kind ~= 'shared' or not shared then return kind == 'none' end
  redis.call('ZREMRANGEBYSCORE', lock, 0, now)
  if slots == 0 or redis.call('ZCARD', lock) <= slots then return true end
  local free = slots
  for _, holder in ipairs(redis.call('ZRANGE', lock, 0, -2)) do
    if holder:find('^slot:') then free = free - 1 end
  end
  return free > 0
end

local function join()
  if not is_settled() then return end
  redis.call('SET', waiter, 1, 'PX', presence)
  redis.call('ZADD', line, ticket, token)
  redis.call('PEXPIRE', line, LINE_LIFETIME)
end

-- A waiter that was thought dead, or that the server forgot, gets its old place back.
if ticket ~= '' then join() end
local first, room = first_waiter(), has_room()
if room and (not first or first == token or manner == 'cut-in') then
  if info('replication', 'role') == 'slave' then return redis.error_reply('READONLY it is a writable replica') end
  grant(string.format('%.0f %s', micros, card))
  if first then leave_line() end
  if first and shared then wake(first_waiter()) end
  return taken()
end
if room then wake(first) end
if manner == 'stay-out' then return {'busy', {}} end
if ticket == '' then
  ticket = manner == 'cut-in' and 0 or micros
  join()
end

-- Each waiter watches only the one ahead, and the first watches the lock.
local rank = aside('ZRANK', line, token)
local ahead, rank_ahead = living_waiter((rank or 0) - 1, -1)
if ahead then return {'waiting', {ticket, rank_ahead + 2, ahead, -1}} end

-- How soon there may be room with no release to say so, or -1.
local function patience()
  if kind == 'shared' then
    return math.max((tonumber(redis.call('ZRANGE', lock, 0, 0, 'WITHSCORES')[2]) or 0) - now, 0)
  end
  local is_lockrun = kind == 'string' and aside('EXISTS', prefix .. 'holder:' .. redis.call('GET', lock)) == 1
  return is_lockrun and -1 or 0
end
return {'waiting', {ticket, rank and 1 or 0, false, rank and patience() or 0}}
