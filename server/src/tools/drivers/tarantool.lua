-- The Tarantool driver's half that runs in the instance. It is given the name of a function below and one argument,
-- and returns JSON.

local fiber = require('fiber')
local json = require('json')
local uri = require('uri')

-- Both ends drop a link after four missed heartbeats, so a master notices a lost replica in 2 s.
local HEARTBEAT_SECONDS = 0.5
local FENCE_CHECK_SECONDS = 0.1
local FIRST_USER_SPACE = 512

-- What the driver remembers in a managed instance, until that restarts:
--   run           names this run of the process
--   was_promoted  whether a sidecar has made it writable
--   min_replicas  the number of followers below which it is fenced
--   is_fenced     whether it is a master that is read-only for lack of them
--   lock          keeps the fence and the sidecar from changing read_only at once
local memory = rawget(_G, 'waypost_driver')

local function as_map(map)
    return setmetatable(map, {__serialize = 'map'})
end

-- Returns the writes in a vector clock by instance, and their sum. Entry 0 counts writes that are not replicated.
local function replicated(vclock)
    local counts, sum = as_map({}), 0
    for id, count in pairs(vclock or {}) do
        if id ~= 0 then
            counts[tostring(id)] = count
            sum = sum + count
        end
    end
    return counts, sum
end

-- Returns each follower's offset by its UUID, and the number of followers.
local function followers()
    local offsets, count = as_map({}), 0
    for _, peer in pairs(box.info.replication) do
        if peer.downstream and peer.downstream.status == 'follow' then
            offsets[peer.uuid] = select(2, replicated(peer.downstream.vclock))
            count = count + 1
        end
    end
    return offsets, count
end

local function any_user_space(holds)
    for id, space in pairs(box.space) do
        if type(id) == 'number' and id >= FIRST_USER_SPACE and holds(space) then
            return true
        end
    end
    return false
end

local function locked(change)
    memory.lock:put(true)
    local ok, why = pcall(change)
    memory.lock:get()
    if not ok then
        error(why, 0)
    end
end

-- Makes a master read-only while it has too few followers, as Redis's min-replicas-to-write does.
local function check_fence()
    local is_short = select(2, followers()) < memory.min_replicas
    if (memory.is_fenced or not box.cfg.read_only) and is_short ~= memory.is_fenced then
        memory.is_fenced = true
        box.cfg({read_only = is_short})
        memory.is_fenced = is_short
    end
end

-- Waits until the writes in progress are in the log, so that the vector clock counts them.
local function wait_for_log()
    if box.ctl.wal_sync then
        return box.ctl.wal_sync()
    end
    -- A change of this setting goes to the log's thread, behind those writes.
    local threshold = box.cfg.checkpoint_wal_threshold
    box.cfg({checkpoint_wal_threshold = threshold + 1024})
    box.cfg({checkpoint_wal_threshold = threshold})
end

-- Sets the upstream, and does not wait for the connection. The sidecar watches that.
local function replicate_from(uris)
    box.cfg({replication_connect_quorum = 0, replication_connect_timeout = 0.5, replication_sync_timeout = 0.001})
    box.cfg({replication = uris})
end

local function make_read_only()
    locked(function()
        memory.is_fenced = false
        box.cfg({read_only = true})
    end)
end

local function describe_upstream(state)
    state.upstreams = setmetatable({}, {__serialize = 'seq'})
    local configured = box.cfg.replication or {}
    for _, source in ipairs(type(configured) == 'table' and configured or {configured}) do
        local parts = uri.parse(type(source) == 'number' and tostring(source) or source) or {}
        local host = parts.host or 'localhost'
        table.insert(state.upstreams, (host:find(':') and '[%s]:%s' or '%s:%s'):format(host, tostring(parts.service)))
    end
    state.is_linked = false
    for _, peer in pairs(box.info.replication) do
        local upstream = peer.upstream
        if upstream and not state.is_master then
            local is_linked = upstream.status == 'follow' or upstream.status == 'sync'
            local lag = math.floor(math.max(is_linked and upstream.lag or upstream.idle or 0, 0))
            state.is_linked = state.is_linked or is_linked
            state.link_error = state.link_error or upstream.message
            state.lag = math.min(state.lag or lag, lag)
        end
    end
end

local functions = {}

function functions.inspect(is_managed)
    if is_managed and memory == nil then
        memory = {run = require('uuid').str(), min_replicas = 0, is_fenced = false, lock = fiber.channel(1)}
        rawset(_G, 'waypost_driver', memory)
    end
    local known = memory or {}
    local info = box.info
    local holds_elections = (box.cfg.election_mode or 'off') ~= 'off'
    local state = {
        run = known.run,
        uuid = info.uuid,
        replicaset_uuid = (info.replicaset or info.cluster).uuid,
        id = info.id,
        term = holds_elections and info.election.term or nil,
        is_master = not info.ro or known.is_fenced == true,
        was_promoted = known.was_promoted == true,
        is_running = info.status == 'running',
        is_empty = not any_user_space(function(space) return space.index[0] ~= nil and space:len() > 0 end),
        vclock = replicated(info.vclock),
        followers = followers(),
        min_replicas = known.min_replicas or 0,
        is_prepared = known.fence ~= nil and known.fence:status() ~= 'dead'
            and box.cfg.replication_timeout <= HEARTBEAT_SECONDS,
    }
    describe_upstream(state)
    return state
end

function functions.prepare()
    box.cfg({replication_timeout = math.min(box.cfg.replication_timeout, HEARTBEAT_SECONDS)})
    if memory.fence == nil or memory.fence:status() == 'dead' then
        memory.fence = fiber.new(function()
            while true do
                pcall(locked, check_fence)
                fiber.sleep(FENCE_CHECK_SECONDS)
            end
        end)
        memory.fence:name('waypost_fence')
    end
end

function functions.detach()
    make_read_only()
    replicate_from({})
    wait_for_log()
end

function functions.follow(master)
    make_read_only()
    -- Setting the same upstream again would do nothing.
    replicate_from({})
    replicate_from({master})
end

function functions.promote()
    replicate_from({})
    locked(function()
        memory.min_replicas, memory.is_fenced, memory.was_promoted = 0, false, true
        box.cfg({read_only = false})
    end)
    -- The new master must settle the old one's synchronous writes. That waits for replicas, which follow only later.
    if any_user_space(function(space) return space.is_sync end) then
        fiber.new(box.ctl.promote or box.ctl.clear_synchro_queue)
    end
end

function functions.require_replicas(count)
    memory.min_replicas = count
    locked(check_fence)
end

local name, argument = ...
return json.encode(functions[name](argument) or true)
