-- A Tarantool of the fault suite. It starts from the project's instance file, and then takes the writers' two Redis
-- commands, so that one client serves for both databases.

dofile('instance.lua')

if not box.info.ro then
    box.schema.space.create('log'):create_index('id')
end

local function answer(line)
    local id = line:match('^ZADD log (%d+)')
    if id then
        -- Tarantool logs each write that it refuses, which would bury the rest of its log.
        local is_taken = not box.info.ro and pcall(box.space.log.insert, box.space.log, {tonumber(id)})
        return is_taken and ':1\r\n' or '-READONLY\r\n'
    end
    local rows = line:match('^ZRANGE log 0') and box.space.log:select() or {box.space.log.index.id:max()}
    local lines = {('*%d\r\n'):format(#rows)}
    for _, row in ipairs(rows) do
        table.insert(lines, ('$%d\r\n%d\r\n'):format(#tostring(row[1]), row[1]))
    end
    return table.concat(lines)
end

assert(require('socket').tcp_server('0.0.0.0', 6379, function(client)
    local line = client:read('\n')
    while line and line ~= '' and client:write(answer(line)) do
        line = client:read('\n')
    end
end))
