if args.is_probe then return 1 end
local LINE_LIFETIME = 90000

-- A write that changes nothing comes first, so that a replica or a full server refuses us and is not
-- taken for busy.
if not is_moving then redis.call('SETRANGE', description, 0, '') end
if args.previous and (is_moving or not holds(KEYS[args.previous], kind_of(KEYS[args.previous]))) then
  return answer({'later', {}})
end

local function taken(since, slot, is_fixed)
  if not is_fixed then hold(since, slot) end
  return answer_write({'taken', {since, slot or false, lease_length(), not is_moving and apply_all(since)}})
end

local kind = restore()

local function lowest_free_slot()
  local used, slot = {}, 0
  for _, member in ipairs(members(kind)) do
    local lease = lease_of(holder_of(member))
    if lease and lease.slot then used[lease.slot] = true end
  end
  while used[slot] do slot = slot + 1 end
  return slot
end

if holds(lock, kind) then
  local lease = lease_of(token) or {since = micros, slot = args.slots and lowest_free_slot(), revision = 0}
  return taken(lease.since, lease.slot, lease.revision > 0)
end
if has_just_started() then return answer({'restarted', {}}) end

for _, member in ipairs(kind == 'shared' and redis.call('ZRANGEBYSCORE', lock, 0, int(now)) or {}) do
  redis.call('ZREM', lock, member)
  write('HDEL', leases, holder_of(member))
end

local ticket = args.ticket
local function join()
  if is_moving then return end
  if redis.call('ZADD', queue, int(ticket), own_entry) == 1 then redis.call('DEL', own_wakeup) end
  redis.call('ZADD', present, int(now + args.presence), own_entry)
  redis.call('PEXPIRE', queue, LINE_LIFETIME)
  redis.call('PEXPIRE', present, LINE_LIFETIME)
end

-- A waiter that was thought dead, or that the server forgot, gets its old place back.
if ticket then join() end
local first, room = living_waiter(0, 0), has_room(kind)
if room and (not first or first == own_entry or args.line == 'cut-in') then
  if info('replication', 'role') == 'slave' then return redis.error_reply('READONLY it is a writable replica') end
  -- Two that read the same copy of the leases would choose the same slot.
  if is_moving and args.slots then return answer({'moving', {}}) end
  if kind == 'none' then sweep() end
  if leave_line() and args.mode ~= 'exclusive' then wake(own_wakeup) end
  return taken(micros, args.slots and lowest_free_slot())
end
if room then wake(first_wakeup) end
if args.line == 'stay-out' or is_moving then return answer({'busy', {}}) end
if not ticket then
  ticket = args.line == 'cut-in' and CUT_IN or micros
  join()
end

-- The fields of `Waiter` in waiter.rs.
local function waiting(number, ahead, follows, quiet_for, retry_in)
  return answer_write({'waiting', {ticket, number, ahead, follows, quiet_for, retry_in}})
end

local ahead, rank, deadline = living_waiter(redis.call('ZRANK', queue, own_entry) - 1, -1)
if ahead then return waiting(rank + 2, ahead, ahead:match('^%S+'), deadline - now, false) end

-- Other software and version 0.1 have no lease here, and wake nobody when they release.
redis.call('DEL', first_wakeup)
local expiry = redis.call('PTTL', lock)
if kind == 'shared' then
  local earliest = tonumber(redis.call('ZRANGE', lock, 0, 0, 'WITHSCORES')[2])
  local all_wake_us = redis.call('HLEN', leases) >= redis.call('ZCARD', lock) - 1
  return waiting(1, false, false, expiry, all_wake_us and earliest < math.huge and earliest - now or 0)
end
local holder = members(kind)[1]
if not lease_of(holder) then return waiting(1, false, false, expiry, 0) end
return waiting(1, false, ticket ~= CUT_IN and holder, expiry, false)
