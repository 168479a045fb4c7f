if is_moving and #args.ops > 0 then return answer({'moving', {}}) end
local replies = apply_all(micros)
if has_conflict then return answer({'conflict', {}}) end

local kind = restore()
local held, lease = holds(lock, kind), lease_of(token)
if not (held and lease and lease.revision > 0) then
  vacate(kind, held)
  if held then wake_first(kind) end
  -- WAIT covers only this connection's writes, so a repeat that found nothing to do must make one.
  if args.is_repeat and not held then
    write('SET', description, '', 'PX', '1000')
    write('DEL', description)
  end
end
if leave_line() then wake(own_wakeup) end
return answer_write({(held or has_just_started()) and 'released' or 'missing', replies})
