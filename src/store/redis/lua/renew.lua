local function renew()
  local kind = restore()
  if holds(lock, kind) then
    local lease = lease_of(token) or {since = args.since, slot = args.slot, revision = 0}
    if lease.revision == 0 then hold(lease.since, lease.slot) end
    return 'held'
  end

  -- This is a write, so a deposed primary refuses it and gives no verdict.
  write('HDEL', leases, token)
  if not (args.may_reclaim or has_just_started()) then return has_room(kind) and 'gone' or 'taken' end
  if kind ~= 'none' and (kind ~= 'shared' or args.mode == 'exclusive') then
    -- A snapshot can bring back holders that had left before we came.
    for _, member in ipairs(members(kind)) do
      local lease = lease_of(holder_of(member))
      if not lease or lease.since >= args.since then return 'taken' end
    end
    redis.call('DEL', lock)
    sweep()
  end
  hold(args.since, args.slot)
  return 'held'
end

return answer_write(renew())
