-- Keeps a cluster's last view in a file, so that an instance can start while Waypost is down.

local fio = require('fio')
local json = require('json')
local log = require('log')

local function path_of(client, cluster)
    return fio.pathjoin(client.cache_dir, client.escape(cluster) .. '.json')
end

-- Returns the answer that was last saved, or nil.
local function load(client, cluster)
    local file = client.cache_dir and fio.open(path_of(client, cluster), {'O_RDONLY'})
    if not file then
        return nil
    end
    local ok, answer = pcall(json.decode, file:read())
    file:close()
    if ok and type(answer) == 'table' and type(answer.cursor) == 'string' and type(answer.cluster) == 'table' then
        return answer
    end
    log.warn('waypost: %s is damaged, and is ignored', path_of(client, cluster))
end

local function replace(path, text)
    local temporary = ('%s.%d.new'):format(path, require('tarantool').pid())
    assert(fio.mktree(fio.dirname(path)))
    local file = assert(fio.open(temporary, {'O_WRONLY', 'O_CREAT', 'O_TRUNC'}, tonumber('600', 8)))
    local is_written = file:write(text) and file:fsync()
    file:close()
    assert(is_written and fio.rename(temporary, path), 'the write failed')
end

-- Saves an answer. A failure is logged, since the instance works without its cache.
local function save(client, cluster, answer)
    if client.cache_dir then
        local ok, why = pcall(replace, path_of(client, cluster), json.encode(answer))
        if not ok then
            log.warn('waypost: cannot save %s: %s', path_of(client, cluster), why)
        end
    end
end

return {load = load, save = save}
