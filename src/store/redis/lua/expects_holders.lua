-- Whether this server may have been loading data for most of its uptime, with holders waiting for it.
local server, keyspace = redis.pcall('INFO', 'server'), redis.pcall('INFO', 'keyspace')
local uptime = type(server) == 'string' and tonumber(server:match('uptime_in_seconds:(%-?%d+)'))
return (not uptime or uptime < tonumber(ARGV[1]) and keyspace:find('keys=')) and 1 or 0
