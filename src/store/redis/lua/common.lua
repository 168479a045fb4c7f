local function without_nulls(object)
  for name, value in pairs(object) do
    if value == cjson.null then object[name] = nil end
  end
  return object
end

local args = without_nulls(cjson.decode(ARGV[1]))
local time = redis.call('TIME')
local micros = time[1] * 1e6 + time[2]
local now = math.floor(micros / 1e3)

-- Lua would write a large number with an exponent.
local function int(number)
  return string.format('%.0f', number)
end

-- A field of INFO, or false if the user may not run that.
local sections = {}
local function info(section, field)
  local text = sections[section] or redis.pcall('INFO', section)
  sections[section] = text
  local at = type(text) == 'string' and select(2, text:find('\n' .. field .. ':', 1, true))
  return at and text:match('^[%w-]+', at + 1) or false
end

-- Commands that the script leaves for the client to send.
local deferred = {}

local function answer(body)
  return {body, micros, deferred, false}
end

-- Adds what the client needs to confirm a write.
local function answer_write(body)
  local server = {info('server', 'run_id'), info('replication', 'connected_slaves'), info('cluster', 'cluster_enabled')}
  return {body, micros, deferred, server}
end

