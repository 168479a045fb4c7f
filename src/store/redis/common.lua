-- An exclusive lock is a string: its holder's token. A shared lock is a sorted set of tokens, scored
-- by when their leases end. Exclusion rests on that one key, so it holds while a slot is moving.
local lock, prefix, token, ttl, slots = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local shared, member = slots >= 0, slots > 0 and 'slot:' .. token or token
local line, MARK, LINE_LIFETIME = prefix .. 'line', 'lockrun:shared', 90000
local time = redis.call('TIME')
local micros = time[1] * 1e6 + time[2]
local now = math.floor(micros / 1e3)

-- For the keys beside the lock, which a moving slot can put out of reach.
local function aside(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not (reply.err:find('non local key') or reply.err:find('resharding') or reply.err:find('slot')) then
    error(reply.err, 0)
  end
end

-- False while the slot is moving, when a new key here could clash with one that has yet to arrive.
local function is_settled()
  return aside('EXISTS', lock, line, prefix)
end

local function kind_of(key)
  local kind = (aside('TYPE', key) or {}).ok
  return kind == 'zset' and redis.call('ZSCORE', key, MARK) and 'shared' or kind
end

local function holds(key, kind)
  if kind == 'string' then return redis.call('GET', key) == token end
  return kind == 'shared' and tonumber(redis.call('ZSCORE', key, member) or 0) > now
end

-- The card of each holder, or '' for other software.
local function cards(kind)
  local members = kind == 'string' and {redis.call('GET', lock)}
    or kind == 'shared' and redis.call('ZRANGEBYSCORE', lock, now + 1, '(inf')
    or kind == 'none' and {} or {''}
  for index, holder in ipairs(members) do
    members[index] = aside('GET', prefix .. 'holder:' .. (holder:gsub('^slot:', ''))) or ''
  end
  return members
end

local function expire_with_last_holder()
  local last = redis.call('ZREVRANGE', lock, 1, 1, 'WITHSCORES')[2]
  redis.call('PEXPIRE', lock, last and last - now or 0)
end

local function extend(kind)
  if kind == 'string' then return redis.call('PEXPIRE', lock, ttl) end
  -- Unlike ZADD, this is allowed on a full server, and the rest of the script then is too.
  redis.call('PERSIST', lock)
  redis.call('ZADD', lock, now + ttl, member, 'inf', MARK)
  expire_with_last_holder()
end

local function show(card)
  aside('SET', prefix .. 'holder:' .. token, card, 'PX', ttl)
end

local function grant(card)
  if shared then extend('shared') else redis.call('SET', lock, token, 'NX', 'PX', ttl) end
  show(card)
end

-- The waiter at this rank. A dead one is removed, and the rank moves on by `step`.
local function living_waiter(rank, step)
  while rank >= 0 do
    local waiter = (aside('ZRANGE', line, rank, rank) or {})[1]
    if not waiter or aside('EXISTS', prefix .. 'waiter:' .. waiter) == 1 then return waiter, rank end
    redis.call('ZREM', line, waiter)
    rank = rank + step
  end
end

local function first_waiter()
  return (living_waiter(0, 0))
end

local function wake(waiter)
  if waiter and aside('EXISTS', prefix .. 'bell:' .. waiter) == 0 then
    aside('RPUSH', prefix .. 'bell:' .. waiter, 1)
    aside('PEXPIRE', prefix .. 'bell:' .. waiter, 2000)
  end
end

local function leave_line()
  if aside('ZREM', line, token) == 1 then
    aside('DEL', prefix .. 'waiter:' .. token, prefix .. 'bell:' .. token)
  end
end

local sections = {}
local function info(section, field)
  local text = sections[section] or redis.pcall('INFO', section)
  sections[section] = text
  local at = type(text) == 'string' and select(2, text:find(field .. ':', 1, true))
  return at and text:match('^[%w-]+', at + 1)
end

-- Whether the server has just started. If INFO is denied, only the client can say.
local function is_young(window, hint)
  if hint ~= '' then return hint == 'young' end
  local uptime = tonumber(info('server', 'uptime_in_seconds') or '')
  if uptime then return uptime >= 0 and uptime < tonumber(window) end
end
